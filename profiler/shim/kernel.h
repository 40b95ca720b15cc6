/* The shim's system calls, memory, clock and locks. None of them touches errno. */
#pragma once

#include "machine.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* Returns the result, or a negated error number: -EPERM, without a call, where the program's
 * seccomp filter would not allow it. A new call belongs in the lists of sandbox.c too. */
#define SYSTEM_CALL(name, ...) SIX_WORDS(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define SIX_WORDS(number, a, b, c, d, e, f, ...) \
    system_call(number, (word[]){(word)(a), (word)(b), (word)(c), (word)(d), (word)(e), (word)(f)})

/* The sampler's. glibc keeps it for telling threads of a setuid, and lets no program catch, block
 * or name it. So whatever the program does with its own signals, it never meets ours. */
enum { TIMER_SIGNAL = 33 };

SHARED word page_size;
SHARED word clock_offset; /* of this time namespace; samples are timed outside it */

long system_call(long number, const word *arguments);
long read_file(int folder, const char *path, char *text, size_t size);
bool is_readable(word address);

void *adopt_mapping(long result, size_t size);
void *map_memory(size_t size, int flags, int descriptor, word offset);
word spare_address_space(void);
void *private_memory(size_t size);
void *grow_memory(void *old, size_t old_size, size_t size);
void *lasting_memory(size_t size);

void clock_find_offset(void);
EXPORT word nanoseconds(void) __asm__("hpcprof_nanoseconds"); /* frames.py knows it by name */
void nap(word duration);

word hold_signals(void); /* returns what `release_signals` needs */
void release_signals(word mask);

/* No handler runs while one is held: a collector's could suspend the thread, and any could jump. */
struct lock {
    bool is_held;
    word mask;
};

void lock(struct lock *lock);
void lock_with_signals_held(struct lock *lock);
void unlock(struct lock *lock);
