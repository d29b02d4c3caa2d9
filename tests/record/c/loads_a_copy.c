/* Computes, in itself and in a library, until `record` has opened both files. With -DLIBRARY, it is that library. */
#include "work.h"

#ifdef LIBRARY
FRAME static void private_to_library(void) { compute(50); }
FRAME void in_library(void) { private_to_library(); }
#else
#include <dlfcn.h>

FRAME static void private_to_program(void) { compute(50); }

/* The argument is the process id of `record`. */
FRAME int main(int count, char **arguments) {
    void (*in_library)(void) = dlsym(dlopen("./link.so", RTLD_NOW), "in_library");
    char are_both_open[200];
    snprintf(are_both_open, sizeof are_both_open, "test $(ls -l /proc/%s/fd | grep -c 'copy$\\|library.so$') = 2",
             arguments[count - 1]);
    do {
        private_to_program();
        in_library();
    } while (system(are_both_open) != 0);
}
#endif
