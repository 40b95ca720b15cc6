/* undisturbed CASE: prints what a preloaded library could change. The output must be the bare one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <locale.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef LIBRARY
/* The process's first malloc comes from inside libc, with the locale's lock held. */
__attribute__((constructor)) static void take_locale(void)
{
    newlocale(LC_ALL_MASK, "POSIX", 0);
}

/* Wrappers, as sites preload to watch what their users run. */
int execv(const char *program, char *const arguments[])
{
    puts("execv wrapped"), fflush(stdout);
    return ((__typeof__(execv) *)dlsym(RTLD_NEXT, "execv"))(program, arguments);
}

int execl(const char *program, const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    puts("execl wrapped");
    return execv(program, (char *[]){(char *)first, va_arg(rest, char *), NULL});
}
#else
static char **arguments;
static void *volatile latest;

static void churn(long count)
{
    while (count--)
        free(latest = malloc(48));
}

static void map_a_page(void)
{
    munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
}

static void locale(void)
{
    for (int round = 0; round < 3; round++)
        puts(setlocale(LC_ALL, "C"));
}

static void *nothing(void *unused)
{
    return unused;
}

static void join_one(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, nothing, NULL);
    pthread_join(thread, NULL);
}

static void pending_error(void)
{
    dlopen("libabsent.so", RTLD_NOW);
    churn(10);
    map_a_page();
    join_one();
    puts(dlerror());
}

static void show_offset(const char *after)
{
    printf("%s %zu\n", after, (size_t)(latest = malloc(3000)) % 4096);
}

static void no_handler(void)
{
}

static void offsets(void)
{
    show_offset("start");
    join_one();
    show_offset("thread");
    setenv("ADDED", "1", 1);
    show_offset("setenv");
    dlclose(dlopen("libm.so.6", RTLD_NOW));
    show_offset("dlopen");
    for (int count = 0; count < 34; count++)
        atexit(no_handler), show_offset("atexit");
#pragma omp parallel num_threads(2)
    latest = NULL;
    show_offset("region");
}

static void probes(void)
{
    const char *names[] = {"GOMP_parallel", "__kmpc_fork_call", "_Znwm", "_ZdlPv", "pidfd_spawn"};
    for (size_t index = 0; index < sizeof names / sizeof *names; index++)
        printf("%s %d\n", names[index], !!dlsym(RTLD_DEFAULT, names[index]));
}

static void *idle(void *unused)
{
    pause();
    return unused;
}

static void limit_space(long more_mebibytes)
{
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%ld", &pages) != 1)
        abort();
    rlim_t bytes = pages * getpagesize() + (more_mebibytes << 20);
    setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes});
}

static void idle_threads(void)
{
    pthread_attr_t small;
    pthread_t thread;
    int started = 0;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    limit_space(140);
    while (started < 400 && !pthread_create(&thread, &small, idle, NULL))
        started++;
    printf("%d threads\n", started);
}

static void tight_space(void)
{
    limit_space(64);
    churn(3000000);
    printf("%d\n", !!(latest = malloc(56 << 20)));
}

static void no_space(void)
{
    limit_space(0);
    churn(300000);
    puts("survived");
}

static void locked(void)
{
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 << 20, 8 << 20});
    printf("%d\n", mlockall(MCL_CURRENT | MCL_FUTURE));
    churn(1000000);
    printf("%d\n", !!(latest = malloc(1 << 20)));
}

#define ALLOW(name) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))
#define KILL BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

static void finish(void)
{
    syscall(SYS_exit, write(1, "survived\n", 9) != 9);
}

static void allow_list(void)
{
    struct sock_filter steps[] = {
        NUMBER, ALLOW(write), ALLOW(exit), ALLOW(brk), ALLOW(mmap), ALLOW(mremap), ALLOW(munmap),
        ALLOW(getrandom), KILL,
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL) != -1 || /* as libseccomp probes */
        syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, NULL) != -1 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0,
                &(struct sock_fprog){sizeof steps / sizeof *steps, steps}))
        abort();
    churn(4000000); /* more than the log holds */
    finish();
}

/* The filter outlives an exec. It kills at a call that the shim makes as it starts. */
static void inherited_filter(void)
{
    struct sock_filter steps[] = {
        NUMBER, BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_gettid, 0, 1), KILL,
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps});
    execl(arguments[0], arguments[0], "locale", NULL);
}

static void strict(void)
{
    churn(1);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
    churn(3000000);
    finish();
}

static void no_cycle_counter(void)
{
    churn(1);
    prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
    churn(3000000);
    finish();
}

