/* Prints all by which it could tell that it is being recorded. */
#include "work.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>

FRAME static void alone_again(void) { compute(100); }

int main(void) {
    printf("errno %d\n", errno);
    printf("dlerror %d\n", dlerror() != NULL);
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        printf("signal %d: %p, blocked %d\n", number, (void *)action.sa_handler, sigismember(&blocked, number));
    }
    printf("signal() %p\n", (void *)signal(SIGURG, SIG_DFL));
    for (int descriptor = 3; descriptor < 64; descriptor++)
        if (fcntl(descriptor, F_GETFD) != -1) printf("descriptor %d\n", descriptor);
    printf("unwinder %d\n", dlsym(RTLD_DEFAULT, "_Unwind_Resume") != NULL);
    /* Like a new user namespace, this needs a process with one thread, but it needs no permission. */
    printf("unshare %d\n", unshare(CLONE_VM));
    alone_again();
    return 0;
}
