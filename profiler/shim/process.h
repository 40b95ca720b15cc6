/* The state of the process and of each thread, and the way into and out of a hook. */
#pragma once

#include "familiar.h"
#include "log.h"
#include "sampler.h"

enum { RECENT_BLOCKS = 1 << 16 };

/* Outlives its thread: the next one to start carries on with the same streams. */
struct thread {
    word image; /* differs from the process's after a fork */
    struct stream births, deaths;
    word last_tick;
    struct thread *next_idle;
    void *(*start)(void *);
    void *argument;
    struct stack stack;
    struct familiars familiars;
    uint32_t recent[RECENT_BLOCKS]; /* by address: the latest birth's number, modulo 2^32 */
};

/* All zero in the child of a fork. */
struct process {
    word image, pid;
    bool threaded;
    _Alignas(64) bool notes_lock, tables_lock, threads_lock;
    struct stream notes;
    struct thread *idle;
    struct table *regions; /* from a context and a body to a row of the log */
    int64_t live; /* threads, less those that we have seen end */
    bool has_thronged;
    word joined; /* threads that did not start through our pthread_create */
};

struct local {
    struct thread *thread;
    bool busy;   /* in a hook: calls made meanwhile are the allocator's own, or ours */
    bool exited; /* its destructors have run, so it borrows a state for each call */
};

SHARED struct process *process;
SHARED __thread struct local local __attribute__((tls_model("initial-exec")));

bool process_ready(void);
void lock(bool *held);
void allocator_find(void);
bool allocator_holds(word address);
void operators_find(void);
void threads_prepare(void);
struct thread *thread_join(void);
void thread_release(void);

INLINE void unlock(bool *held)
{
    STORE(*held, false);
}

INLINE void set_busy(bool busy)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    local.busy = busy;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

INLINE void leave(void)
{
    if (UNLIKELY(local.exited) && local.thread)
        thread_release();
    set_busy(false);
}

INLINE struct thread *enter_if(bool despite_gap)
{
    if (UNLIKELY(local.busy))
        return NULL;
    set_busy(true);
    struct thread *thread = local.thread;
    if (UNLIKELY(!thread || thread->image != process->image))
        thread = thread_join();
    if (LIKELY(thread && (despite_gap || !__atomic_load_n(&shared_log->gap, __ATOMIC_RELAXED))))
        return thread;
    leave();
    return NULL;
}

/* The calling thread's state, or null if this call is not to be logged. */
INLINE struct thread *enter(void)
{
    return enter_if(false);
}
