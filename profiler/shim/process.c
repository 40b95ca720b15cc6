/* Starting up, after exec and after fork. */
#include "blocks.h"
#include "contexts.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

struct process *process;
__thread struct local local;

static word last_pid;
static __thread word fork_tick __attribute__((tls_model("initial-exec")));

void lock(bool *held)
{
    for (int attempt = 0; __atomic_exchange_n(held, true, __ATOMIC_ACQUIRE); attempt++)
        if (attempt > 100) {
            /* Yielding would never let a holder of lower priority run. */
            KEEP_ERRNO;
            syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 20000}, NULL);
        }
}

/* As the recorder knows it: getpid differs in a PID namespace that the program has made. */
static word visible_pid(void)
{
    char digits[16] = "";
    word pid = 0;
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self", digits, sizeof digits - 1);
    for (const char *digit = digits; *digit; digit++)
        pid = pid * 10 + (*digit - '0');
    return pid ? pid : (word)getpid();
}

static void begin_image(void)
{
    word parent = last_pid;
    if (parent)
        contexts_begin_anew();
    sampler_begin_image();
    last_pid = process->pid = visible_pid();
    process->image = tick_now();
    LOG_NOTE(NOTE_START, process->image, parent, fork_tick);
    fork_tick = 0;
}

static void before_fork(void)
{
    if (!enter())
        return;
    fork_tick = tick_now();
    LOG_NOTE(NOTE_FORK, fork_tick, 0);
    leave();
}

static void after_fork_in_parent(void)
{
    fork_tick = 0;
}

static void after_fork_in_child(void)
{
    memset(process, 0, sizeof *process); /* kernels before 4.14 do not wipe it */
    if (enter())
        leave();
}

static void set_up(void)
{
    operators_find();
    shared_log = map_recorders_file("HPCPROF_LOG", sizeof *shared_log);
    if (!shared_log || !(process = private_memory(sizeof *process)) || !stack_prepare()) {
        shared_log = NULL;
        return;
    }
    /* A bare clone runs no handlers, and its child must not write to the parent's streams. */
    madvise(process, sizeof *process, MADV_WIPEONFORK);
    threads_prepare();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Other libraries' constructors allocate before ours runs, so any hook may come first. */
bool process_ready(void)
{
    static bool tried;
    if (tried && !shared_log)
        return false;
    KEEP_ERRNO;
    if (!tried) {
        allocator_find();
        if (!environ) /* libc has not started yet */
            return false;
        tried = true;
        set_up();
    }
    if (shared_log && !process->image)
        begin_image();
    return shared_log;
}

__attribute__((constructor)) static void start(void)
{
    if (!enter())
        return;
    if (!allocator_is_hooked())
        LOG_NOTE(NOTE_OWN_MALLOC, tick_now(), 0);
    leave();
}
