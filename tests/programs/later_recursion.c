/* Four children allocate 16 MiB each. Only the third shows that the function recurses. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BYTES = 1 << 24 };
void *volatile kept;
volatile unsigned long sink;

static inline long *make(int depth)
{
    if (!depth)
        return kept = malloc(BYTES);
    long *block = make(depth - 1);
    sink++;
    return block;
}

__attribute__((noipa)) void job(int depth)
{
    long *block = memset(make(depth), 0, BYTES);
    unsigned long at = 1;
    while (clock() < CLOCKS_PER_SEC * 0.6)
        for (int step = 0; step < 100000; step++)
            at = at * 6364136223846793005ul + 1 + block[at >> 43];
    sink = at;
    free(block);
}

int main(void)
{
    for (int child = 0; child < 4; child++) {
        if (!fork()) {
            job(child == 2 ? 2 : 0);
            _exit(0);
        }
        wait(NULL);
    }
}
