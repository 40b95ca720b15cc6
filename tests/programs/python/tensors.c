// What PyTorch does: aligned blocks without the GIL, and teams whose members call a library like
// MKL, which has no unwind tables and opens a region of its own. -DLIBRARY builds that library.
#include <stdlib.h>

void kernel(int rounds);

#ifdef LIBRARY
void kernel(int rounds) {
#pragma omp parallel
    for (volatile int round = 0; round < rounds; round = round + 1) {}
    __asm__ volatile("");
}
#else
char *tensor(size_t bytes) {
    void *block;
    if (posix_memalign(&block, 64, bytes))
        abort();
    return block;
}

void update(char *tensor, size_t bytes, int rounds) {
#pragma omp parallel num_threads(2)
    {
#pragma omp for
        for (size_t at = 0; at < 8 * bytes; at++)
            ((volatile char *)tensor)[at * 4099 & (bytes - 1)];
        kernel(rounds);
        __asm__ volatile("");
    }
}
#endif
