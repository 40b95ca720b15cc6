/* Reads the allocating thread's own Python frames. Nothing of the interpreter's is written, and
 * the three functions of it that are called only read a variable. */
#include "python.h"

#include "modules.h"
#include "process.h"
#include "text.h"

enum { OBJECT_SIZE = 16, BYTES_DATA = 32, STRING_STATE = 32 };
enum { IS_COMPACT = 0x20, IS_ASCII = 0x40, FIRST_MARKER_OWNER = 3 };
enum { MOST_STEPS = 256, MOST_WALKED = 2048, LONGEST_NAME = 4096, LONGEST_TABLE = 128 << 10 };
enum { CODE_HEADER = 144, FRAME_HEADER = 104, RECORD_WORDS = 2 };
enum { GROWTH_BITS = 3 }; /* an array is described anew when it is larger by an eighth */
enum { HABIT_BITS = 12 };

bool has_python;

static struct {
    struct python_layout layout;
    struct span module, loader;
    word (*thread_state)(void);
    int (*holds_gil)(void), (*is_finalizing)(void);
} python;

static struct table *records; /* from the hash of a code object or a stack to its record */

/* One block of each origin is followed to its free, which tells a temporary from a variable. */
static struct watch {
    word block;
    struct python_origin *origin;
} watched[WATCHED_BLOCKS];

/* Small arrays come by the million, and each one flushes the first-level cache. So once there is
 * no more to learn about an origin, one word here has its context, below the rest of a hash. */
static word habits[1 << HABIT_BITS];

struct walk {
    bool is_direct; /* nothing can free the frames meanwhile, so they need no careful reading */
    bool has_failed;
    word frame;
    int left;
    word code, identity, offset; /* of the latest step */
};

void python_adopt(const struct module *module)
{
    struct symbols symbols = symbols_of(module->base, module->dynamic);
    if (module->base == loader_base)
        python.loader = (struct span){module->low, module->high};
    if (has_python || !find_function(&symbols, "_PyEval_EvalFrameDefault") ||
        find_function(&symbols, "_Py_DecRefShared") ||
        find_function(&symbols, "PyModule_Create2TraceRefs")) /* builds with other layouts */
        return;
    const ElfW(Sym) *version = next_definition(&symbols, "Py_Version", NULL);
    word number = version ? *(word *)(module->base + version->st_value) >> 16 : 0;
    if (!version && find_function(&symbols, "PyGC_Enable")) /* which came with 3.10 */
        number = 0x30a;
    python.thread_state = find_function(&symbols, "PyGILState_GetThisThreadState");
    python.holds_gil = find_function(&symbols, "PyGILState_Check");
    python.is_finalizing = find_function(&symbols, "Py_IsFinalizing")
                               ?: find_function(&symbols, "_Py_IsFinalizing");
    python.module = (struct span){module->low, module->high};
    if (!python.thread_state || !python.holds_gil || !python.is_finalizing)
        return;
    const struct python_layout *layout = shared_at(&log_file, offsetof(struct log, python));
    for (; layout && layout->minor; layout++)
        if (number == (0x300 | (word)layout->minor) &&
            (records || (records = table_create(RECORD_WORDS, 8)))) {
            python.layout = *layout;
            STORE(has_python, true);
        }
}

void python_forget(const struct module *module)
{
    if (module->low == python.module.low)
        STORE(has_python, false);
}

INLINE word mix(word hash, word value)
{
    hash = (hash ^ value) * GOLDEN;
    return hash ^ hash >> 32;
}

INLINE word word_at(const char *bytes, int offset)
{
    return *(const word *)(bytes + offset);
}

/* The bytes at an address, or a copy of them; null if they cannot be read. */
INLINE const char *view(const struct walk *walk, word address, word *copy, size_t size)
{
    if (LIKELY(walk->is_direct))
        return (const char *)address;
    return read_safely(address, copy, size) ? (const char *)copy : NULL;
}

INLINE word checked_word(struct walk *walk, word address)
{
    word copy;
    const char *bytes = address < SMALLEST_PAGE ? NULL : view(walk, address, &copy, sizeof copy);
    walk->has_failed |= !bytes;
    return bytes ? word_at(bytes, 0) : 0;
}

/* The main thread may finalize the interpreter, and free the frames of one that lacks the GIL. */
INLINE bool walk_begin(struct walk *walk, bool is_worth_care)
{
    word state = python.is_finalizing() ? 0 : python.thread_state();
    if (!state)
        return false;
    *walk = (struct walk){.left = MOST_WALKED};
    walk->is_direct = holds(main_stack, (word)__builtin_dwarf_cfa()) || python.holds_gil();
    if (!walk->is_direct && !is_worth_care)
        return false;
    walk->frame = checked_word(walk, state + python.layout.thread_frame);
    if (python.layout.cframe_frame >= 0)
        walk->frame = checked_word(walk, walk->frame + python.layout.cframe_frame);
    return walk->frame;
}

