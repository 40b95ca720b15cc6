#include "contexts.h"
#include "process.h"

enum { PROCESS_BUDGET = 1 << 17 }; /* of edges, for small blocks */
static const word SHARED_BUDGET[] = {
    [CLAIM_SMALL_BLOCK] = NODES / 2,
    [CLAIM_SHORTENED] = NODES / 4 * 3,
    [CLAIM_LARGE_BLOCK] = NODES,
};

struct table *edges;

/* Starts an empty tree after a fork, since the parent's nodes are recycled when it ends. */
void contexts_begin_anew(void)
{
    struct table *empty = table_create(EDGE_WORDS, 9);
    if (!empty)
        table_clear(empty = edges, EDGE_WORDS);
    STORE(edges, empty);
    COUNT(stack_generation); /* so that no thread trusts the contexts of its latest stack */
}

static word nodes_in_use(void)
{
    word taken = LOAD(shared_log->node_count) + LOAD(shared_log->nodes_reused);
    word returned = LOAD(shared_log->nodes_returned);
    return taken > returned ? taken - returned : 0;
}

/* Takes a recycled node if there is one, since its page is in memory already. */
static word take_node(void)
{
    word turn = LOAD(shared_log->nodes_reused);
    while (turn < LOAD(shared_log->nodes_returned)) {
        const uint32_t *spare = LOG_PART(spare[turn % NODES]);
        word node = spare ? LOAD(*spare) : NODES;
        if (!spare || SWAP_IF(shared_log->nodes_reused, turn, turn + 1))
            return node;
    }
    return COUNT(shared_log->node_count);
}

/* Folds recursion: a function that is on the path already gets the parent of its earlier call. */
static uint32_t fold(uint32_t parent, word pc)
{
    const struct rule *rule = (const struct rule *)table_find(rules, RULE_WORDS, pc);
    uint32_t above = parent;
    for (int left = MAX_FRAMES; rule && above > NODE_CUT && left--;) {
        const struct node *node = LOG_PART(nodes[above]); /* we wrote it, so it is mapped */
        const struct rule *outer = (void *)table_find(rules, RULE_WORDS, node->address);
        above = node->parent;
        if (outer && outer->function == rule->function)
            return above;
    }
    return parent;
}

static uint32_t add_edge(word key, uint32_t node)
{
    const word *edge = table_add(&edges, EDGE_WORDS, (word[]){key, node});
    return edge ? edge[1] : 0;
}

static uint32_t new_node(uint32_t parent, word pc, unsigned kind, word now)
{
    word node = take_node();
    struct node *taken = node < NODES ? LOG_PART(nodes[node]) : NULL;
    if (!taken)
        return 0;
    map_neighbours(taken);
    *taken = (struct node){pc, now, 0, parent, process->pid, kind};
    STORE(taken->image, process->image); /* last: this puts it in use */
    return node;
}

uint32_t context_of_site(word pc, word second_pc, unsigned kind)
{
    word now = nanoseconds();
    bool has_room = nodes_in_use() < SHARED_BUDGET[CLAIM_SHORTENED];
    uint32_t outer = has_room ? new_node(NODE_CUT, second_pc, 0, now) : 0;
    return (outer ? new_node(outer, pc, kind, now) : 0) ?: NODE_CUT;
}

static uint32_t child_of(uint32_t parent, const struct frame *frame, unsigned kind)
{
    word key = edge_key(parent, frame->site, kind);
    const word *edge = table_find(edges, EDGE_WORDS, key);
    if (edge)
        return edge[1];
    uint32_t node = new_node(parent, frame->registers.pc, kind, nanoseconds());
    return node ? add_edge(key, node) : 0;
}

uint32_t context_learn(uint32_t parent, const struct frame *frame, unsigned kind, enum claim claim)
{
    if (nodes_in_use() >= SHARED_BUDGET[claim] ||
        (claim == CLAIM_SMALL_BLOCK && LOAD(edges)->count >= PROCESS_BUDGET))
        return 0;
    lock_to_learn();
    uint32_t folded = fold(parent, frame->registers.pc), node = child_of(folded, frame, kind);
    if (node && folded != parent)
        add_edge(edge_key(parent, frame->site, kind), node);
    unlock(&process->tables_lock);
    return node;
}

uint32_t context_weighted(uint32_t context)
{
    word key = edge_key(context, 0, KIND_WEIGHTED);
    const word *edge = table_find(LOAD(edges), EDGE_WORDS, key);
    if (LIKELY(edge))
        return edge[1];
    if (context <= NODE_CUT)
        return context;
    const struct node *plain = LOG_PART(nodes[context]);
    lock(&process->tables_lock);
    uint32_t twin =
        new_node(plain->parent, plain->address, plain->kind | KIND_WEIGHTED, plain->nanoseconds);
    twin = twin ? add_edge(key, twin) : 0;
    unlock(&process->tables_lock);
    return twin ?: context;
}
