/* Gives each thread a state, and logs where its stack lies. */
#include "process.h"

#include <dlfcn.h>
#include <pthread.h>

static pthread_key_t exit_key;
static bool has_exit_key;

static void begin_streams(struct thread *thread)
{
    thread->image = process->image;
    /* Numbers go on across a fork, so that those in `recent` stay in the past. */
    thread->births = (struct stream){.writer = (word)thread, .records = thread->births.records};
    thread->deaths = (struct stream){.writer = (word)thread};
}

static struct thread *take_state(void)
{
    lock(&process->threads_lock);
    struct thread *thread = process->idle;
    if (thread)
        process->idle = thread->next_idle;
    unlock(&process->threads_lock);
    if (!thread && (thread = private_memory(sizeof *thread))) {
        madvise(thread, sizeof *thread, MADV_NOHUGEPAGE); /* most of it is never touched */
        begin_streams(thread);
    }
    if (thread)
        stack_reset(&thread->stack);
    return thread;
}

static void return_state(struct thread *thread)
{
    lock(&process->threads_lock);
    thread->next_idle = process->idle;
    process->idle = thread;
    unlock(&process->threads_lock);
}

static void adopt(struct thread *thread)
{
    local.thread = thread;
    if (has_exit_key && !local.exited)
        pthread_setspecific(exit_key, thread);
}

struct thread *thread_join(void)
{
    if (!process_ready())
        return NULL;
    KEEP_ERRNO;
    struct thread *thread = local.thread;
    if (thread) { /* it has come through a fork */
        begin_streams(thread);
    } else if ((thread = take_state())) {
        if (COUNT(process->joined) > 1)
            process->threaded = true;
        adopt(thread);
    }
    if (thread)
        sampler_begin_thread(&thread->stack);
    return thread;
}

void thread_release(void)
{
    return_state(local.thread);
    local.thread = NULL;
}

static void at_thread_exit(void *unused)
{
    (void)unused;
    local.exited = true;
    sampler_end_thread();
    if (!enter())
        return;
    __atomic_sub_fetch(&process->live, 1, __ATOMIC_RELAXED);
    LOG_NOTE(NOTE_THREAD_END, tick_now(), syscall(SYS_gettid));
    leave();
}

void threads_prepare(void)
{
    has_exit_key = pthread_key_create(&exit_key, at_thread_exit) == 0;
}

/* pthread_getattr_np would call malloc, and so give the thread an arena that it may never need.
 * The creator leaves the stack's ends, or its size alone when libc is to place it: libc then puts
 * the thread's descriptor in the top page. */
static __attribute__((noinline)) void begin_thread(struct thread *thread)
{
    KEEP_ERRNO;
    struct stack *stack = &thread->stack;
    if (!stack->low) {
        word size = stack->high;
        stack->high = ((word)pthread_self() | (getpagesize() - 1)) + 1;
        stack->low = stack->high - size;
    }
    set_busy(true);
    if (local.thread) /* a sanitizer's own start function has allocated */
        thread_release();
    adopt(thread);
    sampler_begin_thread(stack);
    LOG_NOTE(NOTE_THREAD, tick_now(), syscall(SYS_gettid), stack->low, stack->high,
             (word)thread->start);
    set_busy(false);
}

static void *run_thread(void *state)
{
    struct thread *thread = state;
    begin_thread(thread);
    return thread->start(thread->argument); /* a tail call: we leave no frame in its stacks */
}

static void expect_stack(struct stack *stack, const pthread_attr_t *attributes)
{
    pthread_attr_t defaults;
    void *low;
    size_t size;
    pthread_attr_init(&defaults);
    attributes = attributes ? attributes : &defaults;
    pthread_attr_getstack(attributes, &low, &size);
    stack->low = (word)low + size ? (word)low : 0;
    pthread_attr_getstacksize(attributes, &size);
    stack->high = stack->low + size;
    pthread_attr_destroy(&defaults);
}

/* Once, so that the recorder can change to lean samples while it still gets a CPU. */
static void await_recorder(void)
{
    enum { NAP = 1000000, MOST_NAPS = 500 };
    process->has_thronged = true;
    STORE(shared_log->throng_waits, 1);
    for (int naps = 0; LOAD(shared_log->throng_waits) && naps < MOST_NAPS; naps++)
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = NAP}, NULL);
}

static __attribute__((noinline)) struct thread *prepare_thread(const pthread_attr_t *attributes)
{
    if (!enter_if(HAS_SAMPLER))
        return NULL;
    KEEP_ERRNO;
    process->threaded = true;
    if (COUNT(process->live) > (int64_t)shared_log->throng && !process->has_thronged)
        await_recorder();
    struct thread *thread = take_state();
    if (thread)
        expect_stack(&thread->stack, attributes);
    leave();
    return thread;
}

EXPORT int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*start)(void *),
                          void *argument)
{
    static __typeof__(pthread_create) *create;
    if (!create)
        create = dlsym(RTLD_NEXT, "pthread_create");
    struct thread *thread = prepare_thread(attributes);
    if (!thread)
        return create(id, attributes, start, argument);
    thread->start = start;
    thread->argument = argument;
    int error = create(id, attributes, run_thread, thread);
    if (error) {
        set_busy(true);
        return_state(thread);
        set_busy(false);
    }
    return error;
}
