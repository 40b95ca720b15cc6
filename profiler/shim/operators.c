/* Hooks for operator new and delete. The C++ runtime's versions call malloc, where we see them,
 * but those of jemalloc, tcmalloc and mimalloc go straight to their own heaps. They have
 * further ways to free a block of malloc's, too. */
#include "blocks.h"
#include "hooks.h"

/* Every form takes at most three arguments, all in integer registers. */
typedef void *operator(word, word, word);

/* Not their number, but one that changes with each. */
INLINE word allocations_seen(void)
{
    struct thread *thread = this_thread()->thread;
    return thread ? thread->blocks.allocations << 32 ^ (uint32_t)thread->skipping.left_to_skip : 0;
}

/* The thread is not marked busy, since new may throw. If it called malloc, that has been seen. */
INLINE void *follow_new(operator *next, word size, word second, word third)
{
    word before = allocations_seen();
    void *block = next(size, second, third);
    struct thread *thread = block && allocations_seen() == before ? enter() : NULL;
    if (thread) {
        log_allocation(thread, block, size, KIND_NEW, &CALLER);
        leave(thread);
    }
    return block;
}

static void *follow_delete(operator *next, word block, word second, word third)
{
    struct thread *thread = block ? enter() : NULL;
    if (thread)
        log_free(thread, (void *)block);
    next(block, second, third);
    if (thread)
        leave(thread);
    return NULL;
}

#define OPERATOR(name, follow)                                   \
    static operator follow_##name;                               \
    HOOK_AS(name, follow_##name, OF_ALLOCATOR);                  \
    static void *follow_##name(word first, word second, word third) \
    {                                                            \
        return follow(hook_##name.next, first, second, third);   \
    }

#define NEW(prefix)                               \
    OPERATOR(prefix, follow_new)                  \
    OPERATOR(prefix##RKSt9nothrow_t, follow_new)  \
    OPERATOR(prefix##St11align_val_t, follow_new) \
    OPERATOR(prefix##St11align_val_tRKSt9nothrow_t, follow_new)

#define DELETE(prefix)                                \
    OPERATOR(prefix, follow_delete)                   \
    OPERATOR(prefix##m, follow_delete)                \
    OPERATOR(prefix##RKSt9nothrow_t, follow_delete)   \
    OPERATOR(prefix##St11align_val_t, follow_delete)  \
    OPERATOR(prefix##mSt11align_val_t, follow_delete) \
    OPERATOR(prefix##St11align_val_tRKSt9nothrow_t, follow_delete)

NEW(_Znwm)
NEW(_Znam)
DELETE(_ZdlPv)
DELETE(_ZdaPv)
OPERATOR(dallocx, follow_delete)
OPERATOR(sdallocx, follow_delete)
OPERATOR(mi_free, follow_delete)
OPERATOR(tc_free, follow_delete)
OPERATOR(free_sized, follow_delete)
OPERATOR(free_aligned_sized, follow_delete)
