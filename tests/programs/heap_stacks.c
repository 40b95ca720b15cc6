/* Allocates under many kinds of frame, and prints the stack that libgcc finds for each block. */
#include "heap_probe.h"

#include <alloca.h>
#include <execinfo.h>
#include <pthread.h>

static size_t size = 1000;

static SEPARATE void allocate(void)
{
    void *block = keep(malloc(++size)), *stack[64];
    int depth = backtrace(stack, 64);
    printf("%zu", size);
    for (int index = 1; index < depth; index++)
        printf(" %zu", (size_t)stack[index]);
    puts("");
    free(block);
}

#define FRAME(name, preparation)                  \
    static SEPARATE void name(void (*next)(void)) \
    {                                             \
        preparation;                              \
        next();                                   \
        keep(NULL);                               \
    }

static volatile int variable = 16;

FRAME(plain, )
FRAME(twin, keep((void *)1))
FRAME(with_alloca, keep(alloca(variable)))
FRAME(large, char bytes[1 << 20]; keep(bytes))
FRAME(realigned, _Alignas(64) char bytes[64]; keep(bytes); keep(alloca(variable)))

static void (*const frames[])(void (*)(void)) = {plain, twin, with_alloca, large, realigned};
static void (*inner)(void (*)(void));
static int in_use; /* a function appears once in a stack, or it would be folded */

static SEPARATE void middle(void)
{
    inner(allocate);
    keep(NULL);
}

static int compare(const void *first, const void *second)
{
    allocate();
    return first < second;
}

static void *run(void *unused)
{
    for (int round = 0; round < 2000; round++) { /* until each stack is familiar */
        variable = 16 + rand() % 3 * 16;
        in_use = rand() % 5;
        inner = frames[(in_use + 1 + rand() % 4) % 5];
        frames[in_use](rand() % 4 ? middle : allocate);
    }
    qsort((int[]){1, 2}, 2, sizeof(int), compare);
    return unused;
}

int main(void)
{
    pthread_t thread;
    size = 100000;
    run(NULL);
    pthread_create(&thread, NULL, run, NULL);
    return pthread_join(thread, NULL);
}
