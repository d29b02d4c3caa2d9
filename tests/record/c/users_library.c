/* What a user has in LD_PRELOAD: it changes the program's output, and is an allocator too. */
#include <stdio.h>

void *__libc_malloc(size_t);
static int has_allocated;

void *malloc(size_t size) {
    has_allocated |= size == 12345;
    return __libc_malloc(size);
}

int puts(const char *text) {
    void *(*volatile programs_malloc)(size_t) = malloc;
    programs_malloc(12345);
    return printf("%s, says the library, whose malloc is used: %d\n", text, has_allocated);
}