/* Steps to the next frame outwards. A function that calls itself counts once. */
INLINE bool walk_on(struct walk *walk)
{
    const struct python_layout *layout = &python.layout;
    word frame_copy[FRAME_HEADER / sizeof(word)], code_copy[CODE_HEADER / sizeof(word)];
    while (walk->frame && walk->left-- > 0) {
        const char *frame = view(walk, walk->frame, frame_copy, sizeof frame_copy);
        if (!frame)
            break;
        walk->frame = word_at(frame, layout->frame_previous);
        word address = word_at(frame, layout->frame_code) & ~3ul; /* 3.14 has flags there */
        if ((layout->frame_owner >= 0 && frame[layout->frame_owner] >= FIRST_MARKER_OWNER) ||
            !address || address == walk->code)
            continue;
        const char *code = view(walk, address, code_copy, sizeof code_copy);
        if (!code)
            break;
        word at = word_at(frame, layout->frame_instruction);
        long offset = layout->minor == 10 ? 2l * (int32_t)at
                                          : (long)(at - address) - layout->code_bytecode;
        walk->code = address;
        walk->offset = offset < 0 ? 0 : offset;
        /* A freed code object's address is used again, but hardly with all of these. */
        word names = word_at(code, layout->code_file) * GOLDEN + word_at(code, layout->code_name);
        word body = word_at(code, layout->code_lines) * GOLDEN + word_at(code, OBJECT_SIZE);
        walk->identity = mix(mix(address, names), body);
        return true;
    }
    return false;
}

/* Null once the log's Python part is full. No record straddles two windows. */
static void *new_record(size_t size, uint32_t *offset)
{
    size = (size + sizeof(word) - 1) & -sizeof(word);
    for (;;) {
        word start = __atomic_fetch_add(&shared_log->python_used, size, __ATOMIC_RELAXED);
        if (start + size > PYTHON_BYTES)
            return NULL;
        word place = offsetof(struct log, python[start]);
        if (place / WINDOW == (place + size - 1) / WINDOW)
            return LOG_PART(python[*offset = start]);
    }
}

INLINE word known_record(word hash)
{
    const word *entry = table_find(LOAD(records), RECORD_WORDS, hash | 1);
    return entry ? entry[1] : 0;
}

static word remember_record(word hash, word offset)
{
    lock(&process->tables_lock);
    const word *entry = table_add(&records, RECORD_WORDS, (word[]){hash | 1, offset});
    unlock(&process->tables_lock);
    return entry ? entry[1] : 0;
}

struct text {
    word data, size, width;
};

static struct text string_at(struct walk *walk, word field)
{
    word string = checked_word(walk, field), state = checked_word(walk, string + STRING_STATE);
    word width = state >> 2 & 7, length = checked_word(walk, string + OBJECT_SIZE);
    if (!(state & IS_COMPACT) || length > LONGEST_NAME)
        return (struct text){string, 0, 1};
    word data = state & IS_ASCII ? python.layout.ascii_data : python.layout.string_data;
    return (struct text){string + data, length * width, width};
}

static struct text bytes_at(struct walk *walk, word field)
{
    word bytes = checked_word(walk, field), size = checked_word(walk, bytes + OBJECT_SIZE);
    return (struct text){bytes + BYTES_DATA, size <= LONGEST_TABLE ? size : 0, 1};
}

/* The code object may be long gone when the recorder wants it, so it is copied now. */
static uint32_t record_code(struct walk *walk)
{
    const struct python_layout *layout = &python.layout;
    uint32_t offset = known_record(walk->identity);
    if (offset)
        return offset;
    word code = walk->code, first_line = checked_word(walk, code + layout->code_first_line / 8 * 8);
    struct text parts[] = {
        string_at(walk, code + layout->code_name), string_at(walk, code + layout->code_file),
        bytes_at(walk, code + layout->code_lines),
        layout->minor == 10 ? bytes_at(walk, code + layout->code_bytecode) : (struct text){0}};
    size_t size = parts[0].size + parts[1].size + parts[2].size + parts[3].size;
    struct python_code *record;
    if (walk->has_failed || !(record = new_record(sizeof *record + size, &offset)))
        return 0;
    *record = (struct python_code){layout->minor, first_line >> layout->code_first_line % 8 * 8,
                                   parts[0].width, parts[1].width, parts[0].size, parts[1].size,
                                   parts[2].size, parts[3].size};
    char *end = record->data;
    for (struct text *part = parts; part < parts + LENGTH(parts); end += part++->size)
        if (walk->is_direct)
            copy_bytes(end, (void *)part->data, part->size);
        else if (!read_safely(part->data, end, part->size))
            return 0;
    return remember_record(walk->identity, offset);
}

struct summary {
    word hash;
    uint32_t count;
    bool is_cut;
};

/* Of the stack that a walk is about to take. */
INLINE struct summary summarize(struct walk walk)
{
    struct summary summary = {0};
    for (; summary.count < MOST_STEPS && walk_on(&walk); summary.count++)
        summary.hash = mix(summary.hash + walk.offset, walk.identity);
    summary.is_cut = walk.frame;
    return summary;
}

