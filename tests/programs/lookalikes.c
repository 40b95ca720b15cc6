// Kernels with a fault, and innocent ones that resemble them. Each runs for a given CPU time.
// usage: lookalikes SECONDS KERNEL...
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define APART __attribute__((noinline))
enum { TILE = 32, SMALL = 16 << 10, LARGE = 8 << 20 };

struct body {
    double x, v, other[14];
};

struct node {
    struct node *next;
    long value;
};

static double seconds;
static volatile long side = 1000;  // so that strides are known only at run time
static volatile double sink;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

#define REPEAT for (double end = now() + seconds; now() < end; ({ __asm__ volatile("" ::: "memory"); }))

APART static void *filled(void *block, size_t size) { return memset(block, 0, size); }

static void two_threads(void *(*work)(void *), void *first, void *second) {
    pthread_t other;
    pthread_create(&other, NULL, work, second);
    work(first);
    pthread_join(other, NULL);
}

APART static void transpose_by(double *to, const double *from, long n, long tile) {
    for (long ii = 0; ii + tile <= n; ii += tile)
        for (long jj = 0; jj + tile <= n; jj += tile)
            for (long i = ii; i < ii + tile; i++)
                for (long j = jj; j < jj + tile; j++) to[i * n + j] = from[j * n + i];
}

static void transpose(void) {
    double *rows = malloc(LARGE);
    double *columns = malloc(LARGE);
    filled(rows, LARGE), filled(columns, LARGE);
    REPEAT transpose_by(rows, columns, side, side);
}

static void tiled(void) {
    double *a = filled(malloc(LARGE), LARGE), *b = filled(malloc(LARGE), LARGE);
    REPEAT transpose_by(a, b, side, side / TILE);
}

static void row_sums(void) {
    double *a = filled(malloc(LARGE), LARGE);
    long n = side * 32, m = side / 32;
    REPEAT for (long i = 0; i < n; i++) {
        double sum = a[i * m];
        for (long j = 1; j < m; j++) sum += a[i * m + j];
        a[i * m] = sum;
    }
}

static void small_columns(void) {
    double *a = filled(malloc(SMALL * 8), SMALL * 8);
    long rows = side, columns = SMALL / rows;
    REPEAT for (long j = 0; j < columns; j++)
        for (long i = 0; i < rows; i++) a[i * columns + j] += 1;
}

static void two_fields(void) {
    struct body *bodies = malloc(LARGE);
    filled(bodies, LARGE);
    REPEAT for (long i = 0; i < LARGE / (long)sizeof *bodies; i++) bodies[i].x += bodies[i].v;
}

APART static void update(struct body *body) {
    for (int k = 0; k < 14; k++) body->other[k] += body->x;
}

static void fields_in_callee(void) {
    struct body *a = filled(malloc(LARGE), LARGE);
    REPEAT for (long i = 0; i < LARGE / (long)sizeof *a; i++) {
        a[i].x += a[i].v;
        update(&a[i]);
    }
}

static void arithmetic(void) {
    long size = 12 * LARGE;
    double *a = filled(malloc(size), size);
    REPEAT for (long i = 0; i < size / 8; i++) {
        double x = a[i];
        double y = (((((((x + 1) * x + 2) * x + 3) * x + 4) * x + 5) * x + 6) * x + 7) * x;
        // So much arithmetic that even a memory of 6 GB/s is not the limit.
        y = (((((((y + 1) * x + 2) * x + 3) * x + 4) * x + 5) * x + 6) * x + 7) * x;
        a[i] = (((((((y + 1) * x + 2) * x + 3) * x + 4) * x + 5) * x + 6) * x + 7) * x;
    }
}

static void short_lists(void) {
    REPEAT {
        struct node *head = NULL;
        for (int i = 0; i < 4000; i++) {
            struct node *node = malloc(sizeof *node);
            *node = (struct node){head, i};
            head = node;
        }
        long sum = 0;
        for (int round = 0; round < 400; round++)
            for (volatile struct node *node = head; node; node = node->next) sum += node->value;
        sink = sum;
        for (struct node *next; head; head = next) next = head->next, free(head);
    }
}

