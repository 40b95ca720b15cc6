/* Gives each thread its variables and a state, and logs where its stack lies. */
#include "hooks.h"
#include "process.h"

#include <pthread.h>

enum { KEYS_WITHOUT_MALLOC = 32, FEWEST_RECENT_BLOCKS = 1 << 10 };

/* What a new thread needs from its creator. */
struct thread_start {
    void *(*function)(void *), *argument;
    struct span stack;
    struct thread_start *next_idle;
};

LIBC_FUNCTION(pthread_key_create);
LIBC_FUNCTION(pthread_setspecific);
LIBC_FUNCTION(pthread_self);
LIBC_FUNCTION(pthread_attr_init);
LIBC_FUNCTION(pthread_attr_getstack);
LIBC_FUNCTION(pthread_attr_getstacksize);

struct local *locals[1 << LOCAL_BITS], first_local;
word first_pointer;
static pthread_key_t exit_key = -1; /* its destructor tells us of a thread's end */

void threads_adopt_first(void)
{
    first_local = (struct local){.pointer = thread_pointer(), .stack = main_stack};
    struct local **chain = local_chain(first_local.pointer);
    while (!SWAP_IF(*chain, first_local.next, &first_local))
        ;
    first_pointer = first_local.pointer;
}

/* Takes no lock, since a signal handler could ask for it again. */
struct local *local_find(void)
{
    static struct local unfollowed = {.busy = true};
    word pointer = thread_pointer();
    struct local **chain = local_chain(pointer), *fresh = NULL;
    for (struct local *first = LOAD(*chain);;) {
        for (struct local *each = first; each; each = each->next)
            if (each->pointer == pointer)
                return each;
        if (!shared_log || !(fresh = fresh ?: lasting_memory(sizeof *fresh))) {
            stop_following();
            return &unfollowed;
        }
        *fresh = (struct local){.pointer = pointer, .next = first, .stack = main_stack};
        if (SWAP_IF(*chain, first, fresh))
            return fresh;
    }
}

/* libc gives an ended thread's stack, and so its pointer, to a new one. */
static void renew(struct local *local, struct span stack)
{
    *local = (struct local){.pointer = local->pointer, .next = local->next, .stack = stack,
                            .busy = local == this_thread()};
}

/* After a fork. The others may have been in a hook. */
void threads_forget_others(void)
{
    for (size_t index = 0; index < LENGTH(locals); index++)
        for (struct local *each = locals[index]; each; each = each->next)
            if (each->epoch && each != this_thread())
                renew(each, main_stack);
}

/* The thread's first hook in this image. */
static void arrive(struct local *local)
{
    local->epoch = process->epoch;
    local->tid = SYSTEM_CALL(gettid);
    if (exit_key < KEYS_WITHOUT_MALLOC)
        NEXT(pthread_setspecific)(exit_key, local);
    sampler_begin_thread(local);
}

static bool is_followed(struct local *local)
{
    if (!process_ready())
        return false;
    if (local->exited && local->epoch == process->epoch && local->tid != (word)SYSTEM_CALL(gettid))
        renew(local, main_stack);
    if (local->epoch != process->epoch) {
        if (COUNT(process->joined) > 1)
            process->threaded = true;
        arrive(local);
    }
    return true;
}

/* As `enter`, for a hook that logs only notes. It leaves by `set_busy`. */
struct local *enter_without_state(void)
{
    struct local *local = this_thread();
    if (local->busy)
        return NULL;
    set_busy(local, true);
    if (is_followed(local))
        return local;
    set_busy(local, false);
    return NULL;
}

static struct thread *take_state(void)
{
    lock(&process->threads_lock);
    struct thread *thread = process->idle;
    if (thread)
        process->idle = thread->next_idle;
    unlock(&process->threads_lock);
    if (thread || !(thread = private_memory(sizeof *thread)))
        return thread;
    thread->recent = private_memory(FEWEST_RECENT_BLOCKS * sizeof *thread->recent);
    thread->recent_mask = FEWEST_RECENT_BLOCKS - 1;
    return thread->recent && stack_cache_create(&thread->stack_cache) ? thread : NULL;
}

struct thread *thread_join(struct local *local)
{
    if (!is_followed(local))
        return NULL;
    struct thread *thread = local->thread;
    if (!thread) {
        if (!(thread = take_state())) {
            stop_following();
            return NULL;
        }
        thread->local = local;
        stack_reset(&thread->stack, local->stack);
    }
    if (thread->epoch != process->image) {
        thread->epoch = process->image;
        /* Numbers go on across a fork, so that those in `recent` stay in the past. */
        thread->blocks =
            (struct stream){.writer = (word)thread, .allocations = thread->blocks.allocations};
        thread->untimed = 0;
        skipping_begin(thread);
    }
    return local->thread = thread;
}

