/* The state of the process and of each thread, and the way into and out of a hook. */
#pragma once

#include "stack_cache.h"
#include "log.h"
#include "sampler.h"
#include "skipping.h"
#include "touched.h"

enum { MOST_RECENT_BLOCKS = 1 << 18, LOCAL_BITS = 9 };

/* What a thread needs to log blocks. It is taken at the thread's first allocation, and outlives
 * it: another thread carries on with the same stream. */
struct thread {
    word epoch;
    struct local *local;
    struct skipping skipping;
    struct stream blocks;
    word high, turn, last_tick, run_start;
    uint32_t untimed, run_length; /* events that may yet join the run, and those that it has */
    uint32_t wait, waited;        /* in runs, before it asks again to be `process->alone` */
    struct thread *next_idle;
    uint32_t *recent; /* by address: the latest allocation's number, modulo 2^32 */
    word recent_mask;
    struct stack_cache stack_cache;
    struct stack stack;
};

/* A thread's own variables, found by its thread pointer. Real thread-local storage would enlarge a
 * table that glibc allocates for each thread, and so move the program's later blocks. */
struct local {
    _Alignas(64) word pointer;
    struct thread *thread;
    bool busy;   /* in a hook: calls made meanwhile are the allocator's own, or ours */
    bool exited; /* its destructors have run, so it borrows a state for each call */
    bool is_learning; /* signals wait until its stack walk ends, and `mask` releases them */
    word mask;
    struct local *next;
    word epoch, tid, fork_tick;
    struct span stack;
    struct region *region; /* the innermost OpenMP region that it is in */
#ifdef SAMPLES_ITSELF
    struct timer timer;
#endif
};

/* All zero in the child of a fork. */
struct process {
    word epoch; /* `image`, or 0 once we have stopped following. Older thread states are stale. */
    word image, pid;
    bool threaded, has_huge_blocks;
    struct thread *alone; /* no other has logged anything since this one put itself here */
    word *ledger;         /* see skipping.h; null until a thread needs it */
    _Alignas(64) struct lock notes_lock, tables_lock, threads_lock;
    word forking, listing; /* threads that are in fork, and that are reading the loader's list */
    struct stream notes;
    struct thread *idle;
    struct thread_start *idle_starts;
    struct table *regions; /* from a context and a body to a row of the log */
    int64_t live; /* threads, less those that we have seen end */
    bool was_oversubscribed;
    word watched_threads;
    word joined; /* threads that did not start through our pthread_create */
    struct huge_block huge_blocks[HUGE_SLOTS];
};

SHARED struct process *process;
SHARED struct local *locals[1 << LOCAL_BITS];
/* The main thread's are in a chain like the rest, but quicker to reach. */
SHARED struct local first_local;
SHARED word first_pointer;

bool process_ready(void);
void stop_following(void);
void rules_forget(word low, word high);

void allocator_locate(void);
bool allocator_holds(word address);

struct local *local_find(void);
struct local *enter_without_state(void);
void threads_adopt_first(void);
void threads_start(void);
void threads_forget_others(void);
struct thread *thread_join(struct local *local);
void thread_release(struct local *local);

INLINE struct local **local_chain(word pointer)
{
    return &locals[pointer * GOLDEN >> (64 - LOCAL_BITS)];
}

/* Until the shim has started, this is a stand-in that is always busy. */
INLINE struct local *this_thread(void)
{
    word pointer = thread_pointer();
    if (LIKELY(pointer == first_pointer))
        return &first_local;
    struct local *first = LOAD(*local_chain(pointer));
    return LIKELY(first && first->pointer == pointer) ? first : local_find();
}

INLINE void end_burst_of_others(struct thread *thread)
{
    struct thread *alone = LOAD(process->alone);
    if (UNLIKELY(alone && alone != thread))
        STORE(process->alone, NULL);
}

/* Takes `tables_lock` during a stack walk. A walk that learns one thing mostly learns several, and
 * holding signals takes two system calls, so they stay held until `end_learning`. */
INLINE void lock_to_learn(void)
{
    struct local *local = this_thread();
    if (!local->is_learning)
        local->mask = hold_signals(), local->is_learning = true;
    lock_with_signals_held(&process->tables_lock);
}

INLINE void end_learning(void)
{
    struct local *local = this_thread();
    if (UNLIKELY(local->is_learning))
        local->is_learning = false, release_signals(local->mask);
}

INLINE void set_busy(struct local *local, bool busy)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    local->busy = busy;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

INLINE void leave(struct thread *thread)
{
    struct local *local = thread->local;
    if (UNLIKELY(local->exited))
        thread_release(local);
    set_busy(local, false);
}

INLINE struct thread *enter_if(bool despite_gap)
{
    struct local *local = this_thread();
    if (UNLIKELY(local->busy))
        return NULL;
    set_busy(local, true);
    struct thread *thread = local->thread;
    if (UNLIKELY(!thread || thread->epoch != process->epoch) && !(thread = thread_join(local))) {
        set_busy(local, false);
        return NULL;
    }
    if (LIKELY(despite_gap || !__atomic_load_n(&shared_log->gap, __ATOMIC_RELAXED)))
        return thread;
    leave(thread);
    return NULL;
}

/* The calling thread's state, or null if this call is not to be logged. */
INLINE struct thread *enter(void)
{
    return enter_if(false);
}
