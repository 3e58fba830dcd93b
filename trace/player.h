/* Plays trace records through a treering allocator on the simulator.
 *
 * What an allocator may reuse depends on how far each stream has got, which a recording shows only
 * in places. So the player queues one operation for each allocation, as a kernel would follow it,
 * and lets the simulator finish them late as it does for a real job. Where the recording does tell,
 * it decides: a stream is held from a TRACE_DEFER until its TRACE_DONE, and drained at TRACE_IDLE
 * and TRACE_SYNC.
 *
 * Records come from users' files, so any bytes at all give a result or an error. */
#ifndef TREERING_TRACE_PLAYER_H
#define TREERING_TRACE_PLAYER_H

#include <treering/inspect.h>

typedef struct trace_player trace_player;

typedef enum trace_play_status {
    TRACE_PLAY_OK,
    TRACE_PLAY_BAD_RECORD, /* the recording is at fault */
    TRACE_PLAY_FAILED      /* the host, the simulator or the allocator is */
} trace_play_status;

/* What the recording says about one device, and the requests that did not fit when played.
 * Needed bytes are such a request plus those that were live. */
typedef struct trace_device_facts {
    int recorded_device; /* devices are simulated in order of first use, from 0 */
    uint64_t recorded_peak_reserved_bytes;
    uint64_t recorded_refusals;
    uint64_t recorded_refusal_needed_bytes;
    uint64_t failures;
    uint64_t first_failure_allocation;
    uint64_t first_failure_bytes;
    uint64_t first_failure_needed_bytes;
    uint32_t first_failure_generation;
} trace_device_facts;

typedef struct trace_facts {
    uint64_t events; /* allocations, frees and uses on other streams */
    uint64_t allocations;
    uint64_t streams;
    uint32_t generation;
    int device_count;
    trace_device_facts devices[TREERING_MAX_DEVICES];
} trace_facts;

/* Runs before each generation begins. */
typedef void trace_tick_hook(treering_allocator *allocator, const trace_facts *facts);

/* The hook may be NULL. Returns NULL when out of memory. */
trace_player *trace_player_create(treering_allocator *allocator, trace_tick_hook *before_tick);

/* Plays the whole records among the bytes, and tells how many bytes those were. */
trace_play_status trace_player_feed(trace_player *player, const uint8_t *bytes, size_t size_bytes,
                                    size_t *used_bytes);

/* Describes the last status other than TRACE_PLAY_OK. */
const char *trace_player_error(const trace_player *player);
const trace_facts *trace_player_facts(const trace_player *player);

/* Destroys the allocator too, which has to go before the streams that the player made. */
void trace_player_destroy(trace_player *player);

#endif
