/* Kernels whose slow access is known by construction. "data of K" marks what kernel K waits on. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernel_clock.h"

enum { COUNT = 1 << 22, NODES = 1 << 19, STEPS = 1 << 16, SMALL = 512 };

struct node {
    struct node *next;
    long value;
    char rest[48];
};

struct branch {
    long key;
    struct branch *left, *right;
    char rest[40];
};

struct particle {
    double position[3], mass, rest[4];
};

static long cursor;
static long lookup_table[COUNT]; /* data of static_gather */

/* A different stretch of the indices each time, so that what they pick is not in the cache. */
static int *stretch(int *indices) {
    cursor = (cursor + STEPS) % COUNT;
    return indices + cursor;
}

KERNEL double gather(const double *values, const int *indices, long count) {
    double sum = 0;
    for (long i = 0; i < count; i++) sum += values[indices[i]];
    return sum;
}

KERNEL long integer_gather(const int *values, const int *indices, long count) {
    int sum = 0;
    for (long i = 0; i < count; i++) sum += values[indices[i]];
    return sum;
}

KERNEL long byte_gather(const unsigned char *values, const int *indices, long count) {
    long sum = 0;
    for (long i = 0; i < count; i++) sum = sum * 3 + values[indices[i] * 8L];
    return sum;
}

KERNEL long static_gather(const int *indices, long count) {
    long sum = 0;
    for (long i = 0; i < count; i++) sum += lookup_table[indices[i]];
    return sum;
}

KERNEL double member_gather(const struct particle *particles, const int *indices, long count) {
    double sum = 0;
    for (long i = 0; i < count; i++) sum += particles[indices[i] & (NODES - 1)].mass;
    return sum;
}

KERNEL double column_walk(const double *matrix, long side, long column) {
    double sum = 0;
    for (long j = column; j < column + 256; j += 16)
        for (long i = 0; i < side; i++) sum += matrix[i * side + j];
    return sum;
}

KERNEL long histogram(long *bins, const int *indices, long count) {
    for (long i = 0; i < count; i++) bins[indices[i]] += i;
    return bins[0];
}

/* Twice, since the fuller the table, the more of its branches are mispredicted. */
#define PROBE(name)                                                                                \
    KERNEL long name(const uint64_t *slots, uint64_t seed, long count) {                           \
        long found = 0;                                                                            \
        for (long i = 0; i < count; i++) {                                                         \
            uint64_t key = (seed + i) * 0x9E3779B97F4A7C15u | 1;                                   \
            uint64_t at = key >> 42;                                                               \
            while (slots[at] && slots[at] != key) at = (at + 1) & (COUNT - 1);                     \
            found += slots[at] == key;                                                             \
        }                                                                                          \
        return found;                                                                              \
    }
PROBE(hash_probe)
PROBE(crowded_probe)

KERNEL long binary_search(const long *sorted, const int *wanted, long count) {
    long sum = 0;
    for (long i = 0; i < count; i++) {
        long low = 0, high = COUNT * 2, key = wanted[i] * 2;
        while (low < high) {
            long middle = (low + high) / 2;
            if (sorted[middle] < key) low = middle + 1;
            else high = middle;
        }
        sum += low;
    }
    return sum;
}

KERNEL double sparse_product(const double *x, const int *columns, const double *entries,
                             const int *starts, double *y, long rows) {
    for (long row = 0; row < rows; row++) {
        double sum = 0;
        for (int k = starts[row]; k < starts[row + 1]; k++) sum += entries[k] * x[columns[k]];
        y[row] = sum;
    }
    return y[0];
}

KERNEL long list_chase(struct node *node, long steps) {
    while (steps--) node = node->next;
    return node->value;
}

KERNEL long list_sum(struct node *head, long steps) {
    long sum = 0;
    for (struct node *node = head; steps--; node = node->next) sum += node->value;
    return sum;
}

KERNEL long headed_walk(struct node *head, long steps) {
    long sum = 0;
    for (struct node *node = head; steps--; node = node->next) sum ^= node->value;
    return sum;
}

KERNEL long index_chase(const long *next, long at, long steps) {
    while (steps--) at = next[at];
    return at;
}

KERNEL long narrow_chase(const uint32_t *next, uint32_t at, long steps) {
    while (steps--) at = next[at];
    return at;
}

KERNEL long hashed_chase(const long *next, long at, long steps) {
    while (steps--) at = next[(at ^ steps) & (COUNT - 1)];
    return at;
}

KERNEL long tree_search(const struct branch *root, long key) {
    long depth = 0;
    for (const struct branch *at = root; at && at->key != key; depth++)
        at = key < at->key ? at->left : at->right;
    return depth;
}

static long search_all(const struct branch *root, const int *keys) {
    long sum = 0;
    for (long i = 0; i < 4096; i++) sum += tree_search(root, keys[i] & (NODES * 2 - 1));
    return sum;
}

static struct branch *grow(struct branch *pool, long low, long high) {
    if (low >= high) return NULL;
    long middle = (low + high) / 2;
    struct branch *branch = pool + shuffle(middle, NODES * 2);
    branch->key = middle;
    branch->left = grow(pool, low, middle);
    branch->right = grow(pool, middle + 1, high);
    return branch;
}

KERNEL long library_copy(char *to, const char *from, size_t bytes) {
    memcpy(to, from, bytes);
    return to[0];
}

#ifdef __x86_64__
KERNEL long string_copy(char *to, const char *from, size_t bytes) {
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
    return 0;
}
#endif

KERNEL double divide(const double *divisors, long rounds) {
    double x = 1e300;
    while (rounds--)
        for (long i = 0; i < SMALL; i++) x = x / divisors[i];
    return x;
}

