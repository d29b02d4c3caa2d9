/* Does to its buffer what `start` and `stop` of release 0.1.0 do, with a recording of that release for the contents.
 * .ci/last-release tries the release itself. */
#include "work.h"

#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>

enum { PID = 4, START_UNIX_NS = 6, STOP_TICKS = 8, HEARTBEAT = 10 };

static void on_signal(int number) { (void)number; }

int main(void) {
    static uint64_t stored[1 << 20];
    size_t size = fread(stored, 1, sizeof stored, fopen("stored.rec", "r"));
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    stored[PID] = getpid();
    stored[START_UNIX_NS] = now.tv_sec * 1000000000 + now.tv_nsec;

    uint64_t *buffer = mmap(NULL, sizeof stored, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(buffer, sizeof stored, MADV_WIPEONFORK);
    memcpy(buffer, stored, 4096);
    buffer[STOP_TICKS] = buffer[HEARTBEAT] = 0;
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    memset(&action.sa_mask, 0xff, sizeof action.sa_mask);
    sigaction(SIGURG, &action, NULL);

    memcpy(buffer, stored, size);
    madvise(buffer, sizeof stored, MADV_DONTNEED);
    return munmap(buffer, sizeof stored);
}
