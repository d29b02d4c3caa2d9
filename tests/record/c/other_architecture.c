/* A 32-bit x86 program that needs no C library. */
__asm__(".globl _start\n_start: push %esp\ncall begin");

void begin(char **stack) {
    int status = 3;
    for (char **variable = stack + (int)stack[0] + 2; *variable; variable++)
        if ((*variable)[0] == 'L' && (*variable)[1] == 'D' && (*variable)[3] == 'P') status = 4;
    __asm__ volatile("int $0x80" : : "a"(1), "b"(status));
}
