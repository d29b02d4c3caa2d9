#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Keeps a function out of line, and its last call from becoming a jump. */
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static inline long cpu_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline __attribute__((always_inline)) void compute(int ms) {
    for (long end = cpu_us() + ms * 1000; cpu_us() < end;)
        for (volatile int i = 0; i < 100000; i++) {
        }
}
