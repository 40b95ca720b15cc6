/* What a wrong guess leads to: its rival, else a walk. */
#include "familiar.h"

#include <string.h>

enum { FEWEST_GUESSES = 128, MISSES_PER_GUESS = 2 };

static void forget(struct familiars *all)
{
    memset(all->guesses, 0, (all->mask + 1) * sizeof *all->guesses);
    all->used = 1;
}

static void learn(struct familiars *all, const struct frame *leaf, const struct check *checks,
                  struct guess *guess, unsigned purpose, uint32_t context)
{
    size_t bytes = leaf->checks * sizeof *checks;
    size_t words = (sizeof(struct familiar) + bytes) / sizeof(word);
    if (!all->used || all->used + words > FAMILIAR_WORDS)
        forget(all);
    struct familiar *known = (void *)&all->words[all->used];
    *known = (struct familiar){.caller = leaf->registers, .context = context,
                               .rival = guess->stack, .purpose = purpose,
                               .count = leaf->checks, .needs_fp = leaf->needs_fp};
    memcpy(known->checks, checks, bytes);
    guess->stack = all->used;
    all->used += words;
}

uint32_t familiar_miss(struct familiars *all, struct stack *stack, struct guess *guess,
                       const struct registers *caller, unsigned purpose)
{
    word now = __atomic_load_n(&unloads, __ATOMIC_RELAXED);
    if (UNLIKELY(all->unloads != now)) {
        all->unloads = now;
        stack->depth = 0;
        forget(all);
    }
    if (guess->stack) {
        uint32_t rival = ((const struct familiar *)&all->words[guess->stack])->rival;
        const struct familiar *known = (void *)&all->words[rival];
        if (rival && is_current(known, caller, purpose))
            return known->context;
    }
    uint32_t context = stack_context(stack, caller, purpose >> 1, purpose & 1);
    const struct frame *leaf = &stack->frames[stack->depth - 1];
    /* A stack is kept when it comes twice running. Those of a recursive descent never do. */
    if (guess->stranger == leaf->fingerprint)
        learn(all, leaf, stack->checks, guess, purpose, context);
    guess->stranger = leaf->fingerprint;
    if (UNLIKELY(++all->misses > all->mask * MISSES_PER_GUESS) && all->mask < MOST_GUESSES - 1)
        all->mask = all->mask << 1 | (FEWEST_GUESSES - 1), all->misses = 0;
    return context;
}
