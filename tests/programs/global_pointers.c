/* Each walk_NAME loads through the global NAME. Only those marked "settled" keep one value. */
#include <stdlib.h>

#include "kernel_clock.h"

enum { COUNT = 1 << 20 };

#define WALKED(name)                                                                               \
    KERNEL long walk_##name(long at, long steps) {                                                 \
        while (steps--) at = name[at];                                                             \
        return at;                                                                                 \
    }

long fallback[4];
long *in_main;           /* settled */
long *in_set_up;         /* settled */
long *swapped, *other;
long *in_loop;
long *in_switch;
long *set_twice;
long *by_callback;
long *by_address;
long *in_table;
long *initialised = fallback;
long **table[] = {&in_table};
WALKED(in_main) WALKED(in_set_up) WALKED(swapped) WALKED(in_loop) WALKED(in_switch)
WALKED(set_twice) WALKED(by_callback) WALKED(by_address) WALKED(in_table) WALKED(initialised)

static KERNEL long *cycle(long count) {
    long *next = malloc(count * sizeof *next); /* the block */
    for (long i = 0; i < count; i++) next[i] = scatter(i, count);
    return next;
}

KERNEL void set_up(void) { in_set_up = cycle(4); }
KERNEL void set(void) { set_twice = cycle(4); }
KERNEL void callback(void) { by_callback = cycle(4); }
KERNEL void fill(long **pointer) { *pointer = cycle(4); }
void (*volatile hook)(void) = callback;

KERNEL void obey(const char *orders) {
    static void *const places[] = {&&done, &&again};
again:
    in_switch = cycle(4);
    goto *places[*orders++ == 'a'];
done:;
}

KERNEL void repeat(int count) {
    while (count--) in_loop = cycle(4);
}

int main(int argc, char **argv) {
    kernel_seconds = argc > 1 ? atof(argv[1]) : 0.1;
    in_main = cycle(COUNT);
    set_up();
    swapped = cycle(4), other = cycle(4);
    repeat(argc + 1);
    obey(argv[0]);
    set(), set();
    callback(), hook();
    by_address = cycle(4), fill(&by_address);
    in_table = cycle(4), fill(table[0]);
    sink = walk_initialised(0, 1);
    initialised = cycle(4);
    long *spare = swapped;
    swapped = other, other = spare;
    RUN(walk_in_main(0, COUNT / 16));
    free(in_main);
    in_main = NULL;
}
