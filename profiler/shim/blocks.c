/* Events that read the clock, and the start of a run of those that do not. */
#include "blocks.h"

enum {
    MOST_WORDS = 5,            /* that one timed event takes */
    QUICK_RUN = RUN * 1024,    /* ticks; a slower run loses little by reading the clock */
    SPARING_RUN = 16 * QUICK_RUN, /* for a thread like a compiler's: see sites.h */
    LONGEST_WAIT = 1 << 16,    /* in runs */
};

static const word LARGEST_SIZE = (1ul << (64 - CONTEXT_BITS)) - 1;

word timed_frees[TIMED_SLOTS / 64];

/* A thread that fills chunks is worth a larger table. An entry is only a hint, so those that are
 * left in the wrong place do no harm. */
static void grow_recent(struct thread *thread)
{
    size_t size = (thread->recent_mask + 1) * sizeof *thread->recent;
    uint32_t *grown = grow_memory(thread->recent, size, 4 * size);
    if (grown)
        thread->recent = grown, thread->recent_mask = thread->recent_mask << 2 | 3;
}

static __attribute__((noinline)) bool advance(struct thread *thread)
{
    if (thread->blocks.allocations > 4 * thread->recent_mask &&
        thread->recent_mask < MOST_RECENT_BLOCKS - 1)
        grow_recent(thread);
    return stream_advance(&thread->blocks, STREAM_BLOCKS);
}

/* Whether the thread has had the heap to itself since its last run. Asking for that costs every
 * other thread a cache miss, so a thread that keeps losing it asks ever less often. */
static bool is_alone(struct thread *thread)
{
    if (LOAD(process->alone) == thread) {
        thread->wait -= thread->wait > 0;
        return true;
    }
    if (thread->waited++ >= thread->wait) {
        thread->waited = 0;
        thread->wait = thread->wait < LONGEST_WAIT ? 2 * thread->wait + 1 : LONGEST_WAIT;
        __atomic_store_n(&process->alone, thread, __ATOMIC_SEQ_CST);
    }
    return false;
}

/* How many of the next events may go without a reading of the clock. `left` is how many the last
 * run still had room for: an event that must be timed neither ends a burst nor prolongs it. */
static uint32_t untimed_after(struct thread *thread, word tick, uint32_t left)
{
    if (!left && ++thread->run_length < RUN)
        return 0;
    word longest = is_sparing(&thread->stack_cache.sites) ? SPARING_RUN : QUICK_RUN;
    bool is_burst = tick - thread->run_start < longest && is_alone(thread);
    if (is_burst && left)
        return left - 1;
    thread->run_start = tick;
    thread->run_length = is_burst ? RUN - 1 : 0;
    return thread->run_length;
}

/* Makes room for a timed event and its run, and returns where its words go; or null. */
INLINE word *begin_event(struct thread *thread, word high, word *tick)
{
    struct stream *stream = &thread->blocks;
    thread->untimed = 0;
    if (UNLIKELY(stream->end - stream->next < MOST_WORDS + RUN) && !advance(thread))
        return NULL;
    /* The recorder orders events by tick, and a coarse clock repeats itself. */
    *tick = *tick > thread->last_tick ? *tick : thread->last_tick + 1;
    word *next = stream->next;
    bool is_first = next == stream->start;
    if (is_first)
        *next++ = CONTROL_TICK | *tick;
    if (is_first || high != thread->high)
        *next++ = CONTROL_HIGH | (thread->high = high);
    return next;
}

/* A tick of 0 is now. */
void log_balance(struct thread *thread, word tick)
{
    tick = tick ?: block_tick(thread);
    word rise = thread->skipping.rise, fall = rise - thread->skipping.balance;
    thread->skipping.rise = thread->skipping.balance = 0;
    word *next = begin_event(thread, thread->high, &tick);
    if (!next)
        return;
    *next++ = CONTROL_TICK | tick;
    *next++ = CONTROL_BALANCE | rise << BALANCE_BITS | fall;
    stream_publish(&thread->blocks, next - thread->blocks.next);
    thread->last_tick = tick + 1;
}

__attribute__((destructor)) static void settle_at_exit(void)
{
    struct thread *thread = shared_log && process->ledger ? enter() : NULL;
    if (!thread)
        return;
    if (thread->skipping.rise | thread->skipping.balance)
        log_balance(thread, 0);
    leave(thread);
}

void log_timed(struct thread *thread, word address, word event, size_t size, word tick)
{
    struct stream *stream = &thread->blocks;
    uint32_t left = thread->untimed;
    if (size >= TIMED_FREE && !needs_timed_free(address))
        __atomic_or_fetch(&timed_frees[timed_slot(address) / 64], 1ul << timed_slot(address) % 64,
                          __ATOMIC_RELAXED);
    if (UNLIKELY(size >= HUGE_BLOCK && size < LARGEST_SIZE))
        touched_watch(address, size << CONTEXT_BITS | (event >> 32) % NODES, tick);
    /* Whichever of two falls comes first, the peak is the same. */
    if (thread->skipping.rise || (thread->skipping.balance && !(event & EVENT_FREE)))
        log_balance(thread, tick);
    word *next = begin_event(thread, address >> 32, &tick);
    if (!next)
        return;
    if (size >= SMALL_BLOCK)
        *next++ = CONTROL_SIZE | (size < LARGEST_SIZE ? size : LARGEST_SIZE);
    *next++ = CONTROL_TICK | tick;
    *next++ = event | (uint32_t)address;
    stream_publish(stream, next - stream->next);
    thread->untimed = untimed_after(thread, tick, left);
    thread->last_tick = tick + thread->untimed;
    /* The recorder's core was the last to hold these lines. Within a run, only the last is new. */
    for (word ahead = left ? thread->untimed : 0; ahead <= thread->untimed; ahead += 8)
        __builtin_prefetch(next + 2 * RUN + ahead, 1);
}

void follow_allocation(struct thread *thread, word address, size_t size, enum allocation_kind kind,
                       word pc, word sp, word fp)
{
    const struct registers caller = {pc, sp, fp};
    word context = UNLIKELY(size >= SMALLEST_PYTHON_BLOCK) && has_python
                       ? python_context(thread, address, size, kind, &caller)
                       : context_of(&thread->stack_cache, &thread->stack, &caller, kind, size);
    word *ledger = LOAD(process->ledger);
    if (ledger && UNLIKELY(LOAD(*ledger_place(ledger, address))))
        was_skipped(thread, address); /* its entry would be of a block whose free we missed */
    if (is_skippable(size)) {
        if (thread->skipping.is_watching)
            context = skipping_watch(&thread->skipping, address, site_key(&caller, size), context);
        if (UNLIKELY(thread->skipping.left_to_skip <= thread->skipping.end_of_turn))
            skipping_next_turn(thread);
    }
    word event = (size % SMALL_BLOCK << CONTEXT_BITS | context) << 32;
    if (LIKELY(size < SMALL_BLOCK && joins_run(thread, address) && !thread->skipping.balance))
        log_untimed(thread, address, event);
    else
        log_timed(thread, address, event, size, block_tick(thread));
    *recent_allocation(thread, address) = ++thread->blocks.allocations;
}

void follow_free(struct thread *thread, word address)
{
    if (UNLIKELY(has_python))
        python_block_ends(address, true);
    if (LIKELY(joins_run(thread, address) && !needs_timed_free(address)))
        return log_untimed(thread, address, free_event(thread, address));
    if (process->has_huge_blocks && needs_timed_free(address))
        touched_end(address, true);
    log_timed(thread, address, free_event(thread, address), 0, block_tick(thread));
}
