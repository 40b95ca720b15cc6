/* Decides which small blocks get a whole stack.
 *
 * A compiler allocates from a new stack all the time, and unwinding those would double a short run.
 * So once a recording has made many contexts, each thread has an allowance of new ones. While that
 * is used up, a small block gets only its two inner frames, its site, unless the site keeps to a
 * few contexts, as one that builds a list or a tree does. A program that runs again and again, as
 * under make, would spend it on the same start-up each time, so its later runs begin without. */
#pragma once

#include "stack.h"

enum { ALLOWANCE = 512, SPARED_BLOCK = 1 << 14, FAMILIAR_CONTEXTS = 4 };

struct site {
    word key;
    uint32_t shortened; /* the context of its inner frames alone */
    uint16_t skips;     /* blocks that get it before the next whole stack */
    uint8_t trust, doubts;
    uint32_t familiar[FAMILIAR_CONTEXTS]; /* its latest whole contexts */
} __attribute__((may_alias));

struct sites {
    word spent;     /* of the allowance, in edges of the tree */
    word used_up;   /* when, in nanoseconds */
    word topped_up;
    uint32_t spared;
    uint32_t relapses; /* times in a row that it was used up at once; each doubles the wait */
    struct table *table;
};

INLINE bool is_sparing(const struct sites *sites)
{
    return sites->spent >= ALLOWANCE;
}

/* For when the allowance is used up. Null if the block is to get its whole stack in any case. */
struct site *site_of(struct sites *sites, struct stack *stack, const struct registers *caller,
                     enum allocation_kind kind);
struct log;

void sites_know_program(struct log *log, const char *path);
void sites_begin(struct sites *sites);
void sites_spend(struct sites *sites, word edges);
void site_note_context(struct site *site, uint32_t context);
void sites_forget(struct sites *sites);
