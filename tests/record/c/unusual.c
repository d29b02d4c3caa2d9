/* Does one of the things that a guest could spoil, and prints "fine" if it went as it should. */
#include "work.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

FRAME static void work(void) { compute(60); }

static volatile int handled;
static void on_signal(int number) { handled += number != 0; }

static int child_succeeds(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

/* An allocator with a lock, which its fork handlers hold across the fork. */
void *__libc_malloc(size_t);
static pthread_mutex_t heap = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&heap); }
static void unlock(void) { pthread_mutex_unlock(&heap); }

void *malloc(size_t size) {
    lock();
    void *block = __libc_malloc(size);
    unlock();
    return block;
}

static int own_malloc(void) {
    pthread_atfork(lock, unlock, unlock);
    errno = 0;
    pid_t child = fork();
    if (child == 0) {
        int has_error = errno != 0;
        work();
        _exit(has_error);
    }
    return child_succeeds(child);
}

/* The child has its parent's memory, and runs its exit handlers. */
static int with_vfork(void) {
    signal(SIGURG, on_signal);
    pid_t child = vfork();
    if (child == 0) exit(unshare(-1) != -1);
    int has_succeeded = child_succeeds(child);
    work();
    raise(SIGURG);
    return has_succeeded && handled == 1;
}

static int small_stack(void) {
    static char room[2048];
    stack_t stack = {.ss_sp = room, .ss_size = sizeof room};
    sigaltstack(&stack, NULL);
    work();
    return 1;
}

void (*__sysv_signal(int, void (*)(int)))(int);

static int iso_signal(void) {
    int was_default = __sysv_signal(SIGURG, on_signal) == SIG_DFL;
    work();
    int strays = handled;
    raise(SIGURG);
    raise(SIGURG);
    return was_default && strays == 0 && handled == 1;
}

static int with_sigwait(void) {
    sigset_t all;
    struct timespec at_once = {0, 0};
    int number;
    work();
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    compute(10);
    int has_none = sigtimedwait(&all, NULL, &at_once) == -1;
    compute(10);
    raise(SIGRTMIN);
    return has_none && sigwait(&all, &number) == 0 && number == SIGRTMIN;
}

static int both_and_unshare(void) {
    signal(SIGURG, on_signal);
    signal(SIGWINCH, on_signal);
    int is_alone = unshare(CLONE_VM) == 0;
    work();
    raise(SIGURG);
    raise(SIGWINCH);
    return is_alone && handled == 2;
}

/* Its filter kills it for anything but the calls that it makes itself. */
static int sandbox(void) {
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        ALLOW(SYS_write), ALLOW(SYS_exit_group), ALLOW(SYS_clock_gettime), ALLOW(SYS_clone), ALLOW(SYS_wait4),
        ALLOW(SYS_set_robust_list),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    work();
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter)) return 0;
    compute(10);
    pid_t child = fork();
    if (child == 0) exit(0);
    return child_succeeds(child);
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        int (*is_fine)(void);
    } roles[] = {
        {"own_malloc", own_malloc}, {"vfork", with_vfork},  {"small_stack", small_stack},
        {"iso_signal", iso_signal}, {"sigwait", with_sigwait}, {"both_and_unshare", both_and_unshare},
        {"sandbox", sandbox},
    };
    for (size_t i = 0; count > 1 && i < sizeof roles / sizeof *roles; i++)
        if (!strcmp(arguments[1], roles[i].name)) return !roles[i].is_fine() || write(1, "fine\n", 5) != 5;
    return 2;
}
