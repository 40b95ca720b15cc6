/* Hooks for the malloc family. Each forwards to the next allocator with its arguments unchanged.
 * A free is timed before the real call and an allocation after it, while the address is the
 * caller's. */
#include "blocks.h"
#include "modules.h"

#include <malloc.h>
#include <stdlib.h>

HOOK(malloc, 0);
HOOK(calloc, 0);
HOOK(realloc, 0);
HOOK(free, 0);
HOOK(memalign, 0);
HOOK(aligned_alloc, 0);
HOOK(posix_memalign, 0);
HOOK(valloc, 0);
HOOK(pvalloc, 0);

static struct span allocator;
/* LeakSanitizer excuses the loader's blocks, which it knows by their caller. So the hooks pass
 * those calls on by a jump. */
static struct span excused;

void allocator_locate(void)
{
    allocator = module_around((word)NEXT(malloc));
    if (checks_leaks)
        excused = module_around(loader_base);
}

bool allocator_holds(word address)
{
    return holds(allocator, address);
}

#define ALLOCATE(name, kind, size, ...)                    \
    if (UNLIKELY(holds(excused, RETURN_ADDRESS)))          \
        return NEXT(name)(__VA_ARGS__);                    \
    struct thread *thread = enter();                       \
    void *block = NEXT(name)(__VA_ARGS__);                 \
    if (LIKELY(thread)) {                                  \
        if (LIKELY(block))                                 \
            log_allocation(thread, block, size, kind, &CALLER); \
        leave(thread);                                     \
    }                                                      \
    return block

EXPORT void *malloc(size_t size)
{
    ALLOCATE(malloc, KIND_MALLOC, size, size);
}

EXPORT void *calloc(size_t count, size_t size)
{
    sampler_keep_signal();
    ALLOCATE(calloc, KIND_CALLOC, count * size, count, size);
}

EXPORT void *memalign(size_t alignment, size_t size)
{
    ALLOCATE(memalign, KIND_ALIGNED, size, alignment, size);
}

EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
    ALLOCATE(aligned_alloc, KIND_ALIGNED, size, alignment, size);
}

EXPORT void *valloc(size_t size)
{
    ALLOCATE(valloc, KIND_ALIGNED, size, size);
}

EXPORT void *pvalloc(size_t size)
{
    ALLOCATE(pvalloc, KIND_ALIGNED, size, size);
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t size)
{
    struct thread *thread = enter();
    int error = NEXT(posix_memalign)(block, alignment, size);
    if (thread) {
        if (!error && *block)
            log_allocation(thread, *block, size, KIND_ALIGNED, &CALLER);
        leave(thread);
    }
    return error;
}

/* The arguments are realloc's, or reallocarray's. */
INLINE void *reallocate(void *(*next)(void *, size_t, size_t), void *old, size_t count, size_t each)
{
    struct thread *thread = enter();
    bool is_followed = thread && old && !was_skipped(thread, (word)old & UNTAGGED);
    word tick = is_followed ? block_tick(thread) : 0;
    if (is_followed && has_python)
        python_block_ends((word)old & UNTAGGED, false);
    void *block = next(old, count, each);
    if (thread) {
        if (is_followed && (block || !count || !each))
            log_free_at(thread, old, tick);
        if (block)
            log_allocation(thread, block, count * each, KIND_REALLOC, &CALLER);
        leave(thread);
    }
    return block;
}

EXPORT void *realloc(void *old, size_t size)
{
    return reallocate(next_of(&hook_realloc), old, size, 1);
}

static void *reallocate_array(void *old, size_t count, size_t size);
HOOK_AS(reallocarray, reallocate_array, OF_ALLOCATOR);

static void *reallocate_array(void *old, size_t count, size_t size)
{
    return reallocate(hook_reallocarray.next, old, count, size);
}

EXPORT void free(void *block)
{
    struct thread *thread = block ? enter() : NULL;
    if (LIKELY(thread))
        log_free(thread, block);
    NEXT(free)(block);
    if (LIKELY(thread))
        leave(thread);
}
