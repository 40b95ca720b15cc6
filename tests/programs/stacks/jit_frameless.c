/* Generates x86-64 code that uses the frame pointer for data, as Java's compilers do. */
#include <string.h>
#include <sys/mman.h>

#include "spin.h"

/* push rbp; push rdi; xor ebp, ebp; again: dec rdi; jnz again; pop rdi; pop rbp; ret */
static const unsigned char loop[] = {0x55, 0x57, 0x31, 0xed, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5f, 0x5d, 0xc3};

int main(void) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    mprotect(code, 4096, PROT_READ | PROT_EXEC);
    while (before(0.15)) ((void (*)(long))code)(1000000);
}
