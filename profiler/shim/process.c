/* Starting up, after exec and after fork. Until the start, hooks only forward. */
#include "contexts.h"
#include "environment.h"
#include "modules.h"
#include "process.h"
#include "text.h"

#include <pthread.h>

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void),
                      void *);
unsigned long getauxval(unsigned long type);
LIBC_FUNCTION(__register_atfork);
LIBC_FUNCTION(pthread_atfork); /* musl's */
LIBC_FUNCTION(getauxval);

struct process *process;

static word last_pid;
static bool has_stopped;

/* As the recorder knows it: getpid differs in a PID namespace that the program has made. */
static word visible_pid(void)
{
    char digits[16] = "", *text = digits;
    SYSTEM_CALL(readlinkat, AT_FDCWD, "/proc/self", digits, sizeof digits - 1);
    return read_number(&text, 10) ?: (word)SYSTEM_CALL(getpid);
}

static void begin_image(void)
{
    word parent = last_pid;
    struct local *local = this_thread();
    if (parent) {
        threads_forget_others();
        contexts_begin_anew();
    }
    clock_find_offset();
    sampler_begin_image();
    last_pid = process->pid = visible_pid();
    process->epoch = process->image = tick_now();
    LOG_NOTE(NOTE_START, process->image, parent, local->fork_tick);
    local->fork_tick = 0;
    if (has_own_malloc)
        LOG_NOTE(NOTE_OWN_MALLOC, tick_now(), 0);
}

bool process_ready(void)
{
    if (!has_stopped && !process->image)
        begin_image();
    return !has_stopped;
}

/* For good, since a free that went unseen would leave its name on the next block at that
 * address. */
void stop_following(void)
{
    if (!shared_log || has_stopped)
        return;
    has_stopped = true;
    if (!process->image)
        return;
    process->epoch = 0;
    LOG_NOTE(NOTE_STOP, tick_now(), 0);
}

static void before_fork(void)
{
    struct local *local = enter_without_state();
    if (local) {
        local->fork_tick = tick_now();
        LOG_NOTE(NOTE_FORK, local->fork_tick, 0);
        set_busy(local, false);
    }
    modules_before_fork();
}

static void after_fork_in_parent(void)
{
    modules_after_fork();
    this_thread()->fork_tick = 0;
}

static void after_fork_in_child(void)
{
    clear_bytes(process, sizeof *process); /* kernels before 4.14 do not wipe it */
    struct local *local = enter_without_state();
    if (local)
        set_busy(local, false);
}

static void follow_forks(void)
{
    /* A bare clone runs no handlers, and its child must not write to the parent's streams. */
    SYSTEM_CALL(madvise, process, sizeof *process, MADV_WIPEONFORK);
    if (hook___register_atfork.next)
        NEXT(__register_atfork)(before_fork, after_fork_in_parent, after_fork_in_child, NULL);
    else
        NEXT(pthread_atfork)(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Only the loader calls this, between constructors, when libc is in no call of its own. */
__attribute__((constructor)) static void start(void)
{
    static bool has_tried;
    if (has_tried || !environment_exists())
        return;
    has_tried = true;
    page_size = NEXT(getauxval)(AT_PAGESZ);
    struct log *log = log_open(environment_value(LOG_VARIABLE));
    if (&__libc_stack_end) /* musl has a use of its own for the sampler's signal */
        sampler_open_queue(environment_value(QUEUE_VARIABLE));
    environment_restore();
    if (!log || !(process = private_memory(sizeof *process)) || !stack_prepare())
        return;
    modules_start();
    allocator_locate();
    threads_start();
    follow_forks();
    sites_know_program(log, (const char *)NEXT(getauxval)(AT_EXECFN));
    shared_log = log;
    threads_adopt_first();
    struct local *local = enter_without_state();
    if (local)
        set_busy(local, false);
}

/* The start-up code of every module calls this hook for gprof, ahead of its constructors. So the
 * shim starts before any library can allocate, and hears of each dlopen without hooking it, which
 * would change the paths that it searches. */
EXPORT void __gmon_start__(void)
{
    start();
    modules_loaded(RETURN_ADDRESS);
}
