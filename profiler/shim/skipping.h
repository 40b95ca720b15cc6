/* Following only a share of the small blocks, where a thread allocates faster than its budget
 * allows.
 *
 * A site's blocks are skipped only while they replace ones that were seen to die young. So a
 * structure that grows, or that comes from a new context, is followed whole. The blocks that are
 * followed stand for the skipped ones in the counts. The heap's size needs no estimate: a ledger
 * has each skipped block's size, and the log gets their balance. */
#pragma once

#include "stack.h"

enum { FOLLOWED_BLOCK = 512 }; /* bytes; from here on a block is always followed */
enum { WEIGHT = 32 };          /* one in so many is followed, and stands for them all */
enum { BALANCE_BITS = 16, BALANCE_MARGIN = 8 << 10 }; /* the log's error, for each thread */
enum { LARGEST_BALANCE = BALANCE_MARGIN / 2 - FOLLOWED_BLOCK };
enum { LEDGER_BITS = 21, GRANULE_BITS = 5, ADDRESS_BITS = 48 };
enum { SITE_BITS = 12, SITES = 1 << SITE_BITS, SITES_TRIED = 4 }; /* of a thread */

/* The blocks of one size, from one call at one depth of the stack. */
struct busy_site {
    _Alignas(64) word key;
    uint32_t number;   /* among the sites of all threads */
    uint32_t doubts;
    int32_t allowance; /* blocks may be skipped while fewer than this many are live */
    int32_t room;      /* that, less the live ones */
    int32_t highest, reviewed_highest, ceiling; /* of those: by now, and by the last two reviews */
    int32_t due;       /* blocks until the next review */
    int64_t born;      /* since the last cause for doubt */
    word reviewed;     /* when, in nanoseconds */
    word contexts;     /* a Bloom filter */
};

/* A thread's small blocks come in turns. Each turn skips some, and then follows some. */
struct skipping {
    int32_t left_to_skip, end_of_turn; /* the first counts on down to the second */
    int32_t balance, rise; /* of skipped bytes since the log last heard: now, and at most */
    struct busy_site *sites;
    word first_site;
    bool is_watching, is_over_budget;
    int64_t budget;      /* blocks that may yet be followed */
    word timed, charged; /* the time, and the count of followed blocks, that it is as of */
    word waited, halvings; /* the log's waits by then, and how often they have cut the rate */
    word untimed_blocks, chance;
};

struct thread;

void skipping_begin(struct thread *thread);
void skipping_next_turn(struct thread *thread);
/* Takes note of a block that is followed, and returns the context to log for it. */
uint32_t skipping_watch(struct skipping *skipping, word address, word key, uint32_t context);

INLINE bool is_skippable(size_t size)
{
    return size - 1 < FOLLOWED_BLOCK - 1;
}

INLINE word site_key(const struct registers *caller, size_t size)
{
    return (caller->pc + (caller->sp << 24) + (size << 16)) * GOLDEN;
}

INLINE struct busy_site *site_at(struct skipping *skipping, word key, int attempt)
{
    return &skipping->sites[key >> (64 - SITE_BITS) ^ attempt];
}

INLINE struct busy_site *find_site(struct skipping *skipping, word key)
{
    for (int attempt = 0; attempt < SITES_TRIED; attempt++)
        if (LIKELY(site_at(skipping, key, attempt)->key == key))
            return site_at(skipping, key, attempt);
    return NULL;
}

/* The ledger has a word for each live block of the watched sites. Neighbours stay neighbours, and
 * arenas, which are aligned alike, get different offsets. */
INLINE word *ledger_place(word *ledger, word address)
{
    word offset = (address >> (LEDGER_BITS + GRANULE_BITS)) * (GOLDEN >> (64 - LEDGER_BITS) | 1);
    return &ledger[((address >> GRANULE_BITS) + offset) % (1 << LEDGER_BITS)];
}

/* The bits of an address that its place implies give way to the site's number. */
static const word LEDGER_SITE = ((1ul << LEDGER_BITS) - 1) << GRANULE_BITS;

INLINE word ledger_entry(word address, word site, word skipped_bytes)
{
    return skipped_bytes << ADDRESS_BITS | (address & ~LEDGER_SITE) | site << GRANULE_BITS;
}

INLINE bool is_entry_of(word entry, word address)
{
    return entry && !((entry % (1ul << ADDRESS_BITS) ^ address) & ~LEDGER_SITE);
}

INLINE word site_in(word entry)
{
    return (entry & LEDGER_SITE) >> GRANULE_BITS;
}

/* 0 for a block that is followed. */
INLINE int32_t skipped_bytes(word entry)
{
    return entry >> ADDRESS_BITS;
}
