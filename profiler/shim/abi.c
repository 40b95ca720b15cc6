/* The layout of the shared memory, which the recorder checks against its own before it starts. */
#include "log.h"
#include "python.h"
#include "skipping.h"
#ifdef SAMPLES_ITSELF
#include "sampler/queue.h"
#endif

#define VALUE(name) {#name, name}
#define SIZE(type) {#type, sizeof(struct type)}
#define FIELD(type, name) {#type "." #name, offsetof(struct type, name)}

/* It ends with an empty name. */
EXPORT const struct {
    char name[32];
    word value;
} hpcprof_layout[] = {
    VALUE(CHUNKS), VALUE(CHUNK_WORDS), VALUE(CONTEXT_BITS), VALUE(MAX_FRAMES),
    VALUE(NODE_WHOLE), VALUE(NODE_CUT), VALUE(KIND_MMAP), VALUE(KIND_WEIGHTED),
    VALUE(STREAM_BLOCKS), VALUE(STREAM_NOTES), VALUE(HINT_BITS), VALUE(RUN),
    VALUE(EVENT_FREE), VALUE(CONTROL_TICK), VALUE(CONTROL_HIGH), VALUE(CONTROL_SIZE),
    VALUE(CONTROL_BALANCE), VALUE(BALANCE_BITS), VALUE(BALANCE_MARGIN), VALUE(WEIGHT),
    VALUE(NOTE_START), VALUE(NOTE_FORK), VALUE(NOTE_MAP), VALUE(NOTE_UNMAP), VALUE(NOTE_THREAD),
    VALUE(NOTE_THREAD_END), VALUE(NOTE_OWN_MALLOC), VALUE(NOTE_STOP), VALUE(NOTE_TOUCHED),
    SIZE(log), FIELD(log, gap), FIELD(log, cycle_clock), FIELD(log, origin_tick),
    FIELD(log, origin_nanoseconds), FIELD(log, heartbeat), FIELD(log, open_chunks),
    FIELD(log, backlog), FIELD(log, sequence), FIELD(log, node_count), FIELD(log, nodes_returned),
    FIELD(log, nodes_reused), FIELD(log, region_count), FIELD(log, unmarked_entries),
    FIELD(log, waited), FIELD(log, thread_threshold), FIELD(log, creator_waits), FIELD(log, taken),
    FIELD(log, chunks), FIELD(log, data), FIELD(log, nodes), FIELD(log, spare), FIELD(log, regions),
    FIELD(log, turn), FIELD(log, reading_count), FIELD(log, readings), FIELD(log, block_interval),
    SIZE(chunk), FIELD(chunk, sequence), FIELD(chunk, kind), FIELD(chunk, writer),
    FIELD(chunk, pid),
    FIELD(chunk, image), FIELD(chunk, used), FIELD(chunk, closed), FIELD(chunk, first),
    SIZE(node), FIELD(node, address), FIELD(node, nanoseconds), FIELD(node, image),
    FIELD(node, parent),
    SIZE(region), FIELD(region, pid), FIELD(region, context), FIELD(region, body),
    FIELD(region, first_seen), FIELD(region, outer), FIELD(region, stub), FIELD(region, marker),
    FIELD(region, team), FIELD(region, entries), FIELD(region, wall), FIELD(region, open_since),
    FIELD(log, python_used), FIELD(log, python), VALUE(PYTHON_NODE),
    SIZE(python_layout), SIZE(python_code), SIZE(python_origin),
#ifdef SAMPLES_ITSELF
    VALUE(FREE), VALUE(CLAIMED), VALUE(HOLDS_CHANGES), VALUE(HOLDS_SAMPLE),
    VALUE(HOLDS_STRAY_SAMPLE),
    FIELD(queue, period), FIELD(queue, event_id), FIELD(queue, paused), FIELD(queue, user_only),
    FIELD(queue, slot_count), FIELD(queue, tick), FIELD(queue, lost_samples),
    FIELD(queue, lost_records), FIELD(queue, untimed_threads), FIELD(queue, change_states),
    FIELD(queue, slot_states), FIELD(queue, changes), FIELD(queue, slots),
    SIZE(slot), FIELD(slot, records),
#endif
    {"", 0},
};
