/* heap_skips CASE: more small blocks than a thread's budget, each kind with a size of its own. */
#include "heap_probe.h"

#include <pthread.h>
#include <string.h>
#include <sys/wait.h>

enum { MANY = 1500000, NODES = 5000 };

static void *nodes[10 * NODES];

static SEPARATE void *xmalloc(size_t size)
{
    return keep(malloc(size));
}

static SEPARATE void build(int count, size_t size)
{
    for (int index = 0; index < count; index++)
        nodes[index] = xmalloc(size);
    keep(NULL);
}

static void tear_down(int count)
{
    while (count--)
        free(nodes[count]);
}

static void use_up_budget(void)
{
    for (int index = 0; index < MANY / 2; index++)
        free(xmalloc(20));
}

/* Structures come and go, and the peak is late, when one of them meets a large block. */
static void generations(void)
{
    for (int round = 0; round < MANY / NODES; round++) {
        build(NODES, 121);
        if (round == MANY / NODES - 3)
            free(xmalloc(100000));
        for (int index = 0; index < NODES; index += 2)
            nodes[index] = keep(realloc(nodes[index], 57));
        tear_down(NODES);
    }
}

/* One call makes a structure's nodes, and nine times as many temporaries. */
static void growing(void)
{
    use_up_budget();
    for (int index = 0; index < 100 * NODES; index++) {
        void *block = xmalloc(122);
        if (index % 10)
            free(block);
    }
}

/* A site that has earned trust gets another caller, at the same depth, who keeps the blocks. */
static void stranger(void)
{
    for (int round = 0; round < MANY / (10 * NODES); round++) {
        build(10 * NODES, 123);
        tear_down(10 * NODES);
    }
    build(10 * NODES, 123);
    keep(NULL);
}

/* Three sizes take turns at one address. */
static void *turns(void *unused)
{
    for (int index = 0; index < MANY; index++) {
        size_t size = 124 + index % 3;
        void *block = xmalloc(size);
        if (index > MANY / 2 && index % 2501 == 0) {
            void *timed = xmalloc(5000); /* its two events are timed, and so bound the block's */
            holds("turn", block, size);
            free(timed);
        }
        free(block);
    }
    return unused;
}

/* Mostly a thread frees its own blocks, and now and then the other's. */
static void *share(void *unused)
{
    static void *slot;
    for (int index = 0; index < MANY; index++) {
        void *block = xmalloc(127);
        free(index % 100000 ? block : __atomic_exchange_n(&slot, block, __ATOMIC_ACQ_REL));
    }
    return turns(unused);
}

static void threads(void)
{
    pthread_t other;
    if (pthread_create(&other, NULL, share, NULL))
        abort();
    share(NULL);
    pthread_join(other, NULL);
}

/* The child frees skipped blocks that it has inherited, and then goes over its own budget. */
static void forking(void)
{
    for (int round = 0; round < MANY / NODES; round++) {
        tear_down(round ? NODES : 0);
        build(NODES, 128);
    }
    if (!fork()) {
        tear_down(NODES);
        use_up_budget();
        exit(0);
    }
    wait(NULL);
}

/* For a real recording: most of the time goes to reading blocks that live a millisecond or so. */
static void reading(void)
{
    for (int round = 0; round < 200; round++) {
        build(10 * NODES, 129);
        for (int index = 0; index < 40 * NODES; index++)
            ++*(volatile char *)nodes[index * 7919u % (10 * NODES)];
        tear_down(10 * NODES);
    }
}

int main(int count, char **arguments)
{
#define CASE(name, ...) if (count > 1 && !strcmp(arguments[1], #name)) name(__VA_ARGS__)
    CASE(generations);
    CASE(growing);
    CASE(stranger);
    CASE(turns, NULL);
    CASE(threads);
    CASE(forking);
    CASE(reading);
}