static void mixed_list(void) {
    enum { HALF = 1 << 18 };
    struct node *evens = calloc(HALF, sizeof *evens);
    struct node *odds = calloc(HALF, sizeof *odds);
    for (long i = 0; i < HALF; i++) {
        evens[i].next = &odds[i];
        odds[i].next = &evens[(i * 162013 + 1) % HALF];
    }
    struct node *node = evens;
    REPEAT for (long i = 0; i < HALF; i++) node = node->next;
    sink = node->value;
}

static void fresh_pages(void) {
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    REPEAT {
        char *scratch = malloc(LARGE / 4);
        free(filled(scratch, LARGE / 4));
    }
}

static void growing_arena(void) {
    enum { CHUNKS = 200, CHUNK = 1 << 20 };
    void *chunks[CHUNKS];
    for (int i = 0; i < CHUNKS; i++) chunks[i] = filled(malloc(CHUNK), CHUNK);
    for (int i = 0; i < CHUNKS; i++) free(chunks[i]);
}

static void *count(void *counter) {
    REPEAT for (int i = 0; i < 100000; i++) __atomic_add_fetch((long *)counter, 1, __ATOMIC_RELAXED);
    return NULL;
}

// In floating point, since some cores pass an integer from store to load in no time at all.
static void *count_plainly(void *counter) {
    REPEAT for (int i = 0; i < 100000; i++) ++*(volatile double *)counter;
    return NULL;
}

static void adjacent_slots(void) {
    double *slots = aligned_alloc(128, 128);
    slots[0] = slots[1] = 0;
    two_threads(count_plainly, slots, slots + 1);
}

static void adjacent_blocks(void) {
    for (;;) {
        long *produced = malloc(sizeof(long));
        long *consumed = malloc(sizeof(long));
        if ((size_t)produced / 64 == (size_t)consumed / 64) return two_threads(count, produced, consumed);
        sink = (size_t)malloc(40);
    }
}

static void one_counter(void) {
    static long total;
    two_threads(count, &total, &total);
}

static void taking_over(void) {
    long *slots = aligned_alloc(128, 128);
    for (int turn = 0; turn < 2; turn++) {
        pthread_t thread;
        pthread_create(&thread, NULL, count, slots + turn);
        pthread_join(thread, NULL);
    }
}

static void *look_up(void *table) {
    long sum = 0;
    REPEAT for (int i = 0; i < 100000; i++) sum += ((volatile long *)table)[sum & 7];
    return (void *)sum;
}

static void read_only(void) {
    long *table = filled(aligned_alloc(128, 128), 128);
    two_threads(look_up, table, table);
}

static void *sweep_half(void *half) {
    double *a = filled(half, LARGE / 2);
    REPEAT for (long i = 0; i < LARGE / 16; i++) a[i] += 1;
    return NULL;
}

static void own_halves(void) {
    char *block = malloc(LARGE);
    two_threads(sweep_half, block, block + LARGE / 2);
}

static void *sweep_alternate(void *first) {
    double *a = first;
    long step = side / 500;
    REPEAT for (long i = 0; i < LARGE / 8 - step; i += step) a[i] += 1;
    return NULL;
}

static void dealt_out(void) {
    double *cells = calloc(1, LARGE);
    two_threads(sweep_alternate, cells, cells + 1);
}

#define KERNEL(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} KERNELS[] = {
    KERNEL(transpose),   KERNEL(tiled),          KERNEL(row_sums),        KERNEL(small_columns),
    KERNEL(two_fields),  KERNEL(arithmetic),     KERNEL(fields_in_callee), KERNEL(short_lists),
    KERNEL(fresh_pages), KERNEL(adjacent_slots), KERNEL(adjacent_blocks), KERNEL(one_counter),
    KERNEL(taking_over), KERNEL(read_only),      KERNEL(own_halves),      KERNEL(dealt_out),
    KERNEL(growing_arena), KERNEL(mixed_list),
};

int main(int argc, char **argv) {
    seconds = atof(argv[1]);
    for (int i = 2; i < argc; i++) {
        size_t k = 0;
        while (strcmp(KERNELS[k].name, argv[i]))
            if (++k == sizeof KERNELS / sizeof *KERNELS) return 2;
        KERNELS[k].run();
    }
}
