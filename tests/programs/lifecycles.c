/* lifecycles CASE [ARGUMENT]...: chases through a heap block, with a hazard before or after. */
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))
enum { SLOTS = 1 << 20 };

extern char **environ;
static char **arguments;

static SEPARATE unsigned *link_up(unsigned *slots)
{
    for (unsigned at = 0; at < SLOTS; at++)
        slots[at] = (at * 1664525 + 1013904223) % SLOTS;
    return slots;
}

static SEPARATE unsigned chase(const unsigned *slots)
{
    unsigned at = 0;
    for (clock_t end = clock() + CLOCKS_PER_SEC / 8; clock() < end;)
        for (int step = 0; step < SLOTS / 4; step++)
            at = slots[at];
    return at;
}

static SEPARATE void work(void)
{
    unsigned *ring = malloc(SLOTS * sizeof *ring); // the ring
    chase(link_up(ring));
    puts("worked");
    fflush(stdout);
}

static void await(void)
{
    int status;
    if (wait(&status) < 0 || status)
        abort();
}

static void forked(void)
{
    if (!fork())
        work(), _exit(0);
    await();
}

static void vforked(void)
{
    if (!vfork())
        execl(arguments[0], arguments[0], "work", NULL), _exit(1);
    await();
}

static void spawned(void)
{
    pid_t pid;
    posix_spawn(&pid, arguments[0], NULL, NULL, (char *[]){arguments[0], "work", NULL}, environ);
    await();
}

static SEPARATE void same_call(void)
{
    free(link_up(malloc(SLOTS * sizeof(unsigned))));
}

/* The child waits for a reader of a FIFO, by when its parent is long gone. */
static void bequeaths(void)
{
    unsigned *ring = link_up(malloc(SLOTS * sizeof *ring)); // bequeathed
    for (volatile int round = 0; round < 2; round++) {
        same_call();
        if (!round && (fork() || !fopen(arguments[2], "w")))
            return;
    }
    chase(ring);
}

static void closes_everything(void)
{
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        if (descriptor != STDOUT_FILENO)
            close(descriptor);
    work();
    spawned();
}

static void clears_environment(void)
{
    clearenv();
    work();
}

static void crashes(void)
{
    work();
    *(volatile int *)arguments[2] = 0;
}

static void exits_at_once(void)
{
    work();
    printf("never flushed");
    _exit(5);
}

static void waits_for_the_end(void)
{
    work();
    pause();
}

static SEPARATE void marked_work(void)
{
    unsigned *mark = malloc(SLOTS * sizeof *mark); // the mark
    chase(link_up(mark));
    puts("worked");
    fflush(stdout);
}

/* Works a round for each byte of its input. */
static void rounds(void)
{
    for (int asked; (asked = getchar()) != EOF;)
        asked == 'm' ? marked_work() : work();
    puts("ended");
}

/* Once its recorder has gone, the child allocates more than the log could hold. */
static void outlives(void)
{
    work();
    if (fork())
        return;
    fclose(fopen(arguments[2], "r"));
    for (int index = 0; index < 4000000; index++) {
        void *volatile block = malloc(8);
        free(block);
    }
    spawned();
}

static void *free_it(void *block)
{
    free(block);
    return NULL;
}

static SEPARATE void chase_first(const unsigned *slots) { chase(slots), clock(); }
static SEPARATE void chase_second(const unsigned *slots) { chase(slots), clock(); }

/* The second block takes the place of the first. */
static void frees_elsewhere(void)
{
    pthread_t other;
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    pthread_create(&other, NULL, free_it, NULL), pthread_join(other, NULL);
    unsigned *first = malloc(SLOTS * sizeof *first); // freed elsewhere
    size_t place = (size_t)first;
    chase_first(link_up(first));
    pthread_create(&other, NULL, free_it, first), pthread_join(other, NULL);
    unsigned *second = malloc(SLOTS * sizeof *second); // its successor
    chase_second(link_up(second));
    puts((size_t)second == place ? "same place" : "another place");
}

/* The ten million are a ring in scattered order. */
static void millions(void)
{
    enum { NODES = 10000000, STRIDE = 1000003 };
    struct node { struct node *next; } **nodes = malloc(NODES * sizeof *nodes);
    for (long index = 0; index < NODES; index++)
        nodes[index] = malloc(sizeof **nodes); // one of millions
    for (long index = 0; index < NODES; index++)
        nodes[index]->next = nodes[(index + STRIDE) % NODES];
    struct node *volatile at = nodes[0];
    for (clock_t end = clock() + CLOCKS_PER_SEC / 4; clock() < end;)
        for (int step = 0; step < 10000; step++)
            at = at->next;
    puts("worked");
    fflush(stdout);
    getchar();
}

static void maps_a_file(void)
{
    FILE *file = fopen("slots", "w+");
    if (!ftruncate(fileno(file), SLOTS * sizeof(unsigned)))
        chase(link_up(mmap(NULL, SLOTS * sizeof(unsigned), PROT_READ | PROT_WRITE, MAP_PRIVATE,
                           fileno(file), 0)));
}

static void plugins(void)
{
    for (char **name = arguments + 2; *name; name++) {
        void *library = dlopen(*name, RTLD_NOW);
        void (*run)(void) = (void (*)(void))dlsym(library, "run");
        run();
        printf("%p\n", (void *)run);
        dlclose(library);
    }
}

/* Each block is chased through only after the call that names it. */
static void reshapes(void)
{
    size_t size = SLOTS * sizeof(unsigned), far = 5ul << 30;
    int access = PROT_READ | PROT_WRITE, private = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    chase(link_up(aligned_alloc(4096, size)));                  // aligned
    void *block;
    if (!posix_memalign(&block, 64, size))                      // by posix_memalign
        chase(link_up(block));
    chase(link_up(memalign(1 << 21, size)));                    // by memalign
    chase(link_up(realloc(link_up(malloc(size)), 2 * size)));   // reallocated
    char *mapped = mmap(NULL, size, access, private, -1, 0);
    mapped = mremap(mapped, size, 3 * size, MREMAP_MAYMOVE);    // remapped
    munmap(mapped + size, size);
    chase(link_up((unsigned *)(mapped + 2 * size)));
    char *huge = mmap(NULL, far + size, access, private, -1, 0); // huge
    chase(link_up((unsigned *)(huge + far)));
}

static int outside_main(void) { return !!getenv("OUTSIDE_MAIN"); }

__attribute__((constructor)) static void before_main(void)
{
    if (outside_main())
        chase(link_up(malloc(SLOTS * sizeof(unsigned)))); // constructed
}

__attribute__((destructor)) static void after_main(void)
{
    if (outside_main())
        chase(link_up(malloc(SLOTS * sizeof(unsigned)))); // destructed
}

int main(int count, char **given)
{
    arguments = given;
#define CASE(name) if (count > 1 && !strcmp(given[1], #name)) name()
    CASE(work);
    CASE(forked);
    CASE(vforked);
    CASE(spawned);
    CASE(bequeaths);
    CASE(closes_everything);
    CASE(clears_environment);
    CASE(crashes);
    CASE(exits_at_once);
    CASE(waits_for_the_end);
    CASE(rounds);
    CASE(outlives);
    CASE(frees_elsewhere);
    CASE(millions);
    CASE(maps_a_file);
    CASE(plugins);
    CASE(reshapes);
}