KERNEL double divide_and_add(const double *terms, long rounds) {
    double x = 1;
    while (rounds--)
        for (long i = 0; i < SMALL; i++) x = 3 / x + terms[i];
    return x;
}

KERNEL double divide_arrays(double *quotients, const double *divisors, long rounds) {
    while (rounds--)
        for (long i = 0; i < SMALL; i++) quotients[i] = (quotients[i] + 1) / divisors[i];
    return quotients[0];
}

KERNEL long divide_integers(const long *divisors, long rounds) {
    long x = 1;
    while (rounds--)
        for (long i = 0; i < SMALL; i++) x = (x + 0x7fffffffffff) / divisors[i];
    return x;
}

KERNEL double roots(const double *values, long rounds) {
    double sum = 0;
    while (rounds--)
        for (long i = 0; i < SMALL; i++) sum += sqrt(values[i]);
    return sum;
}

int main(int argc, char **argv) {
    kernel_seconds = argc > 1 ? atof(argv[1]) : 0.1;
    int *indices = malloc(COUNT * sizeof *indices);
    for (long i = 0; i < COUNT; i++) indices[i] = shuffle(i, COUNT);

    double *reals = malloc(COUNT * sizeof *reals); /* data of gather column_walk sparse_product */
    for (long i = 0; i < COUNT; i++) reals[i] = i;
    RUN(gather(reals, stretch(indices), STEPS));
    RUN(column_walk(reals, 2048, cursor = (cursor + 256) % 2048));
    cursor = 0;

    int *starts = malloc((STEPS / 16 + 1) * sizeof *starts);
    double *entries = malloc(STEPS * sizeof *entries);
    double *products = malloc(STEPS / 16 * sizeof *products);
    for (long i = 0; i <= STEPS / 16; i++) starts[i] = i * 16;
    for (long i = 0; i < STEPS; i++) entries[i] = 1;
    RUN(sparse_product(reals, stretch(indices), entries, starts, products, STEPS / 16));

    uint32_t *narrow = malloc(COUNT * sizeof *narrow); /* data of integer_gather narrow_chase */
    for (long i = 0; i < COUNT; i++) narrow[i] = scatter(i, COUNT);
    RUN(integer_gather((int *)narrow, stretch(indices), STEPS));
    RUN(narrow_chase(narrow, *stretch(indices), STEPS));
    free(narrow);

    long *links = malloc(COUNT * 8); /* data of index_chase hashed_chase byte_gather histogram */
    for (long i = 0; i < COUNT; i++) lookup_table[i] = links[i] = scatter(i, COUNT);
    RUN(index_chase(links, *stretch(indices), STEPS));
    RUN(hashed_chase(links, *stretch(indices), STEPS));
    RUN(byte_gather((unsigned char *)links, stretch(indices), STEPS));
    RUN(histogram(links, stretch(indices), STEPS));
    RUN(static_gather(stretch(indices), STEPS));
    free(links);

    uint64_t *slots = malloc(COUNT * sizeof *slots); /* data of hash_probe crowded_probe */
    for (long i = 0; i < COUNT; i++) slots[i] = indices[i] % 16 ? 0 : 2;
    RUN(hash_probe(slots, *stretch(indices) * (long)STEPS, STEPS));
    for (long i = 0; i < COUNT; i++) slots[i] = indices[i] % 3 ? 0 : 2;
    RUN(crowded_probe(slots, *stretch(indices) * (long)STEPS, STEPS));
    free(slots);

    long *sorted = malloc(COUNT * 2 * sizeof *sorted); /* data of binary_search */
    for (long i = 0; i < COUNT * 2; i++) sorted[i] = i;
    RUN(binary_search(sorted, stretch(indices), 4096));
    free(sorted);

    struct particle *particles = malloc(NODES * sizeof *particles); /* data of member_gather */
    for (long i = 0; i < NODES; i++) particles[i].mass = i;
    RUN(member_gather(particles, stretch(indices), STEPS));
    free(particles);

    struct branch *pool = malloc(NODES * 2 * sizeof *pool); /* data of tree_search */
    struct branch *root = grow(pool, 0, NODES * 2);
    RUN(search_all(root, stretch(indices)));
    free(pool);

    char *copy = malloc(COUNT * sizeof *reals); /* data of library_copy string_copy */
    char *original = malloc(COUNT * sizeof *reals); /* data of library_copy string_copy */
    for (long i = 0; i < COUNT * 8; i += 4096) copy[i] = original[i] = 1;
    RUN(library_copy(copy, original, COUNT * sizeof *reals));
#ifdef __x86_64__
    RUN(string_copy(copy, original, COUNT * sizeof *reals));
#endif
    free(copy);
    free(original);

    struct node **nodes = malloc(NODES * sizeof *nodes);
    for (long i = 0; i < NODES; i++)
        nodes[i] = malloc(sizeof **nodes); /* data of list_chase list_sum */
    for (long i = 0; i < NODES; i++) *nodes[i] = (struct node){nodes[scatter(i, NODES)], i, ""};
    RUN(list_chase(nodes[*stretch(indices) % NODES], STEPS));
    RUN(list_sum(nodes[*stretch(indices) % NODES], STEPS));
    struct node *head = calloc(1, sizeof *head); /* a separate head */
    RUN((head->next = nodes[*stretch(indices) % NODES], headed_walk(head, STEPS)));

    long *whole = malloc(SMALL * sizeof *whole);
    for (long i = 0; i < SMALL; i++) whole[i] = i + 3, reals[i] = 1 + 1e-9 * i;
    RUN(divide(reals, 100));
    RUN(divide_and_add(reals, 100));
    RUN(divide_arrays(entries, reals, 400));
    RUN(divide_integers(whole, 100));
    RUN(roots(reals, 200));
}
