/* A miss in the stack cache: try the entry's second way, else unwind the stack. */
#include "stack_cache.h"

#include "contexts.h"
#include "process.h"
#include "text.h"

enum { FEWEST_PREDICTIONS = 512, MISSES_PER_PREDICTION = 2 };
enum { FEWEST_WORDS = 1 << 12 }; /* the deepest stack fits */

bool stack_cache_create(struct stack_cache *cache)
{
    *cache = (struct stack_cache){
        .mask = FEWEST_PREDICTIONS - 1, .used = 1, .capacity = FEWEST_WORDS,
        .predictions = private_memory(FEWEST_PREDICTIONS * sizeof(struct prediction)),
        .words = private_memory(FEWEST_WORDS * sizeof(word))};
    sites_begin(&cache->sites);
    return cache->predictions && cache->words;
}

static bool double_words(struct stack_cache *cache)
{
    size_t size = cache->capacity * sizeof(word);
    bool may_grow = cache->capacity < MOST_CACHE_WORDS;
    word *grown = may_grow ? grow_memory(cache->words, size, 2 * size) : NULL;
    if (grown)
        cache->words = grown, cache->capacity *= 2;
    return grown;
}

static void double_predictions(struct stack_cache *cache)
{
    size_t size = (cache->mask + 1) * sizeof *cache->predictions;
    struct prediction *grown = grow_memory(cache->predictions, size, 2 * size);
    if (grown)
        cache->predictions = grown, cache->mask = cache->mask << 1 | 1;
    cache->misses = 0;
}

static void forget(struct stack_cache *cache)
{
    clear_bytes(cache->predictions, (cache->mask + 1) * sizeof *cache->predictions);
    cache->used = 1;
}

static void learn(struct stack_cache *cache, const struct frame *leaf, const struct check *checks,
                  struct prediction *prediction, unsigned purpose, uint32_t context)
{
    size_t bytes = leaf->checks * sizeof *checks;
    size_t words = (sizeof(struct cached_stack) + bytes) / sizeof(word);
    if (cache->used + words > cache->capacity && !double_words(cache))
        forget(cache);
    struct cached_stack *known = (void *)&cache->words[cache->used];
    *known = (struct cached_stack){.caller = leaf->registers, .context = context,
                                   .second_way = prediction->stack, .purpose = purpose,
                                   .count = leaf->checks, .needs_fp = leaf->needs_fp};
    copy_bytes(known->checks, checks, bytes);
    prediction->stack = cache->used;
    cache->used += words;
}

INLINE void drop_outdated(struct stack_cache *cache, struct stack *stack)
{
    word now = __atomic_load_n(&stack_generation, __ATOMIC_RELAXED);
    if (UNLIKELY(cache->generation != now)) {
        cache->generation = now;
        stack->depth = 0;
        forget(cache);
        sites_forget(&cache->sites);
    }
}

uint32_t sparing_context(struct stack_cache *cache, struct stack *stack,
                         const struct registers *caller, enum allocation_kind kind)
{
    drop_outdated(cache, stack);
    struct site *site = site_of(&cache->sites, stack, caller, kind);
    end_learning();
    if (LIKELY(site && site->skips)) {
        site->skips--;
        return site->shortened;
    }
    uint32_t context = whole_context(cache, stack, caller, kind, 0);
    if (site)
        site_note_context(site, context);
    return context;
}

uint32_t stack_cache_miss(struct stack_cache *cache, struct stack *stack,
                          struct prediction *prediction, const struct registers *caller,
                          unsigned purpose, bool is_small)
{
    drop_outdated(cache, stack);
    if (prediction->stack) {
        const struct cached_stack *first = (void *)&cache->words[prediction->stack];
        uint32_t second_way = first->second_way;
        const struct cached_stack *known = (void *)&cache->words[second_way];
        if (second_way && is_current(known, caller, purpose))
            return known->context;
    }
    word known_edges = LOAD(edges)->count;
    uint32_t context = stack_context(stack, caller, purpose >> 1, purpose & 1);
    end_learning();
    if (is_small && UNLIKELY(LOAD(edges)->count > known_edges))
        sites_spend(&cache->sites, LOAD(edges)->count - known_edges);
    const struct frame *leaf = &stack->frames[stack->depth - 1];
    /* Cache a stack only when it misses twice in a row, or recursion would flood the cache. */
    if (prediction->last_miss == leaf->fingerprint)
        learn(cache, leaf, stack->checks, prediction, purpose, context);
    prediction->last_miss = leaf->fingerprint;
    if (UNLIKELY(++cache->misses > cache->mask * MISSES_PER_PREDICTION) &&
        cache->mask < MOST_PREDICTIONS - 1)
        double_predictions(cache);
    return context;
}
