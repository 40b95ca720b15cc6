/* When a thread skips blocks, and at which sites. */
#include "blocks.h"

enum {
    TIMED_BLOCKS = 1 << 13, /* between looks at the budget */
    /* The budget, in blocks: at the start, and the most that can be saved up or owed. */
    FIRST_BUDGET = 1 << 19, LARGEST_BUDGET = 1 << 22, LARGEST_DEBT = 1 << 16,
    MOST_HALVINGS = 3, /* of the rate at which it is earned */
    FOLLOWED_RUN = 32, /* blocks in a row, so that the stack cache can predict them */
    FEWEST_REVIEWED = 1024,
    YOUNG = SECOND,   /* in which a site must replace as many blocks as it has ever held */
    MOST_DOUBTS = 16, /* each doubles the deaths that a site must show */
};

/* Also after a fork, whose child begins with no ledger. */
void skipping_begin(struct thread *thread)
{
    thread->skipping = (struct skipping){
        .end_of_turn = -TIMED_BLOCKS, .untimed_blocks = TIMED_BLOCKS, .budget = FIRST_BUDGET,
        .timed = nanoseconds(), .charged = thread->blocks.allocations,
        .waited = LOAD(shared_log->waited)};
}

/* No thread has the first sites, so one that is not watched owns no entry of the ledger. */
static bool prepare(struct skipping *skipping)
{
    if (skipping->sites)
        return true;
    lock(&process->tables_lock);
    if (!process->ledger && spare_address_space() >= sizeof(word) << LEDGER_BITS)
        STORE(process->ledger, private_memory(sizeof(word) << LEDGER_BITS));
    if (process->ledger && process->watched_threads + 1 < (1 << LEDGER_BITS) / SITES &&
        (skipping->sites = private_memory(SITES * sizeof *skipping->sites)))
        skipping->first_site = ++process->watched_threads * SITES;
    unlock(&process->tables_lock);
    return skipping->sites;
}

/* Time adds to the budget, and each block that is followed takes from it. */
static void update_budget(struct skipping *skipping, word followed)
{
    /* A wait for room in the log shows that this recorder cannot read at the usual rate. */
    word waited = LOAD(shared_log->waited);
    if (waited != skipping->waited) {
        skipping->waited = waited;
        skipping->halvings += skipping->halvings < MOST_HALVINGS;
        skipping->budget = skipping->budget < 0 ? skipping->budget : 0;
    }
    word interval = shared_log->block_interval << skipping->halvings, now = nanoseconds();
    word earned = interval ? (now - skipping->timed) / interval : LARGEST_BUDGET;
    int64_t budget = skipping->budget + earned - (followed - skipping->charged);
    budget = budget < LARGEST_BUDGET ? budget : LARGEST_BUDGET;
    skipping->budget = budget > -LARGEST_DEBT ? budget : -LARGEST_DEBT;
    skipping->timed = now;
    skipping->charged = followed;
    skipping->untimed_blocks = 0;
    /* Watching starts a little earlier, and does not come and go with the skipping. */
    skipping->is_watching = budget < FIRST_BUDGET / 2 && prepare(skipping);
    skipping->is_over_budget = budget < 0 && skipping->is_watching;
}

/* How many are skipped varies, so that no loop of the program keeps step with the turns. */
void skipping_next_turn(struct thread *thread)
{
    struct skipping *skipping = &thread->skipping;
    if (skipping->untimed_blocks >= TIMED_BLOCKS)
        update_budget(skipping, thread->blocks.allocations);
    word mean = skipping->is_over_budget ? FOLLOWED_RUN * (WEIGHT - 1) : 0;
    skipping->chance = skipping->chance * GOLDEN + 1;
    skipping->left_to_skip = mean / 2 + ((skipping->chance >> 32) * (mean + 1) >> 32);
    skipping->end_of_turn = mean ? -FOLLOWED_RUN : -TIMED_BLOCKS;
    skipping->untimed_blocks += skipping->left_to_skip - skipping->end_of_turn;
}

static int32_t live_at(const struct busy_site *site)
{
    return site->allowance - site->room;
}

/* Null if there is no room. A site that holds nothing and skips nothing gives up its place. */
static struct busy_site *add_site(struct skipping *skipping, word key)
{
    struct busy_site *vacant = NULL;
    for (int attempt = SITES_TRIED; attempt--;) {
        struct busy_site *site = site_at(skipping, key, attempt);
        if (!site->key || (!vacant && !site->room && !site->allowance))
            vacant = site;
    }
    if (vacant)
        *vacant = (struct busy_site){key, skipping->first_site + (vacant - skipping->sites),
                                     .due = FEWEST_REVIEWED};
    return vacant;
}

/* The ceiling lags a review behind, so a site that grows is always above it. */
static void review(struct busy_site *site)
{
    word now = nanoseconds();
    if (site->reviewed && now - site->reviewed > YOUNG) {
        site->doubts += site->doubts < MOST_DOUBTS;
        site->born = 0;
    }
    site->ceiling = site->reviewed_highest;
    site->reviewed_highest = site->highest;
    site->reviewed = now;
    site->due = site->highest > FEWEST_REVIEWED ? site->highest : FEWEST_REVIEWED;
}

/* Two blocks must have died for each that may be live and skipped. */
static void update_allowance(struct busy_site *site)
{
    int32_t live = live_at(site);
    int64_t earned = site->born > live ? (site->born - live) / 2 >> site->doubts : 0;
    site->allowance = earned < site->ceiling ? earned : site->ceiling;
    site->room = site->allowance - live;
}

uint32_t skipping_watch(struct skipping *skipping, word address, word key, uint32_t context)
{
    struct busy_site *site = find_site(skipping, key) ?: add_site(skipping, key);
    if (!site || !enter_block(site, address, 0))
        return context;
    /* If there was room, only its place in the turn kept the block from being skipped. */
    int weight = site->room >= 0 && skipping->is_over_budget ? WEIGHT : 1;
    site->highest = live_at(site) > site->highest ? live_at(site) : site->highest;
    site->born += weight;
    word mark = 1ul << (context * GOLDEN >> 58);
    if (UNLIKELY(!(site->contexts & mark))) { /* a new caller may have a new use for its blocks */
        site->contexts |= mark;
        site->born = 0;
    }
    if ((site->due -= weight) <= 0)
        review(site);
    update_allowance(site);
    return weight > 1 ? context_weighted(context) : context;
}
