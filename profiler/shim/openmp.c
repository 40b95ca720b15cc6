/* Parallel regions. Each, in each calling context, has a row of totals in the log and a stub of
 * its own through which the team calls its body. The stub's return address, in any thread's
 * stack, tells the recorder who started the region, so nothing is logged for an entry. */
#include "process.h"
#include "runtimes.h"

#include <stdarg.h>

enum {
    STUBS = 2048,
    STUBS_WITH_CALLERS = STUBS * 3 / 4, /* the rest go to regions, whatever their context */
    UNMARKED_GCC = 0,
    UNMARKED_LLVM,
    FIRST_MARK,
    KEY_WORDS = 2,
};

/* One entry into a region, on the stack of the thread that starts it. */
struct call {
    word reductions; /* GOMP_parallel_reductions reads the first word of its data */
    void *body;
    word *arguments;
    int count;
    const struct runtime *runtime;
    struct region *region;
    const struct local *master; /* null unless this entry is counted */
    word began;
};

static bool is_llvm[STUBS] = {[UNMARKED_LLVM] = true};
static __thread struct region *current __attribute__((tls_model("initial-exec")));

#define EIGHT(words, at) \
    words[at], words[at + 1], words[at + 2], words[at + 3], words[at + 4], words[at + 5], \
        words[at + 6], words[at + 7]
enum { MOST_PASSED = 64 };

/* A body ignores arguments beyond its own. */
INLINE void run_llvm_body(const struct call *call, int *thread, int *member)
{
    void (*body)(int *, int *, ...) = call->body;
    word *all = call->arguments;
    if (call->count <= 8) {
        body(thread, member, EIGHT(all, 0));
    } else if (call->count <= MOST_PASSED) {
        body(thread, member, EIGHT(all, 0), EIGHT(all, 8), EIGHT(all, 16), EIGHT(all, 24),
             EIGHT(all, 32), EIGHT(all, 40), EIGHT(all, 48), EIGHT(all, 56));
    } else {
        int (*invoke)(void *, int, int, int, word *, void **) =
            entry_point(call->runtime, AT___kmp_invoke_microtask);
        void *frame;
        invoke(body, *thread, *member, call->count, all, &frame);
    }
}

static __attribute__((noinline)) void run_body(void *first, void *second, void *third, int stub)
{
    const struct call *call = is_llvm[stub] ? third : first;
    struct region *outer = current, *region = current = call->region;
    if (call->master == &local) {
        int (*team_size)(void) = call->runtime->entry[AT_omp_get_num_threads];
        word team = team_size ? team_size() : 0;
        region->marker = code_address((word)__builtin_return_address(0));
        if (team > region->team)
            region->team = team;
    }
    if (is_llvm[stub])
        run_llvm_body(call, first, second);
    else
        ((void (*)(word *))call->body)(call->arguments);
    current = outer;
}