void thread_release(struct local *local)
{
    struct thread *thread = local->thread;
    if (!thread)
        return;
    local->thread = NULL;
    lock(&process->threads_lock);
    thread->next_idle = process->idle;
    process->idle = thread;
    unlock(&process->threads_lock);
}

static void at_thread_exit(void *unused)
{
    (void)unused;
    sampler_end_thread();
    struct local *local = enter_without_state();
    if (!local)
        return;
    local->exited = true;
    thread_release(local);
    UNCOUNT(process->live);
    LOG_NOTE(NOTE_THREAD_END, tick_now(), local->tid);
    set_busy(local, false);
}

/* Before glibc 2.34, keys come with libpthread, which a program may load late or never. */
void threads_start(void)
{
    if (exit_key == (pthread_key_t)-1 && hook_pthread_key_create.next)
        NEXT(pthread_key_create)(&exit_key, at_thread_exit);
}

static void return_start(struct thread_start *start)
{
    lock(&process->threads_lock);
    start->next_idle = process->idle_starts;
    process->idle_starts = start;
    unlock(&process->threads_lock);
}

static struct thread_start *take_start(void)
{
    lock(&process->threads_lock);
    threads_start();
    struct thread_start *start = process->idle_starts;
    if (start)
        process->idle_starts = start->next_idle;
    unlock(&process->threads_lock);
    return start ?: lasting_memory(sizeof *start);
}

/* pthread_getattr_np would call malloc, and so give the thread an arena that it may never need.
 * The creator leaves the stack's ends, or its size alone when libc is to place it: libc then puts
 * the thread's descriptor in the top page. */
static __attribute__((noinline)) void begin_thread(struct thread_start *start)
{
    struct span stack = start->stack;
    if (!stack.low) {
        word top = ((word)NEXT(pthread_self)() | (page_size - 1)) + 1;
        stack = (struct span){top - stack.high, top};
    }
    struct local *local = this_thread();
    if (!local->pointer || !process_ready())
        return;
    set_busy(local, true);
    thread_release(local); /* a sanitizer's own start function has allocated */
    if (local->tid != (word)SYSTEM_CALL(gettid))
        renew(local, stack);
    local->stack = stack;
    arrive(local);
    LOG_NOTE(NOTE_THREAD, tick_now(), local->tid, stack.low, stack.high, (word)start->function);
    return_start(start);
    set_busy(local, false);
}

static void *run_thread(void *given)
{
    struct thread_start *start = given;
    void *(*function)(void *) = start->function, *argument = start->argument;
    begin_thread(start);
    return function(argument); /* a tail call: we leave no frame in its stacks */
}

static struct span expected_stack(const pthread_attr_t *attributes)
{
    pthread_attr_t defaults;
    void *low = NULL;
    size_t size = 0;
    NEXT(pthread_attr_init)(&defaults);
    attributes = attributes ?: &defaults;
    NEXT(pthread_attr_getstack)(attributes, &low, &size);
    word start = (word)low + size ? (word)low : 0;
    NEXT(pthread_attr_getstacksize)(attributes, &size);
    return (struct span){start, start + size};
}

/* Once, so that the recorder can change to small stack copies while it still gets a CPU. */
static void await_recorder(void)
{
    enum { MOST_NAPS = 500 };
    process->was_oversubscribed = true;
    STORE(shared_log->creator_waits, 1);
    for (int naps = 0; LOAD(shared_log->creator_waits) && naps < MOST_NAPS; naps++)
        nap(SECOND / 1000);
}

static __attribute__((noinline)) struct thread_start *
prepare_thread(const pthread_attr_t *attributes)
{
    struct local *local = enter_without_state();
    if (!local)
        return NULL;
    process->threaded = true;
    if (COUNT(process->live) > (int64_t)shared_log->thread_threshold &&
        !process->was_oversubscribed)
        await_recorder();
    struct thread_start *start = take_start();
    if (start)
        start->stack = expected_stack(attributes);
    set_busy(local, false);
    return start;
}

HOOK(pthread_create, 0);

EXPORT int pthread_create(pthread_t *id, const pthread_attr_t *attributes,
                          void *(*function)(void *), void *argument)
{
    __typeof__(pthread_create) *create = NEXT(pthread_create);
    if (!create) /* the program has probed for libpthread, and found us */
        return ENOSYS;
    struct thread_start *start = prepare_thread(attributes);
    if (!start)
        return create(id, attributes, function, argument);
    start->function = function;
    start->argument = argument;
    int error = create(id, attributes, run_thread, start);
    if (error)
        return_start(start);
    return error;
}
