/* Handles both signals that the sampler may use, and sends SIGURG to its own thread, as Go does. */
#include "work.h"

#include <errno.h>
#include <signal.h>

static volatile int urgent, resized, foreign;

static void on_signal(int number, siginfo_t *info, void *context) {
    if (info->si_code != SI_TKILL && info->si_code != SI_USER) foreign++;
    *(number == SIGURG ? &urgent : &resized) += context != NULL;
}

FRAME static void preempted(void) {
    for (int round = 0; round < 100; round++) {
        compute(3);
        raise(SIGURG);
    }
}

int main(void) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, found;
    sigaction(SIGURG, &action, NULL);
    sigaction(SIGWINCH, &action, NULL);
    preempted();
    kill(getpid(), SIGWINCH);
    sigaction(SIGWINCH, NULL, &found);
    printf("%d urgent, %d resized, %d foreign, own %d\n", urgent, resized, foreign, found.sa_sigaction == on_signal);

    /* Without SA_RESTART, SIGWINCH interrupts a read. The child keeps sending it. */
    int ends[2];
    char byte;
    if (pipe(ends)) return 1;
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        while (getppid() == parent) usleep(kill(parent, SIGWINCH) + 10000);
        _exit(0);
    }
    int is_interrupted = read(ends[0], &byte, 1) == -1 && errno == EINTR;
    kill(child, SIGKILL);
    printf("interrupted %d\n", is_interrupted);
    return 0;
}
