/* The calling context of an allocation. */
#pragma once

#include "rules.h"

enum allocation_kind {
    KIND_MALLOC = 1, KIND_CALLOC, KIND_REALLOC, KIND_ALIGNED, KIND_NEW, KIND_MMAP,
    KIND_WEIGHTED = 128, /* added to one of those: see skipping.h */
};
enum { MAX_FRAMES = 512, PROBED_PAGES = 16 };

/* A word of the stack that unwinding read, and that must be unchanged for its result to hold. */
struct check {
    const word *place;
    word value;
};

struct frame {
    struct registers registers;
    uint32_t site;
    uint32_t fingerprint; /* of the sites down to this frame */
    uint32_t node;   /* the context down to this frame; 0 if it has none yet */
    uint16_t checks; /* how many checks belong to it and its callers */
    bool needs_fp;   /* unwinding from here depends on the frame pointer */
};

/* A frame as it is unwound, innermost first. */
struct step {
    struct registers registers;
    const struct rule *rule;
    word cfa;
};

/* The last stack that a thread unwound, outermost frame first. The next shares its outer part. */
struct stack {
    struct span bounds;
    uint32_t root;
    int depth;
    word probed[PROBED_PAGES];
    struct frame frames[MAX_FRAMES];
    struct check checks[3 * MAX_FRAMES];
    struct step steps[MAX_FRAMES];
};

IMPORT void *__libc_stack_end; /* glibc's alone */
SHARED struct span main_stack;

bool stack_prepare(void);
void stack_reset(struct stack *stack, struct span bounds);
uint32_t stack_context(struct stack *stack, const struct registers *caller,
                       enum allocation_kind kind, bool is_large);
/* The return address in the caller's own frame, or 0 if the stack ends there. */
word stack_second_address(struct stack *stack, const struct registers *caller);

/* The innermost of the first `count` checks that no longer holds, or -1. They are read from the
 * inside out, so each is a word that unwinding would read too, and cannot fault. */
INLINE int first_change(const struct check *checks, int count)
{
#pragma GCC unroll 4
    while (--count >= 0)
        if (UNLIKELY(*checks[count].place != checks[count].value))
            break;
    return count;
}
