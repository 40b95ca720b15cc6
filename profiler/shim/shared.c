#include "shared.h"

#include "text.h"

#include <unistd.h>

enum { SHORT_HOP = 4 }; /* in windows; longer ones need address space to spare */

/* Null unless the file's name is the address's: once the recorder has gone, its pid may be another
 * process's. */
const char *shared_path(const struct shared_file *file)
{
    const char *colon = find_either(file->address, ':', ':');
    char target[128] = "", name[LONGEST_ADDRESS] = "";
    if (!*colon || SYSTEM_CALL(readlinkat, AT_FDCWD, colon + 1, target, sizeof target - 1) < 0)
        return NULL;
    copy_bytes(name, file->address, colon - file->address);
    const char *memory = after_prefix(target, "/memfd:");
    return memory && after_prefix(memory, name) ? colon + 1 : NULL;
}

static void publish(struct shared_file *file, word index, char *window)
{
    char *absent = NULL;
    if (window && !SWAP_IF(file->windows[index], absent, window))
        SYSTEM_CALL(munmap, window, WINDOW);
}

static void map_by_path(struct shared_file *file, word least_size, word first, word second)
{
    const char *path = shared_path(file);
    long descriptor = path ? SYSTEM_CALL(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return;
    if (SYSTEM_CALL(lseek, descriptor, 0, SEEK_END) >= (long)least_size)
        for (word index = first; !LOAD(file->windows[index]); index = second) {
            char *window =
                map_memory(WINDOW, MAP_SHARED | MAP_NORESERVE, descriptor, index * WINDOW);
            if (!window)
                break;
            SYSTEM_CALL(madvise, window, WINDOW, MADV_DONTDUMP);
            publish(file, index, window);
        }
    SYSTEM_CALL(close, descriptor);
}

/* Returns the first window, or null. The one with the offset `next_needed` is mapped as well. */
void *shared_open(struct shared_file *file, const char *address, word least_size, word next_needed)
{
    if (!address || text_length(address) >= sizeof file->address)
        return NULL;
    append_text(file->address, address);
    map_by_path(file, least_size, 0, next_needed / WINDOW);
    return file->windows[0];
}

/* With an old size of 0, mremap maps a shared file again, from the same offset and to any length.
 * That needs no descriptor, so it works after a change of user or of root. */
static char *map_from_earlier_window(struct shared_file *file, word wanted)
{
    word start = wanted;
    while (!LOAD(file->windows[--start]))
        ;
    char *window = file->windows[start];
    word longest = wanted - start > SHORT_HOP ? spare_address_space() / WINDOW : 0;
    longest = longest > SHORT_HOP ? longest : SHORT_HOP;
    for (word index = start, hop; window && index < wanted; index += hop) {
        hop = wanted - index < longest ? wanted - index : longest;
        word size = (hop + 1) * WINDOW;
        char *longer = adopt_mapping(SYSTEM_CALL(mremap, window, 0, size, MREMAP_MAYMOVE), size);
        if (index != start)
            SYSTEM_CALL(munmap, window, WINDOW);
        if (longer)
            SYSTEM_CALL(munmap, longer, hop * WINDOW);
        window = longer ? longer + hop * WINDOW : NULL;
    }
    return window;
}

/* Takes no lock, so a signal handler may call it. */
char *shared_map(struct shared_file *file, word index)
{
    publish(file, index, map_from_earlier_window(file, index));
    if (!LOAD(file->windows[index])) /* emulators refuse that mremap */
        map_by_path(file, 0, index, index);
    return LOAD(file->windows[index]);
}
