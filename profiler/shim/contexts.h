/* The tree of calling contexts, with recursion folded. */
#pragma once

#include "stack.h"

enum { EDGE_WORDS = 2 };

SHARED struct table *edges; /* from a context and a call site to the context below */

/* Who asks for a new node, in rising priority: as nodes run short, the earlier ones get none. */
enum claim { CLAIM_SMALL_BLOCK, CLAIM_SHORTENED, CLAIM_LARGE_BLOCK };

void contexts_begin_anew(void);
/* A new context of two frames, outside `edges`, so it needs no lock and no unwind rule. */
uint32_t context_of_site(word pc, word second_pc, unsigned kind);
uint32_t context_learn(uint32_t parent, const struct frame *frame, unsigned kind, enum claim claim);
/* A twin of the context, each of whose blocks counts for many. */
uint32_t context_weighted(uint32_t context);

INLINE word edge_key(uint32_t parent, uint32_t site, unsigned kind)
{
    return (word)parent << 32 | kind << 24 | site;
}

/* The child node for a frame, or 0 if it is over the budget. Only the innermost has a `kind`. */
INLINE uint32_t context_below(uint32_t parent, const struct frame *frame, unsigned kind,
                              enum claim claim)
{
    const word *edge = table_find(LOAD(edges), EDGE_WORDS, edge_key(parent, frame->site, kind));
    return LIKELY(edge) ? edge[1] : context_learn(parent, frame, kind, claim);
}