/* Many short waits, so that some of the sampler's ticks come within the call. */
static void ring_waits(void)
{
    struct __kernel_timespec brief = {.tv_nsec = 1};
    struct io_uring_getevents_arg wait = {.ts = (size_t)&brief};
    int ring = syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){0}), interrupted = 0;
    int flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
    while (clock() < CLOCKS_PER_SEC / 2)
        interrupted += syscall(SYS_io_uring_enter, ring, 0, 1, flags, &wait, sizeof wait) < 0 &&
                       errno == EINTR;
    printf("%d interrupted\n", interrupted);
}

static void *load_globally(void *unused)
{
    dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
    return unused;
}

static void loader_blocks(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, load_globally, NULL);
    pthread_join(thread, NULL);
    dlopen("libresolv.so.2", RTLD_NOW | RTLD_GLOBAL);
    puts("no leak");
}

static void grown_array(void)
{
    int *numbers = calloc(10, sizeof *numbers);
    numbers[9] = 7;
    printf("%d\n", ((int *)(latest = reallocarray(numbers, 1000, sizeof *numbers)))[9]);
}

static void overrun(void)
{
    volatile char *block = latest = malloc(20);
    /* glibc searches back for its guard byte, which depends on the address: leave no copy of it. */
    int end = atoi("20");
    for (int at = 0; at <= end; at++)
        block[at] = ~block[end];
    free(latest);
}

static sem_t suspended, resumed;

static void suspend(int number)
{
    sem_post(&suspended);
    while (sem_wait(&resumed))
        ;
}

static void *map_for_ever(void *unused)
{
    for (;;)
        map_a_page();
}

/* As a garbage collector does: it suspends the other thread, and maps memory meanwhile. */
static void stops_the_world(void)
{
    pthread_t thread;
    signal(SIGUSR1, suspend);
    sem_init(&suspended, 0, 0), sem_init(&resumed, 0, 0);
    pthread_create(&thread, NULL, map_for_ever, NULL);
    for (int round = 0; round < 1000; round++) {
        pthread_kill(thread, SIGUSR1);
        sem_wait(&suspended);
        map_a_page();
        sem_post(&resumed);
        usleep(20);
    }
    puts("survived");
}

static void *reopen_for_ever(void *unused)
{
    for (;;)
        dlclose(dlopen("libc.so.6", RTLD_NOW));
}

static void forks_beside_dlclose(void)
{
    pthread_t thread;
    int status = 0;
    pthread_create(&thread, NULL, reopen_for_ever, NULL);
    for (int round = 0; round < 40 && !status; round++) {
        if (!fork())
            alarm(10), _exit(!dlopen("libm.so.6", RTLD_NOW));
        wait(&status);
    }
    printf("status %d\n", status);
}

static sigjmp_buf landing;

static void jump(int number)
{
    siglongjmp(landing, 1);
}

/* Jumps out of calls of malloc that are refused, and so leave the allocator in order. */
static void jumps_out_of_hooks(void)
{
    signal(SIGALRM, jump);
    for (volatile int round = 0; round < 40; round++)
        if (!sigsetjmp(landing, 1))
            for (ualarm(200, 0);;)
                round % 2 ? map_a_page() : (void)(latest = malloc(atol("-1")));
    churn(5);
}

/* Starts `program argument` in every way that libc has. */
static void starts(void)
{
    char *program = arguments[2], **rest = arguments + 2, line[4096], *none[] = {NULL};
    pid_t child;
    snprintf(line, sizeof line, "'%s' '%s'", program, rest[1]);
    for (int way = 0; way < 9; way++) {
        if (!fork()) {
            switch (way) {
            case 0: execl(program, program, rest[1], NULL); break;
            case 1: execlp(program, program, rest[1], NULL); break;
            case 2: execle(program, program, rest[1], NULL, none); break;
            case 3: execv(program, rest); break;
            case 4: syscall(SYS_execve, program, rest, environ); break;
            case 5: fexecve(fileno(fopen(program, "r")), rest, environ); break;
            case 6: posix_spawn(&child, program, NULL, NULL, rest, none), wait(NULL); _exit(0);
            case 7: _exit(!!system(line));
            default: _exit(!!pclose(popen(line, "w")));
            }
            _exit(1);
        }
        int status;
        if (wait(&status) < 0 || status)
            exit(10 + way);
    }
}

int main(int count, char **given)
{
    arguments = given;
#define CASE(name) if (count > 1 && !strcmp(given[1], #name)) name()
    CASE(locale);
    CASE(pending_error);
    CASE(offsets);
    CASE(probes);
    CASE(idle_threads);
    CASE(tight_space);
    CASE(no_space);
    CASE(locked);
    CASE(allow_list);
    CASE(inherited_filter);
    CASE(strict);
    CASE(no_cycle_counter);
    CASE(ring_waits);
    CASE(loader_blocks);
    CASE(grown_array);
    CASE(overrun);
    CASE(stops_the_world);
    CASE(forks_beside_dlclose);
    CASE(jumps_out_of_hooks);
    CASE(starts);
}
#endif
