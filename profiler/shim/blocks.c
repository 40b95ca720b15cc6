/* The rows of a thread's two streams. */
#include "blocks.h"

static const word LARGEST_SIZE = (1ul << (64 - CONTEXT_BITS)) - 1;

/* Neighbouring blocks have neighbouring entries, so this costs the program little cache. */
INLINE uint32_t *recent_birth(struct thread *thread, void *block)
{
    return &thread->recent[((word)block >> 5) % RECENT_BLOCKS];
}

INLINE bool append(struct thread *thread, enum stream_kind kind, void *block, word tick, word last)
{
    struct stream *stream = kind == STREAM_BIRTHS ? &thread->births : &thread->deaths;
    word *row = stream_reserve(stream, kind, 1);
    if (UNLIKELY(!row))
        return false;
    /* The recorder orders events by tick, and a coarse clock repeats itself. */
    thread->last_tick = tick > thread->last_tick ? tick : thread->last_tick + 1;
    row[0] = (word)block & UNTAGGED;
    row[COLUMN_WORDS] = thread->last_tick;
    row[2 * COLUMN_WORDS] = last;
    stream_publish(stream, 1);
    /* Each column in turn. */
    __builtin_prefetch(row + 24 + (word)row / sizeof(word) % 3 * COLUMN_WORDS, 1);
    return true;
}

void log_birth(struct thread *thread, void *block, size_t size, enum allocation_kind kind,
               const struct registers *caller)
{
    word tick = block_tick();
    uint32_t context = context_of(&thread->familiars, &thread->stack, caller, kind, size);
    word label = (size < LARGEST_SIZE ? size : LARGEST_SIZE) << CONTEXT_BITS | context;
    if (append(thread, STREAM_BIRTHS, block, tick, label))
        *recent_birth(thread, block) = thread->births.records;
}

void log_death(struct thread *thread, void *block, word tick)
{
    uint32_t *birth = recent_birth(thread, block);
    word births = thread->births.records;
    append(thread, STREAM_DEATHS, block, tick, *birth ? births - (uint32_t)(births - *birth) : 0);
    *birth = 0;
}
