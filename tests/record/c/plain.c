/* Computes on two threads and in a forked child, sleeps, and then ends as its argument says. */
#include "work.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

FRAME static void hot(void) { compute(300); }
FRAME static void warm(void) { compute(100); }
FRAME static void in_child(void) { compute(100); }
FRAME static void nap(void) { usleep(100000); }

FRAME static void *on_thread(void *unused) {
    warm();
    return unused;
}

FRAME int main(int count, char **arguments) {
    const char *ending = count > 1 ? arguments[1] : "";
    pthread_t thread;
    if (!strcmp(ending, "orphan")) {
        if (fork() == 0) in_child();
        _exit(0);
    }
    if (fork() == 0) {
        in_child();
        _exit(0);
    }
    wait(NULL);
    pthread_create(&thread, NULL, on_thread, NULL);
    hot();
    pthread_join(thread, NULL);
    nap();
    puts("done");
    if (!strcmp(ending, "pthread_exit")) pthread_exit(NULL);
    if (!strcmp(ending, "kill")) raise(SIGKILL);
    return 3;
}
