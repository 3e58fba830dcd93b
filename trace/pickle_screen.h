/* Reads a pickle's instructions without running them, to decide whether Python may load it.
 *
 * Refusing globals keeps a pickle from running code, but a few bytes can still crash or stall the
 * unpickler: a huge memo index or string length makes it allocate gigabytes, hashing a deep tuple
 * overflows the C stack, and hashing a tuple that shares its parts takes exponential time. The
 * screen admits only lists, tuples, dictionaries with plain keys, and scalars, and adds up roughly
 * what they will occupy. It is in C because a snapshot has about fifty instructions for each event.
 */
#ifndef TREERING_TRACE_PICKLE_SCREEN_H
#define TREERING_TRACE_PICKLE_SCREEN_H

#include <treering/treering.h>

typedef struct treering_pickle_screen treering_pickle_screen;

/* treering/replay/pickles.py mirrors these. */
typedef enum treering_pickle_verdict {
    TREERING_PICKLE_WANTS_MORE,
    TREERING_PICKLE_SAFE,
    TREERING_PICKLE_MALFORMED,
    TREERING_PICKLE_HAS_GLOBAL,
    TREERING_PICKLE_NOT_PLAIN, /* sets, buffers, or keys other than text and small integers */
    TREERING_PICKLE_TOO_DEEP,
    TREERING_PICKLE_VALUE_TOO_LONG,
    TREERING_PICKLE_TOO_LARGE
} treering_pickle_verdict;

/* `max_depth` is at most 127. Returns NULL when out of memory. */
TREERING_API treering_pickle_screen *treering_pickle_screen_create(unsigned max_depth,
                                                                   size_t max_value_bytes,
                                                                   uint64_t max_memory_bytes);

/* Screens the whole instructions among the bytes, and tells how many bytes those were. After
 * TREERING_PICKLE_WANTS_MORE, pass the rest again with what follows. Any other verdict is final. */
TREERING_API treering_pickle_verdict treering_pickle_screen_feed(treering_pickle_screen *screen,
                                                                 const uint8_t *bytes,
                                                                 size_t size_bytes,
                                                                 size_t *used_bytes);

TREERING_API void treering_pickle_screen_destroy(treering_pickle_screen *screen);

#endif
