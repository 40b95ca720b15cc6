#include "kernel.h"

#include "hooks.h"
#include "sandbox.h"
#include "text.h"

#include <signal.h>
#include <sys/resource.h>
#include <time.h>

word page_size, clock_offset;
static bool locks_new_mappings;

LIBC_FUNCTION(clock_gettime);

long system_call(long number, const word *arguments)
{
    return sandbox_allows(number, arguments) ? enter_kernel(number, arguments) : -EPERM;
}

/* Reads the start of a file as a string, and returns its length or a negated error number. */
long read_file(int folder, const char *path, char *text, size_t size)
{
    long descriptor = SYSTEM_CALL(openat, folder, path, O_RDONLY | O_CLOEXEC), length = descriptor;
    if (descriptor >= 0) {
        length = SYSTEM_CALL(read, descriptor, text, size - 1);
        SYSTEM_CALL(close, descriptor);
    }
    text[length > 0 ? length : 0] = '\0';
    return length;
}

/* The kernel reads the signal set before it rejects the operation. */
bool is_readable(word address)
{
    return SYSTEM_CALL(rt_sigprocmask, -1, address, NULL, sizeof(word)) == -EINVAL;
}

/* Takes the result of mmap or mremap. Null if that failed. */
void *adopt_mapping(long result, size_t size)
{
    if (result < 0)
        return NULL;
    if (locks_new_mappings) /* the program's allowance of locked memory is its own */
        SYSTEM_CALL(munlock, result, size);
    return (void *)result;
}

HOOK(mlockall, 0);

EXPORT int mlockall(int flags)
{
    int failed = NEXT(mlockall)(flags);
    locks_new_mappings |= !failed && flags & MCL_FUTURE;
    return failed;
}

void *map_memory(size_t size, int flags, int descriptor, word offset)
{
    long result = SYSTEM_CALL(mmap, NULL, size, PROT_READ | PROT_WRITE, flags, descriptor, offset);
    return adopt_mapping(result, size);
}

void *private_memory(size_t size)
{
    return map_memory(size, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* How much a large table of ours may take under `ulimit -v`. 0 if a sandbox hides the limit. */
word spare_address_space(void)
{
    enum { SHARE = 64 };
    struct rlimit limit;
    return SYSTEM_CALL(prlimit64, 0, RLIMIT_AS, NULL, &limit) ? 0 : limit.rlim_cur / SHARE;
}

/* As realloc does. `old` is null, or came from here. */
void *grow_memory(void *old, size_t old_size, size_t size)
{
    if (!old)
        return private_memory(size);
    return adopt_mapping(SYSTEM_CALL(mremap, old, old_size, size, MREMAP_MAYMOVE), size);
}

/* Zeroed cache lines for a small record that is never freed. A signal handler may call this. */
void *lasting_memory(size_t size)
{
    enum { LINE = 64 };
    static _Alignas(SMALLEST_PAGE) char first_page[SMALLEST_PAGE];
    static char *unused = first_page + LINE; /* no room is left once it reaches a page's end */
    size = (size + LINE - 1) & -LINE;
    for (char *start = LOAD(unused);;) {
        if (size <= -(word)start % SMALLEST_PAGE) {
            if (SWAP_IF(unused, start, start + size))
                return start;
            continue;
        }
        char *page = private_memory(SMALLEST_PAGE);
        if (page)
            STORE(unused, page + size);
        return page;
    }
}

/* The file's first line is "monotonic SECONDS NANOSECONDS", padded with spaces. */
void clock_find_offset(void)
{
    char text[128], *at = text;
    if (read_file(AT_FDCWD, "/proc/self/timens_offsets", text, sizeof text) <= 0)
        return;
    word fields[2];
    at = find_either(at, ' ', ' ');
    for (int index = 0; index < 2; index++) {
        while (*at == ' ')
            at++;
        bool is_negative = *at == '-';
        at += is_negative;
        fields[index] = is_negative ? -read_number(&at, 10) : read_number(&at, 10);
    }
    clock_offset = fields[0] * SECOND + fields[1];
}

/* CLOCK_MONOTONIC, as the kernel times its samples. */
word nanoseconds(void)
{
    struct timespec now;
    NEXT(clock_gettime)(CLOCK_MONOTONIC, &now);
    return (word)now.tv_sec * SECOND + now.tv_nsec - clock_offset;
}

/* For less than a second. Where a sandbox forbids sleeping, it spins. */
void nap(word duration)
{
    if (SYSTEM_CALL(nanosleep, &(struct timespec){.tv_nsec = duration}) == -EPERM)
        for (word end = nanoseconds() + duration; nanoseconds() < end;)
            ;
}

/* A fault that is blocked kills, and the sampler's handler neither locks nor jumps. */
#define SIGNAL_BIT(number) (1ul << ((number) - 1))
static const word HELD_SIGNALS =
    ~(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(SIGTRAP) |
      SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(TIMER_SIGNAL));

word hold_signals(void)
{
    word mask = HELD_SIGNALS;
    SYSTEM_CALL(rt_sigprocmask, SIG_BLOCK, &HELD_SIGNALS, &mask, sizeof mask);
    return mask;
}

void release_signals(word mask)
{
    if (~mask & HELD_SIGNALS)
        SYSTEM_CALL(rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
}

void lock_with_signals_held(struct lock *lock)
{
    for (int attempt = 0; __atomic_exchange_n(&lock->is_held, true, __ATOMIC_ACQUIRE); attempt++)
        if (attempt > 100) /* yielding would never let a holder of lower priority run */
            nap(20000);
    lock->mask = HELD_SIGNALS;
}

void lock(struct lock *lock)
{
    word mask = hold_signals();
    lock_with_signals_held(lock);
    lock->mask = mask;
}

void unlock(struct lock *lock)
{
    word mask = lock->mask;
    STORE(lock->is_held, false);
    release_signals(mask);
}
