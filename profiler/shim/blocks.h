/* Logging the allocation and the free of a heap block.
 *
 * Reading the clock costs more than all the rest. So in a burst of small blocks, from the only
 * thread that is using the heap, one reading serves a run of events. Their order is still exact. */
#pragma once

#include "process.h"
#include "python.h"

enum { TIMED_FREE = 4096, TIMED_SLOTS = 1 << 16 };

/* A free has no size, so this marks where blocks of TIMED_FREE bytes or more have ever begun. */
SHARED word timed_frees[TIMED_SLOTS / 64];

INLINE word timed_slot(word address)
{
    return (address >> 4 ^ address >> 20) % TIMED_SLOTS;
}

INLINE bool needs_timed_free(word address)
{
    return timed_frees[timed_slot(address) / 64] >> timed_slot(address) % 64 & 1;
}

void follow_allocation(struct thread *thread, word address, size_t size, enum allocation_kind kind,
                       word pc, word sp, word fp);
void log_timed(struct thread *thread, word address, word event, size_t size, word tick);
void follow_free(struct thread *thread, word address);
void log_balance(struct thread *thread, word tick);

/* Another thread may have only just allocated or freed the block. */
INLINE word block_tick(struct thread *thread)
{
    thread->turn = LOAD(shared_log->turn);
    if (process->threaded)
        tick_fence();
    word tick = tick_now();
    end_burst_of_others(thread);
    return tick;
}

INLINE bool joins_run(struct thread *thread, word address)
{
    return thread->untimed && address >> 32 == thread->high && LOAD(process->alone) == thread &&
           LOAD(shared_log->turn) == thread->turn;
}

INLINE void log_untimed(struct thread *thread, word address, word event)
{
    thread->untimed--;
    *thread->blocks.next = event | (uint32_t)address;
    stream_publish(&thread->blocks, 1);
}

/* Neighbouring blocks have neighbouring entries, so this costs the program little cache. */
INLINE uint32_t *recent_allocation(struct thread *thread, word address)
{
    return &thread->recent[address >> 5 & thread->recent_mask];
}

/* Takes a block that is about to be freed off the ledger. */
INLINE bool was_skipped(struct thread *thread, word address)
{
    struct skipping *skipping = &thread->skipping;
    word *ledger = LOAD(process->ledger);
    if (!ledger)
        return false;
    word *place = ledger_place(ledger, address), entry = LOAD(*place);
    if (UNLIKELY(!is_entry_of(entry, address)))
        return false;
    STORE(*place, 0);
    /* A site whose blocks go to another thread seems to grow, and so is followed. */
    word site = site_in(entry) - skipping->first_site;
    if (LIKELY(site < SITES))
        skipping->sites[site].room++;
    if (UNLIKELY(!skipped_bytes(entry)))
        return false;
    /* An untimed block at this address would seem to have held it while this one did. */
    thread->untimed = 0;
    end_burst_of_others(thread);
    if (UNLIKELY((skipping->balance -= skipped_bytes(entry)) < -LARGEST_BALANCE))
        log_balance(thread, 0);
    return true;
}

/* False if the block's place is taken. */
INLINE bool enter_block(struct busy_site *site, word address, word skipped)
{
    word *place = ledger_place(process->ledger, address), vacant = 0;
    word entry = ledger_entry(address, site->number, skipped);
    if (UNLIKELY(LOAD(*place) || !is_entry_of(entry, address)))
        return false;
    if (!process->threaded)
        *place = entry;
    else if (!SWAP_IF(*place, vacant, entry))
        return false;
    site->room--;
    return true;
}

INLINE bool skips(struct thread *thread, word address, size_t size, word key)
{
    struct skipping *skipping = &thread->skipping;
    if (--skipping->left_to_skip < 0)
        return false;
    struct busy_site *site = find_site(skipping, key);
    if (UNLIKELY(!site || site->room <= 0 || !enter_block(site, address, size)))
        return false;
    thread->untimed = 0; /* so that the balance is logged ahead of the next event */
    int32_t balance = skipping->balance += size;
    skipping->rise = balance > skipping->rise ? balance : skipping->rise;
    if (UNLIKELY(balance > LARGEST_BALANCE))
        log_balance(thread, 0);
    return true;
}

INLINE void log_allocation(struct thread *thread, void *block, size_t size,
                           enum allocation_kind kind, const struct registers *caller)
{
    word address = (word)block & UNTAGGED;
    if (!is_skippable(size) || !skips(thread, address, size, site_key(caller, size)))
        follow_allocation(thread, address, size, kind, caller->pc, caller->sp, caller->fp);
}

INLINE word free_event(struct thread *thread, word address)
{
    uint32_t *allocation = recent_allocation(thread, address);
    word hint = *allocation % (1u << HINT_BITS);
    *allocation = 0;
    return EVENT_FREE | hint << 32;
}

/* For a block that has been freed since `tick`. */
INLINE void log_free_at(struct thread *thread, void *block, word tick)
{
    word address = (word)block & UNTAGGED;
    if (process->has_huge_blocks)
        touched_end(address, false);
    log_timed(thread, address, free_event(thread, address), 0, tick);
}

INLINE void log_free(struct thread *thread, void *block)
{
    if (!was_skipped(thread, (word)block & UNTAGGED))
        follow_free(thread, (word)block & UNTAGGED);
}