#define TIMES_8(each, digits) \
    each(digits##0) each(digits##1) each(digits##2) each(digits##3) each(digits##4) \
    each(digits##5) each(digits##6) each(digits##7)
#define TIMES_64(each, digits) \
    TIMES_8(each, digits##0) TIMES_8(each, digits##1) TIMES_8(each, digits##2) \
    TIMES_8(each, digits##3) TIMES_8(each, digits##4) TIMES_8(each, digits##5) \
    TIMES_8(each, digits##6) TIMES_8(each, digits##7)
#define TIMES_512(each, digits) \
    TIMES_64(each, digits##0) TIMES_64(each, digits##1) TIMES_64(each, digits##2) \
    TIMES_64(each, digits##3) TIMES_64(each, digits##4) TIMES_64(each, digits##5) \
    TIMES_64(each, digits##6) TIMES_64(each, digits##7)
#define EVERY_STUB(each) \
    TIMES_512(each, 00) TIMES_512(each, 01) TIMES_512(each, 02) TIMES_512(each, 03)

/* Numbered in octal. The barrier keeps the call from becoming a jump. */
#define DEFINE_STUB(number)                                           \
    static void stub_##number(void *first, void *second, void *third) \
    {                                                                 \
        run_body(first, second, third, number);                       \
        __asm__ volatile("");                                         \
    }
EVERY_STUB(DEFINE_STUB)

/* A table of pointers would have to be relocated in every process that starts. */
static void *stub_address(word number)
{
#define STUB_CASE(number) \
    case number:          \
        return stub_##number;
    switch (number) {
        EVERY_STUB(STUB_CASE)
    }
    return NULL;
}

static struct region *add_region(word key, word context, word body, bool llvm)
{
    word stub = FIRST_MARK + process->regions->count, row = COUNT(shared_log->region_count) - 1;
    if (row >= REGIONS)
        return NULL;
    struct region *region = &shared_log->regions[row];
    *region = (struct region){.pid = process->pid, .context = context, .body = body,
                              .first_seen = nanoseconds(), .stub = (word)stub_address(stub),
                              .outer = current ? current - shared_log->regions + 1 : 0};
    is_llvm[stub] = llvm;
    return table_add(&process->regions, KEY_WORDS, (word[]){key, (word)region}) ? region : NULL;
}

INLINE word region_key(word context, word body)
{
    return body * 0xff51afd7ed558ccd + context;
}

static struct region *find_region(word context, word body)
{
    struct table *table = LOAD(process->regions);
    const word *entry = table ? table_find(table, KEY_WORDS, region_key(context, body)) : NULL;
    return entry ? (struct region *)entry[1] : NULL;
}

static __attribute__((noinline)) struct region *learn_region(word context, word body, bool llvm)
{
    KEEP_ERRNO;
    lock(&process->tables_lock);
    if (!process->regions)
        STORE(process->regions, table_create(KEY_WORDS, 6));
    word used = process->regions ? FIRST_MARK + process->regions->count : STUBS;
    struct region *region = find_region(context, body);
    if (!region && used >= STUBS_WITH_CALLERS)
        region = find_region(context = NODE_CUT, body);
    if (!region && used < STUBS)
        region = add_region(region_key(context, body), context, body, llvm);
    unlock(&process->tables_lock);
    if (!region)
        COUNT(shared_log->unmarked_entries);
    return region;
}

/* A region that is entered again from within itself counts as the outer entry. */
static struct region *enclosing(word body)
{
    struct region *region = current;
    while (region && region->body != body)
        region = region->outer ? &shared_log->regions[region->outer - 1] : NULL;
    return region && region->pid == process->pid ? region : NULL;
}

/* Returns the function that the team is to run. Without `caller` the entry is not followed. */
static void *begin(struct call *call, const struct registers *caller, bool llvm)
{
    word body = (word)call->body;
    call->runtime = runtime_of(body);
    struct thread *thread = caller ? enter_if(true) : NULL; /* a region needs no chunk */
    if (thread && !(call->region = enclosing(body))) {
        word context = context_of(&thread->familiars, &thread->stack, caller, 0, SIZE_MAX);
        struct region *region = find_region(context, body);
        if ((call->region = region = region ? region : learn_region(context, body, llvm))) {
            call->master = &local;
            COUNT(region->entries);
            region->open_since = call->began = nanoseconds();
        }
    }
    if (thread)
        leave();
    if (call->region)
        return (void *)call->region->stub;
    return stub_address(llvm ? UNMARKED_LLVM : UNMARKED_GCC);
}

static void end(const struct call *call)
{
    struct region *region = call->region;
    if (call->master && region->pid == process->pid) {
        region->open_since = 0;
        __atomic_add_fetch(&region->wall, nanoseconds() - call->began, __ATOMIC_RELAXED);
    }
}

/* Every form has the body and its data first, and at most six more integers. */
typedef word gomp_fork(void *, void *, word, word, word, word, word, word);

#define GOMP_HOOK(name)                                                                      \
    EXPORT word name(void *body, word *data, word a, word b, word c, word d, word e, word f) \
    {                                                                                        \
        struct call call = {.body = body, .arguments = data};                                \
        if (AT_##name == AT_GOMP_parallel_reductions)                                        \
            call.reductions = *data;                                                         \
        void *stub = begin(&call, &CALLER, false);                                           \
        gomp_fork *next = entry_point(call.runtime, AT_##name);                              \
        word result = next(stub, &call, a, b, c, d, e, f);                                   \
        end(&call);                                                                          \
        return result;                                                                       \
    }
GOMP_FORKS(GOMP_HOOK)

EXPORT void __kmpc_fork_call(void *location, int count, void *body, ...)
{
    word arguments[count > MOST_PASSED ? count : MOST_PASSED];
    va_list given;
    va_start(given, body);
    for (int index = 0; index < count; index++)
        arguments[index] = va_arg(given, word);
    va_end(given);
    struct call call = {.body = body, .arguments = arguments, .count = count};
    /* The runtime starts its own helpers with no location. */
    void *stub = begin(&call, location ? &CALLER : NULL, true);
    void (*next)(void *, int, void *, ...) = entry_point(call.runtime, AT___kmpc_fork_call);
    next(location, 1, stub, &call);
    end(&call);
}
