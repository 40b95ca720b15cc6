/* The log: memory shared by every profiled process and the recorder. abi.py mirrors it.
 *
 * A stream has one writer, which appends to a chunk and takes another when that is full. The
 * recorder reads chunks, open ones too, and hands back those that it has finished. */
#pragma once

#include "shared.h"

enum { CHUNKS = 4096, CHUNK_WORDS = 4096, CONTEXT_BITS = 20, NODES = 1 << CONTEXT_BITS };
enum { REGIONS = 1 << 17, READINGS = 1 << 17, PYTHON_BYTES = 16 << 20, PROGRAMS = 256 };
enum stream_kind { STREAM_BLOCKS = 1, STREAM_NOTES };
enum note_kind {
    NOTE_START = 1,   /* parent's pid and the tick of its NOTE_FORK; zeros after exec */
    NOTE_FORK,
    NOTE_MAP,         /* address, size, context */
    NOTE_UNMAP,       /* address, size */
    NOTE_THREAD,      /* tid, stack's low and high ends, start function */
    NOTE_THREAD_END,  /* tid */
    NOTE_OWN_MALLOC,  /* the executable defines malloc, so its calls pass us by */
    NOTE_STOP,        /* the process logs nothing from here on */
    NOTE_TOUCHED,     /* a huge block's size and context, its touched pages, and of how many */
};

/* An allocation or a free is one word, whose low half is that of the block's address. The high half
 * of an allocation is `size << CONTEXT_BITS | context`. That of a free is a hint: the number, from
 * 1 and modulo 2^HINT_BITS, of the thread's allocation that it probably ends.
 * Control words give the rest. A chunk starts with a tick, and can be read without those before it.
 * A note is `kind << 32 | count`, a tick, and that many words. */
enum { HINT_BITS = 30, RUN = 32, SMALL_BLOCK = 1 << 10 };
#define EVENT_FREE (1ul << 62)
#define CONTROL_TICK (4ul << 61) /* of the next event; up to RUN - 1 more follow it, untimed */
#define CONTROL_HIGH (5ul << 61) /* the high half of the addresses from here on */
#define CONTROL_SIZE (6ul << 61) /* of the next allocation, which is not a small block */
/* An event of its own: the most that the skipped blocks' bytes have risen since the last, and how
 * far they have fallen from there, in BALANCE_BITS each. The fall has the next tick. */
#define CONTROL_BALANCE (7ul << 61)

struct chunk {
    word sequence; /* written last; 0 while the chunk is not in use */
    word kind;
    word writer;   /* tells the threads of a process apart */
    word pid;
    word image;    /* the tick at which the process forked or executed */
    word used;     /* words, of each column */
    word closed;   /* the tick at which the writer moved on */
    word first;    /* how many allocations of the stream came before this chunk */
};

/* A calling context is a path in its image's tree. Once an image has ended, the recorder clears its
 * nodes and returns them through the ring `spare`. */
struct node {
    word address;
    word nanoseconds;
    word image;
    uint32_t parent;
    uint32_t pid : 24, kind : 8;
};
enum { NODE_WHOLE = 1, NODE_CUT = 2 }; /* the roots */

/* An OpenMP parallel region in one calling context of one process. Times are nanoseconds. */
struct region {
    _Alignas(128) word pid;
    word context, body, first_seen;
    word outer;        /* the row, from 1, of the region that it is nested in */
    word stub, marker; /* the function that calls the body, and the return address in it */
    word team;         /* the largest */
    word entries, wall, open_since;
    word row;          /* its own, from 1 */
};

/* The front process's, in a ring. One with no pid says that `turn` changed between the ticks
 * in `image` and `tick`. */
struct reading {
    word tick, pid, image, resident, resident_peak;
};

/* An executable, by a hash of its path, and what its runs have spent of allowances: see sites.h. */
struct program {
    uint32_t hash, edges;
};

struct log {
    _Alignas(64) word gap; /* the tick since which events are dropped; the recorder clears it */
    word cycle_clock;      /* ticks are the CPU's time-stamp counter, not nanoseconds */
    word origin_tick, origin_nanoseconds;
    word turn, reading_count;  /* the front process raises both; no run outlasts its turn */
    word block_interval; /* nanoseconds, in which a thread earns one block: see skipping.c */
    _Alignas(64) word heartbeat; /* when the recorder last looked, in nanoseconds; or 0 */
    word open_chunks, backlog;   /* how many are being written, and how many more may be in use */
    _Alignas(64) word sequence;
    word node_count, nodes_returned, nodes_reused;
    word region_count, unmarked_entries;
    word waited; /* for room, in nanoseconds, summed over threads */
    word thread_threshold; /* more live threads than this may starve the recorder */
    word creator_waits;    /* set by the thread that passes it, until the recorder has adapted */
    word python_used;
    struct program programs[PROGRAMS];
    _Alignas(4096) uint8_t taken[CHUNKS];
    struct chunk chunks[CHUNKS];
    /* The rest lies past the first window: reach it through LOG_PART. */
    _Alignas(CHUNK_WORDS * sizeof(word)) word data[CHUNKS][CHUNK_WORDS];
    struct node nodes[NODES];
    uint32_t spare[NODES];
    struct region regions[REGIONS];
    struct reading readings[READINGS];
    char python[PYTHON_BYTES]; /* the layouts and records of python.h */
};

struct stream {
    word *start, *next, *end;
    struct chunk *chunk;
    word writer;
    word allocations;
};

SHARED struct log *shared_log; /* null when there is no recorder */
SHARED struct shared_file log_file;

/* Null if it cannot be mapped. */
#define LOG_PART(member) \
    ((__typeof__(shared_log->member) *)shared_at(&log_file, offsetof(struct log, member)))

struct log *log_open(const char *address);
bool stream_advance(struct stream *stream, enum stream_kind kind);
void log_note(enum note_kind kind, word tick, const word *words, size_t count);

#define LOG_NOTE(kind, tick, ...) \
    log_note(kind, tick, (word[]){__VA_ARGS__}, sizeof((word[]){__VA_ARGS__}) / sizeof(word))

INLINE word tick_now(void)
{
#ifdef __x86_64__
    if (LIKELY(shared_log->cycle_clock))
        return __builtin_ia32_rdtsc();
#endif
    return nanoseconds();
}

/* Keeps the CPU from reading the next tick ahead of earlier loads. */
INLINE void tick_fence(void)
{
#ifdef __x86_64__
    __builtin_ia32_lfence();
#endif
}

INLINE void stream_publish(struct stream *stream, size_t count)
{
    stream->next += count;
    STORE(stream->chunk->used, stream->next - stream->start);
}
