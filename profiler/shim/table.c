#include "table.h"

#include "kernel.h"
#include "text.h"

struct table *table_create(size_t width, unsigned bits)
{
    size_t size = sizeof(struct table) + (width * sizeof(word) << bits);
    /* Hashing soon touches every page, and a read followed by a write would fault twice. */
    struct table *table = map_memory(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (table)
        table->shift = 64 - bits, table->mask = (1ul << bits) - 1;
    return table;
}

void table_clear(struct table *table, size_t width)
{
    clear_bytes(table->entries, (table->mask + 1) * width * sizeof(word));
    table->count = table->forgotten = 0;
}

static word *put(struct table *table, size_t width, const word *entry)
{
    bool found;
    word *slot = table_slot(table, width, *entry, &found);
    if (!found) {
        table->count++;
        for (size_t index = 1; index < width; index++)
            slot[index] = entry[index];
        STORE(*slot, *entry);
    }
    return slot;
}

/* Null if memory has run out. An outgrown table stays mapped, for those still reading it. */
word *table_add(struct table **table, size_t width, const word *entry)
{
    struct table *old = *table;
    if (old->count * 2 > old->mask) {
        bool is_crowded = (old->count - old->forgotten) * 4 > old->mask;
        struct table *grown = table_create(width, 64 - old->shift + is_crowded);
        if (!grown)
            return NULL;
        for (word index = 0; index <= old->mask; index++)
            if (old->entries[index * width] && old->entries[index * width] != FORGOTTEN)
                put(grown, width, old->entries + index * width);
        STORE(*table, grown);
    }
    return put(*table, width, entry);
}
