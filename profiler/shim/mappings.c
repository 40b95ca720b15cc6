/* Hooks for mmap, munmap and mremap. */
#include "process.h"

#include <dlfcn.h>
#include <stdarg.h>

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

static __typeof__(mmap) *next_mmap;
static __typeof__(munmap) *next_munmap;
static __typeof__(mremap) *next_mremap;

/* An allocator that is starting up calls mmap with its locks held, when dlsym must not be called:
 * it may allocate. So until this has run, the hooks go straight to the kernel. */
__attribute__((constructor)) static void find_next(void)
{
    next_mmap = dlsym(RTLD_NEXT, "mmap");
    next_munmap = dlsym(RTLD_NEXT, "munmap");
    next_mremap = dlsym(RTLD_NEXT, "mremap");
}

/* The allocator's own mappings are not the user's objects. */
INLINE struct thread *enter_unless_allocator(void)
{
    bool may_start = next_mmap || process;
    return may_start && !allocator_holds((word)__builtin_return_address(0)) ? enter() : NULL;
}

static word whole_pages(size_t size)
{
    word page = getpagesize();
    return (size + page - 1) & -page;
}

static void log_map(struct thread *thread, void *start, size_t size, const struct registers *caller)
{
    uint32_t context = context_of(&thread->familiars, &thread->stack, caller, KIND_MMAP, size);
    LOG_NOTE(NOTE_MAP, tick_now(), (word)start, size, context);
}

EXPORT void *mmap(void *hint, size_t size, int protection, int flags, int descriptor, off_t offset)
{
    struct thread *thread = enter_unless_allocator();
    void *start = next_mmap ? next_mmap(hint, size, protection, flags, descriptor, offset)
                            : (void *)syscall(SYS_mmap, hint, size, (long)protection, (long)flags,
                                              (long)descriptor, offset);
    if (thread) {
        if (start != MAP_FAILED)
            log_map(thread, start, size, &CALLER);
        leave();
    }
    return start;
}

EXPORT __typeof__(mmap) mmap64 __attribute__((alias("mmap")));

EXPORT int munmap(void *start, size_t size)
{
    struct thread *thread = enter_unless_allocator();
    word tick = thread ? tick_now() : 0;
    int failed = next_munmap ? next_munmap(start, size) : syscall(SYS_munmap, start, size);
    if (thread) {
        if (!failed)
            LOG_NOTE(NOTE_UNMAP, tick, (word)start, whole_pages(size));
        leave();
    }
    return failed;
}

EXPORT void *mremap(void *old, size_t old_size, size_t size, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    void *wanted = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(rest, void *) : NULL;
    va_end(rest);
    struct thread *thread = enter_unless_allocator();
    word tick = thread ? tick_now() : 0;
    void *start = next_mremap ? next_mremap(old, old_size, size, flags, wanted)
                              : (void *)syscall(SYS_mremap, old, old_size, size, (long)flags,
                                                wanted);
    if (thread) {
        if (start != MAP_FAILED && !(flags & MREMAP_DONTUNMAP))
            LOG_NOTE(NOTE_UNMAP, tick, (word)old, whole_pages(old_size));
        if (start != MAP_FAILED)
            log_map(thread, start, size, &CALLER);
        leave();
    }
    return start;
}
