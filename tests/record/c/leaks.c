/* Leaks 8 MiB through each of malloc's relatives, and allocates much more that it frees again. */
#include "work.h"

#include <malloc.h>

enum { SIZE = 256 << 10, COUNT = 32 };
static void *volatile kept;
static char text[SIZE];

#define LEAK(name, call) \
    FRAME static void name(void) { \
        for (int i = 0; i < COUNT; i++) kept = call; \
    }

static inline void *aligned(void) {
    void *block;
    return posix_memalign(&block, 64, SIZE) ? NULL : block;
}

LEAK(by_malloc, malloc(SIZE))
LEAK(by_calloc, calloc(SIZE / 8, 8))
LEAK(by_realloc, realloc(kept = malloc(16), SIZE))
LEAK(by_posix_memalign, aligned())
LEAK(by_aligned_alloc, aligned_alloc(64, SIZE))
LEAK(by_memalign, memalign(64, SIZE))
LEAK(by_valloc, valloc(SIZE))
LEAK(by_strdup, strdup(text))

FRAME static void tidy(void) {
    for (int i = 0; i < 4 * COUNT; i++) {
        kept = malloc(SIZE);
        kept = realloc(kept, 2 * SIZE);
        if (i % 2)
            free(kept);
        else
            kept = realloc(kept, 0);
    }
}

FRAME int main(void) {
    memset(text, 'a', SIZE - 1);
    tidy();
    by_malloc();
    by_calloc();
    by_realloc();
    by_posix_memalign();
    by_aligned_alloc();
    by_memalign();
    by_valloc();
    by_strdup();
    return 0;
}
