/* The bytes of a piece of memory, stored by description: sorted extents, each a repeating pattern
 * or a slice of an immutable blob, with zeros in between. A fill or a device-to-device copy costs
 * the same whatever its size, and only bytes that came from the host take host memory. That is how
 * an 80 GiB device fits in a small machine without skipping any copy. */
#ifndef SIM_CONTENTS_H
#define SIM_CONTENTS_H

#include "device/state.h"

typedef struct {
    struct sim_extent *extents;
    size_t count, capacity;
} sim_contents;

/* Zeroes whatever in [start, end) was written by an operation older than `sequence`. */
void sim_contents_clear(sim_contents *contents, uint64_t start, uint64_t end, uint64_t sequence);

/* These two extend `contents`, which must hold nothing from `start` on. */
void sim_contents_append_pattern(sim_contents *contents, uint64_t start, uint64_t size_bytes,
                                 uint64_t pattern);
void sim_contents_append_bytes(sim_contents *contents, uint64_t start, const void *bytes,
                               uint64_t size_bytes);

/* Copies between two different contents, stamping what it writes with `sequence`. */
void sim_contents_copy(sim_contents *to, uint64_t to_start, const sim_contents *from,
                       uint64_t from_start, uint64_t size_bytes, uint64_t sequence);

/* Writes the range to `bytes`. The sparse form skips the zeros, for memory that is zero already. */
void sim_contents_read(const sim_contents *contents, uint64_t start, void *bytes,
                       uint64_t size_bytes, bool sparse);

/* Whether the whole range is one pattern, which may be zero, and if so its first eight bytes. */
bool sim_contents_is_pattern(const sim_contents *contents, uint64_t start, uint64_t size_bytes,
                             uint64_t *pattern);

/* How many bytes of the range lie in extents. */
uint64_t sim_contents_count_bytes(const sim_contents *contents, uint64_t start,
                                  uint64_t size_bytes);

/* Where the extent that holds `offset` ends, or `offset` if none does. */
uint64_t sim_contents_extent_end(const sim_contents *contents, uint64_t offset);

void sim_contents_free(sim_contents *contents);

#endif
