/* A global that is set once and later cleared, and is no pointer: it moves loads to `second`. */
#include <string.h>
#include <time.h>

unsigned char first[1 << 26], second[1 << 26];
long shift;

__attribute__((noipa)) int get(unsigned char *place) { return place[shift]; }

__attribute__((noinline)) void walk(double until)
{
    for (unsigned long at = 1; clock() < until * CLOCKS_PER_SEC;)
        for (int step = 0; step < 100000; step++)
            at = at * 6364136223846793005ul + get(first + (at >> 38));
}

int main(void)
{
    memset(first, 1, sizeof first);
    memset(second, 1, sizeof second);
    shift = second - first;
    walk(0.8);
    shift = 0;
    walk(2.4);
}
