/* Parallel regions. Each, in each calling context, has a row of totals in the log and a stub of
 * its own through which the team calls its body. The stub's return address, in any thread's
 * stack, tells the recorder who started the region, so nothing is logged for an entry. */
#include "openmp.h"

#include "process.h"
#include "python.h"

enum {
    STUBS = 2048,
    STUBS_WITH_CALLERS = STUBS * 3 / 4, /* the rest go to regions, whatever their context */
    UNMARKED_GCC = 0,
    UNMARKED_LLVM,
    FIRST_MARK,
    KEY_WORDS = 2,
};

static bool is_llvm[STUBS] = {[UNMARKED_LLVM] = true};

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
        void *frame;
        call->runtime->invoke_microtask(body, *thread, *member, call->count, all, &frame);
    }
}

static __attribute__((noinline)) void run_body(void *first, void *second, void *third, int stub)
{
    const struct call *call = is_llvm[stub] ? third : first;
    struct local *local = this_thread();
    struct region *outer = local->region, *region = local->region = call->region;
    if (call->master == local) {
        word team = call->runtime->team_size();
        region->marker = RETURN_ADDRESS;
        if (team > region->team)
            region->team = team;
    }
    if (is_llvm[stub])
        run_llvm_body(call, first, second);
    else
        ((void (*)(word *))call->body)(call->arguments);
    local->region = outer;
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
    struct region *region = row < REGIONS ? LOG_PART(regions[row]) : NULL;
    if (!region)
        return NULL;
    const struct region *outer = this_thread()->region;
    *region = (struct region){.pid = process->pid, .context = context, .body = body,
                              .first_seen = nanoseconds(), .stub = (word)stub_address(stub),
                              .outer = outer ? outer->row : 0, .row = row + 1};
    is_llvm[stub] = llvm;
    return table_add(&process->regions, KEY_WORDS, (word[]){key, (word)region}) ? region : NULL;
}

/* A context that is cut short does not tell which region it is in. */
INLINE word region_key(word context, word body)
{
    return (body * GOLDEN + (word)this_thread()->region) * 0xff51afd7ed558ccd + context;
}

static struct region *find_region(word context, word body)
{
    struct table *table = LOAD(process->regions);
    const word *entry = table ? table_find(table, KEY_WORDS, region_key(context, body)) : NULL;
    return entry ? (struct region *)entry[1] : NULL;
}

static __attribute__((noinline)) struct region *learn_region(word context, word body, bool llvm)
{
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
static struct region *enclosing(struct region *region, word body)
{
    while (region && region->body != body)
        region = region->outer ? LOG_PART(regions[region->outer - 1]) : NULL;
    return region && region->pid == process->pid ? region : NULL;
}

/* Returns the function that the team is to run. Without `caller` the entry is not followed. */
void *region_begin(struct call *call, const struct registers *caller, bool llvm)
{
    word body = (word)call->body;
    struct thread *thread = caller ? enter_if(true) : NULL; /* a region needs no chunk */
    if (thread && !(call->region = enclosing(thread->local->region, body))) {
        word context = has_python && !thread->local->region
                           ? python_context(thread, 0, SIZE_MAX, 0, caller)
                           : context_of(&thread->stack_cache, &thread->stack, caller, 0, SIZE_MAX);
        struct region *region = find_region(context, body);
        if ((call->region = region = region ? region : learn_region(context, body, llvm))) {
            call->master = thread->local;
            COUNT(region->entries);
            region->open_since = call->began = nanoseconds();
        }
    }
    if (thread)
        leave(thread);
    if (call->region)
        return (void *)call->region->stub;
    return stub_address(llvm ? UNMARKED_LLVM : UNMARKED_GCC);
}

void region_end(const struct call *call)
{
    struct region *region = call->region;
    if (call->master && region->pid == process->pid) {
        region->open_since = 0;
        __atomic_add_fetch(&region->wall, nanoseconds() - call->began, __ATOMIC_RELAXED);
    }
}
