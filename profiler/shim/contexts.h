/* The tree of calling contexts, with recursion folded. */
#pragma once

#include "stack.h"

enum { EDGE_WORDS = 2 };

SHARED struct table *edges; /* from a context and a call site to the context below */

/* As contexts run short, the later claims here go on being served. */
enum claim { CLAIM_SMALL_BLOCK, CLAIM_SHORTENED, CLAIM_LARGE_BLOCK };

void contexts_begin_anew(void);
uint32_t context_learn(uint32_t parent, const struct frame *frame, unsigned kind, enum claim claim);

INLINE word edge_key(uint32_t parent, uint32_t site, unsigned kind)
{
    return (word)parent << 32 | kind << 24 | site;
}

/* `kind` is 0 but in the innermost frame. Returns 0 where a new context is over the budget. */
INLINE uint32_t context_below(uint32_t parent, const struct frame *frame, unsigned kind,
                              enum claim claim)
{
    const word *edge = table_find(LOAD(edges), EDGE_WORDS, edge_key(parent, frame->site, kind));
    return LIKELY(edge) ? edge[1] : context_learn(parent, frame, kind, claim);
}
