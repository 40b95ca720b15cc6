#include "sites.h"

#include "contexts.h"
#include "log.h"

enum {
    SITE_WORDS = sizeof(struct site) / sizeof(word),
    FREE_NODES = 1 << 15,          /* of a recording, before allowances count */
    NANOSECONDS_PER_EDGE = 400000, /* an edge costs about a 400th of this */
    FAMILIAR_EDGES = 4 * ALLOWANCE, /* that earlier runs of a program have spent */
    SPARED_PER_TOP_UP = 256,
    MOST_RELAPSES = 4,
    FIRST_SKIPS = 32, FIRST_SKIPS_IF_RERUN = 512,
    MOST_DOUBTS = 7,       /* each doubles the skips */
    COST_OF_STRANGER = 32, /* in trust, of which a familiar context earns 1 */
    MOST_TRUST = 4 * COST_OF_STRANGER,
};

static struct program *program;
static bool is_rerun;

void sites_know_program(struct log *log, const char *path)
{
    word hash = 0;
    while (path && *path)
        hash = (hash + *path++) * GOLDEN;
    program = &log->programs[(hash >> 32) % PROGRAMS];
    if (LOAD(program->hash) != (uint32_t)hash) /* a race costs only some time */
        *program = (struct program){hash, 0};
    is_rerun = LOAD(program->edges) >= FAMILIAR_EDGES;
}

void sites_begin(struct sites *sites)
{
    sites->spent = is_rerun ? ALLOWANCE : 0;
}

void sites_spend(struct sites *sites, word edges)
{
    if (LOAD(shared_log->node_count) <= FREE_NODES)
        return;
    sites->spent += edges;
    if (LOAD(program->edges) < FAMILIAR_EDGES)
        __atomic_add_fetch(&program->edges, edges, __ATOMIC_RELAXED);
}

/* The allowance comes back only as a whole, so that its end does not cut up every object. */
static void top_up(struct sites *sites)
{
    word now = nanoseconds(), wait = (word)ALLOWANCE * NANOSECONDS_PER_EDGE;
    if (!sites->used_up) {
        sites->used_up = now;
        bool is_relapse = now - sites->topped_up < wait;
        sites->relapses = is_relapse ? sites->relapses + (sites->relapses < MOST_RELAPSES) : 0;
    }
    if (now - sites->used_up >= wait << sites->relapses) {
        sites->spent = sites->used_up = sites->spared = 0;
        sites->topped_up = now;
    }
}

struct site *site_of(struct sites *sites, struct stack *stack, const struct registers *caller,
                     enum allocation_kind kind)
{
    if (UNLIKELY(!(sites->spared++ % SPARED_PER_TOP_UP)))
        top_up(sites);
    if (UNLIKELY(!sites->table) && !(sites->table = table_create(SITE_WORDS, 9)))
        return NULL;
    word second_pc = stack_second_address(stack, caller);
    if (UNLIKELY(!second_pc))
        return NULL;
    word key = (caller->pc * GOLDEN + kind) * GOLDEN ^ second_pc;
    word *known = table_find(sites->table, SITE_WORDS, key);
    if (LIKELY(known))
        return (struct site *)known;
    uint16_t skips = is_rerun && !sites->topped_up ? FIRST_SKIPS_IF_RERUN : FIRST_SKIPS;
    struct site site = {key, context_of_site(caller->pc, second_pc, kind), .skips = skips};
    return (struct site *)table_add(&sites->table, SITE_WORDS, (const word *)&site);
}

static bool is_familiar(struct site *site, uint32_t context)
{
    for (int index = 0; index < FAMILIAR_CONTEXTS; index++)
        if (site->familiar[index] == context)
            return true;
    for (int index = FAMILIAR_CONTEXTS - 1; index; index--)
        site->familiar[index] = site->familiar[index - 1];
    site->familiar[0] = context;
    return false;
}

void site_note_context(struct site *site, uint32_t context)
{
    if (is_familiar(site, context)) {
        site->trust += site->trust < MOST_TRUST;
        site->doubts = site->trust < MOST_TRUST ? site->doubts : 0;
    } else if (site->trust >= COST_OF_STRANGER) {
        site->trust -= COST_OF_STRANGER;
    } else {
        site->doubts += site->doubts < MOST_DOUBTS;
        site->skips = FIRST_SKIPS << site->doubts;
    }
}

void sites_forget(struct sites *sites)
{
    if (sites->table)
        table_clear(sites->table, SITE_WORDS);
}
