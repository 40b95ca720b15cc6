/* Memory shared with the recorder. It is mapped in windows as they are needed, because address
 * space counts against the program's `ulimit -v` and, after mlockall, its locked memory. */
#pragma once

#include "kernel.h"

enum { WINDOW = 512 << 10, MOST_WINDOWS = 2056, LONGEST_ADDRESS = 96 };

struct shared_file {
    char address[LONGEST_ADDRESS]; /* "NAME:/proc/PID/fd/N" */
    char *windows[MOST_WINDOWS];
};

const char *shared_path(const struct shared_file *file);
void *shared_open(struct shared_file *file, const char *address, word least_size, word next_needed);
char *shared_map(struct shared_file *file, word index);

INLINE bool is_mapped(struct shared_file *file, word offset)
{
    return LOAD(file->windows[offset / WINDOW]);
}

/* Call this before writing. Unlike a write, a read that faults maps the pages around too. */
INLINE void map_neighbours(const void *place)
{
    (void)*(const volatile char *)place;
}

/* Null if there is no room to map it. No record straddles two windows. */
INLINE void *shared_at(struct shared_file *file, word offset)
{
    char *window = LOAD(file->windows[offset / WINDOW]);
    if (UNLIKELY(!window) && !(window = shared_map(file, offset / WINDOW)))
        return NULL;
    return window + offset % WINDOW;
}
