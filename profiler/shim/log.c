/* Taking chunks of the log. */
#include "process.h"
#include "text.h"

enum { NAP = SECOND / 1000, FEWEST_NAPS = 100, MOST_NAPS = 10000 };
enum { SMALLEST_BACKLOG = 32 };
static const word SILENT_RECORDER = 2ul * SECOND;

struct log *shared_log;
struct shared_file log_file;

struct log *log_open(const char *address)
{
    return shared_open(&log_file, address, sizeof(struct log), offsetof(struct log, nodes));
}

/* For the recorder: the cycle counter and the samples' clock at one moment. */
EXPORT void hpcprof_read_clocks(word *tick, word *time)
{
    static bool has_offset;
    if (!has_offset)
        clock_find_offset();
    has_offset = true;
#ifdef __x86_64__
    word narrowest = -1;
    for (int attempt = 0; attempt < 4; attempt++) {
        tick_fence();
        word before = __builtin_ia32_rdtsc(), now = nanoseconds();
        tick_fence();
        word width = __builtin_ia32_rdtsc() - before;
        if (width < narrowest)
            narrowest = width, *tick = before + width / 2, *time = now;
    }
#else
    *tick = *time = nanoseconds();
#endif
}

/* Under `ulimit -v`, chunks that wait to be read must not take the program's room. */
static void fit_backlog_to_limit(void)
{
    word room = spare_address_space(), chunks = room / sizeof *shared_log->data;
    if (room && chunks < LOAD(shared_log->backlog))
        STORE(shared_log->backlog, chunks > SMALLEST_BACKLOG ? chunks : SMALLEST_BACKLOG);
}

/* The lowest free chunk, so that a quiet program maps and touches few pages. */
static long take_chunk(void)
{
    word limit = LOAD(shared_log->open_chunks) + LOAD(shared_log->backlog);
    for (word index = 0; index < limit && index < CHUNKS; index++)
        if (!__atomic_load_n(&shared_log->taken[index], __ATOMIC_RELAXED) &&
            !__atomic_exchange_n(&shared_log->taken[index], 1, __ATOMIC_ACQUIRE))
            return index;
    return -1;
}

static void begin_gap(void)
{
    word no_gap = 0;
    SWAP_IF(shared_log->gap, no_gap, tick_now());
}

/* Null if the address space has no room for it. */
static word *map_chunk(long index)
{
    if (!is_mapped(&log_file, offsetof(struct log, data[index])))
        fit_backlog_to_limit();
    word *words = (word *)LOG_PART(data[index]);
    if (!words)
        STORE(shared_log->taken[index], 0);
    return words;
}

/* Patience is counted in naps: a job that was suspended has not been kept waiting. */
static long wait_for_chunk(void)
{
    for (int naps = 0; !LOAD(shared_log->gap); naps++) {
        long index = take_chunk();
        if (index >= 0 && map_chunk(index))
            return index;
        /* No room to map it: one that is mapped may come free, but not for certain. */
        bool lacks_room = index >= 0 && naps >= FEWEST_NAPS;
        word heartbeat = LOAD(shared_log->heartbeat), now = nanoseconds();
        bool is_silent = naps >= FEWEST_NAPS && now - heartbeat > SILENT_RECORDER;
        if (!heartbeat || is_silent || lacks_room || naps >= MOST_NAPS) {
            begin_gap();
            break;
        }
        nap(NAP);
        __atomic_add_fetch(&shared_log->waited, nanoseconds() - now, __ATOMIC_RELAXED);
    }
    return -1;
}

bool stream_advance(struct stream *stream, enum stream_kind kind)
{
    if (stream->chunk)
        STORE(stream->chunk->closed, tick_now());
    *stream = (struct stream){.writer = stream->writer, .allocations = stream->allocations};
    long index = wait_for_chunk();
    if (index < 0)
        return false;
    stream->start = stream->next = *LOG_PART(data[index]);
    stream->end = stream->start + CHUNK_WORDS;
    map_neighbours(stream->start);
    struct chunk *chunk = stream->chunk = &shared_log->chunks[index];
    chunk->kind = kind;
    chunk->writer = stream->writer;
    chunk->first = stream->allocations;
    chunk->pid = process->pid;
    chunk->image = process->image;
    STORE(chunk->sequence, COUNT(shared_log->sequence));
    return true;
}

/* Rare records share one stream. Call it with the thread marked busy. */
void log_note(enum note_kind kind, word tick, const word *words, size_t count)
{
    struct stream *notes = &process->notes;
    struct thread *thread = this_thread()->thread;
    /* An untimed event would seem to have come before the note. */
    if (thread)
        thread->untimed = 0;
    end_burst_of_others(thread);
    lock(&process->notes_lock);
    if ((size_t)(notes->end - notes->next) >= 2 + count || stream_advance(notes, STREAM_NOTES)) {
        notes->next[0] = (word)kind << 32 | count;
        notes->next[1] = tick;
        copy_bytes(notes->next + 2, words, count * sizeof(word));
        stream_publish(notes, 2 + count);
    }
    unlock(&process->notes_lock);
}
