/* heap_peaks CASE [MIB]: heaps whose peaks are known. */
#include "heap_probe.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>

enum { MIB = 1 << 20 };

static void *touched(void *block, size_t size)
{
    return keep(memset(keep(block), 1, size));
}

/* The peak lasts for microseconds, in the middle of the run. */
static void spike(size_t mebibytes)
{
    char *grid = touched(malloc(24 * MIB), 24 * MIB); // grid
    char *sparse = touched(malloc(64 * MIB), 8 * MIB); // sparse
    for (int index = 0; index < 1000; index++)
        keep(malloc(100)); // nodes
    usleep(150000);
    char *scratch = keep(malloc(mebibytes * MIB)); // scratch
    free(scratch);
    free(sparse);
    usleep(150000);
    free(keep(malloc(50 * MIB))); // later
    keep(grid);
}

/* Waits to be killed. */
static void fill(void)
{
    touched(mmap(NULL, 20 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), MIB);
    for (int index = 0; index < 200; index++)
        touched(malloc(MIB), MIB / 16); // filler
    printf("%d\n", getpid());
    fflush(stdout);
    pause();
}

/* Works for a moment, then fills one huge block until the kernel ends it. */
static void exhaust(void)
{
    touched(malloc(24 * MIB), 24 * MIB);
    usleep(300000);
    touched(malloc(1024 * MIB), 1024 * MIB); // hoard
}

int main(int count, char **arguments)
{
    if (count > 2 && !strcmp(arguments[1], "spike"))
        spike(atoi(arguments[2]));
    else if (count > 1)
        exhaust();
    else
        fill();
}