/* 0 if there is no stack, or no room. */
static uint32_t record_stack(struct walk walk, struct summary summary)
{
    uint32_t count = summary.count, offset = known_record(summary.hash);
    if (!count || offset)
        return count ? offset : 0;
    struct python_stack *stack = new_record(sizeof *stack + count * sizeof *stack->steps, &offset);
    if (!stack)
        return 0;
    *stack = (struct python_stack){count, summary.is_cut};
    for (uint32_t index = 0; index < count; index++) {
        if (!walk_on(&walk) || !(stack->steps[index].code = record_code(&walk)))
            return 0;
        stack->steps[index].offset = walk.offset;
    }
    return remember_record(summary.hash, offset);
}

static struct watch *watch_of(word block)
{
    return &watched[block * GOLDEN >> 56];
}

/* A context in the high half, and its origin in the low half, which is 0 if it has none. */
static word find_origin(uint32_t native, uint32_t stack, enum allocation_kind kind, bool is_large)
{
    word hash = mix(mix(process->image, native), stack), plain = (word)native << 32;
    if (native <= NODE_CUT || !stack)
        return plain;
    uint32_t offset = known_record(hash);
    struct python_origin *origin;
    if (!offset && (origin = new_record(sizeof *origin, &offset))) {
        origin->stack = stack;
        offset = remember_record(hash, offset);
    }
    struct frame frame = {.registers.pc = PYTHON_NODE | offset, .site = offset / sizeof(word)};
    enum claim claim = is_large ? CLAIM_LARGE_BLOCK : CLAIM_SMALL_BLOCK;
    word context = offset ? context_below(native, &frame, kind, claim) : 0;
    return context ? context << 32 | offset : plain;
}

/* `habit` is 0 if the block must not start one. */
static __attribute__((noinline)) uint32_t learn(struct thread *thread, word block, size_t size,
                                                enum allocation_kind kind,
                                                const struct registers *caller, word habit)
{
    uint32_t native = context_of(&thread->stack_cache, &thread->stack, caller, kind, size);
    bool is_large = size >= LARGE_BLOCK;
    struct walk walk;
    if (!walk_begin(&walk, is_large))
        return native;
    word found = find_origin(native, record_stack(walk, summarize(walk)), kind, is_large);
    struct python_origin *origin;
    if (!block || !(uint32_t)found || !(origin = (void *)LOG_PART(python[(uint32_t)found])))
        return found >> 32;
    if (size > origin->largest + (origin->largest >> GROWTH_BITS) &&
        (origin->kind || !origin->largest)) {
        origin->largest = size;
        if (python.holds_gil() || kind == KIND_CALLOC) /* NumPy lets go of it for zeros */
            describe_array(origin, size, caller);
    }
    if (!origin->freed_at && kind != KIND_REALLOC) {
        STORE(watch_of(block)->origin, origin);
        STORE(watch_of(block)->block, block);
    } else if (habit) {
        STORE(habits[habit >> (64 - HABIT_BITS)], habit << CONTEXT_BITS | found >> 32);
    }
    return found >> 32;
}

/* The same for sizes that are less than an eighth apart. */
INLINE word size_class(size_t size)
{
    int dropped = 63 - __builtin_clzl(size | SMALLEST_PYTHON_BLOCK) - GROWTH_BITS;
    return size >> dropped << dropped;
}

uint32_t python_context(struct thread *thread, word block, size_t size, enum allocation_kind kind,
                        const struct registers *caller)
{
    /* The loader may be half way through growing the thread-local storage that Python reads. And
     * the interpreter's own modest blocks, such as those of every import, are no one's buffers. */
    bool is_large = size >= LARGE_BLOCK;
    struct walk walk;
    if (is_large && !holds(python.loader, caller->pc))
        return learn(thread, block, size, kind, caller, 0);
    if (holds(python.loader, caller->pc) || holds(python.module, caller->pc) ||
        !walk_begin(&walk, false))
        return context_of(&thread->stack_cache, &thread->stack, caller, kind, size);
    /* One bytecode that calls from the same place and depth again has taken the same way there.
     * That spares small arrays the native stack, which would cost more than their arithmetic. */
    word call = mix(mix(process->image + kind, size_class(size)), caller->pc ^ caller->sp << 16);
    word habit = mix(summarize(walk).hash, call);
    word context = LOAD(habits[habit >> (64 - HABIT_BITS)]) ^ habit << CONTEXT_BITS;
    return LIKELY(context < NODES) ? context : learn(thread, block, size, kind, caller, habit);
}

void python_block_ends(word block, bool is_freed)
{
    struct watch *watch = watch_of(block);
    if (LIKELY(LOAD(watch->block) != block))
        return;
    struct python_origin *origin = LOAD(watch->origin);
    struct walk walk;
    if (SWAP_IF(watch->block, block, 0) && is_freed && !origin->freed_at && walk_begin(&walk, true))
        STORE(origin->freed_at, record_stack(walk, summarize(walk)));
}
