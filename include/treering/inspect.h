/* Looking into an allocator: statistics, the layout of its memory, and events as they happen. */
#ifndef TREERING_INSPECT_H
#define TREERING_INSPECT_H

#include "treering.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Statistics count requests up to this size as small. */
#define TREERING_SMALL_BYTES (1u << 20)

enum treering_size_kind { TREERING_ALL, TREERING_SMALL, TREERING_LARGE, TREERING_KIND_COUNT };

typedef struct treering_gauge {
    uint64_t current;
    uint64_t peak;
    uint64_t added;
    uint64_t removed;
} treering_gauge;

/* Covers the device's heap and its pools. Gauges are indexed by treering_size_kind. */
typedef struct treering_stats {
    treering_gauge blocks[TREERING_KIND_COUNT];
    treering_gauge requested_bytes[TREERING_KIND_COUNT];
    treering_gauge allocated_bytes[TREERING_KIND_COUNT]; /* rounded to TREERING_ALIGNMENT */
    /* Live, or freed and still waiting for a recorded stream. */
    treering_gauge active_blocks[TREERING_KIND_COUNT];
    treering_gauge active_bytes[TREERING_KIND_COUNT];
    /* Physical memory, each page once. */
    treering_gauge reserved_bytes[TREERING_KIND_COUNT];
    treering_gauge pages[TREERING_KIND_COUNT];
    /* Free, but in a page that is partly used. Sampled by each call of treering_get_stats. */
    treering_gauge stranded_ranges[TREERING_KIND_COUNT];
    treering_gauge stranded_bytes[TREERING_KIND_COUNT];
    uint64_t pool_reserved_bytes;
    uint64_t pool_free_bytes;
    uint64_t largest_free_bytes; /* the most that a request could get without growing the heap */
    uint64_t limit_bytes;
    uint64_t address_space_bytes;
    uint64_t host_bytes; /* bookkeeping, of every allocator and ledger in the process */
    uint64_t view_count;
    uint64_t stitched_allocations;
    uint64_t retries; /* requests that the driver or the limit refused at first */
    uint64_t out_of_memory_count;
    uint64_t waits;                        /* times that the host waited for one stream */
    uint64_t device_synchronizations;      /* times that it waited for the whole device */
    uint64_t all_time_peak_reserved_bytes; /* outlasts treering_reset_peaks */
} treering_stats;

/* All zeros, but for the limit and host_bytes, for a device that has not been used. */
TREERING_API treering_status treering_get_stats(treering_allocator *allocator, int device,
                                                treering_stats *stats);
TREERING_API treering_status treering_reset_peaks(treering_allocator *allocator, int device);
TREERING_API treering_status treering_reset_totals(treering_allocator *allocator, int device);
/* Restarts all_time_peak_reserved_bytes, and the ledger's peaks, on every device. */
TREERING_API void treering_restart_all_time_peaks(treering_allocator *allocator);

/* The allocator's memory calls to the driver, on all devices. */
typedef struct treering_driver_calls {
    uint64_t address_reserve, address_free, create, release, map, unmap, set_access;
    uint64_t set_access_handles, unmap_handles; /* these two are charged by the handle */
    uint32_t last_call_generation;
} treering_driver_calls;

TREERING_API void treering_get_driver_calls(treering_allocator *allocator,
                                            treering_driver_calls *calls);

typedef enum treering_span_state {
    TREERING_SPAN_FREE,
    TREERING_SPAN_LIVE,
    TREERING_SPAN_PENDING
} treering_span_state;

typedef struct treering_span {
    uint64_t address;
    uint64_t size_bytes;
    uint64_t requested_bytes; /* this, generation and site are 0 unless the span is live */
    treering_stream stream;
    treering_pool *pool;
    uint32_t generation;
    uint32_t site;
    treering_span_state state;
    bool small; /* lies among the blocks that are kept apart for being small */
    bool stitched;
    bool starts_segment; /* otherwise it begins where the span before it ended */
} treering_span;

/* Visits every reserved byte once. A stitched block is a segment of its own, and its bytes are
 * left out where else they are mapped. The visitor must not call the allocator. */
typedef void treering_visitor(void *context, const treering_span *span);
TREERING_API treering_status treering_walk(treering_allocator *allocator, int device,
                                           treering_visitor *visit, void *context);

/* Describes the live block that contains the address. Fast only for a block's first byte. */
TREERING_API treering_status treering_find(treering_allocator *allocator, const void *address,
                                           int *device, treering_span *span);

/* Checks every invariant of the device's bookkeeping, in time proportional to its size. */
TREERING_API treering_status treering_check(treering_allocator *allocator, int device);

typedef enum treering_event_kind {
    TREERING_EVENT_ALLOC,
    TREERING_EVENT_FREE,
    TREERING_EVENT_FREE_COMPLETED, /* at once, unless the block was recorded on other streams */
    TREERING_EVENT_RECORD_STREAM,
    TREERING_EVENT_STREAM_IDLE, /* all that the stream had freed was seen to be finished */
    TREERING_EVENT_MAP,         /* physical memory was added at this address */
    TREERING_EVENT_UNMAP,
    TREERING_EVENT_OUT_OF_MEMORY,
    TREERING_EVENT_TRIM,
    TREERING_EVENT_TICK, /* device is -1 */
    /* treering_walk stops, or starts, showing bytes at this address. They come just before a
     * stitched block's ALLOC, and just after its FREE_COMPLETED. Reserved bytes do not change. */
    TREERING_EVENT_MOVE_OUT,
    TREERING_EVENT_MOVE_IN
} treering_event_kind;

typedef struct treering_event {
    treering_event_kind kind;
    int device;
    uint64_t address;
    uint64_t size_bytes; /* as requested, for a block */
    treering_stream stream;
    treering_pool *pool;
    uint32_t generation; /* the current one */
    uint32_t site;
    uint64_t allocated_bytes; /* the device's totals after the event */
    uint64_t reserved_bytes;
} treering_event;

/* An observer runs on the calling thread under the device's lock, so it sees each device's events
 * in their true order, and must not call the allocator or wait for a thread that might. There is
 * room for four. Different devices' events, and ticks, may come at the same time. Once removal
 * returns, the observer is no longer running. */
typedef void treering_observer(void *context, const treering_event *event);
TREERING_API treering_status treering_add_observer(treering_allocator *allocator,
                                                   treering_observer *observe, void *context);
TREERING_API void treering_remove_observer(treering_allocator *allocator,
                                           treering_observer *observe, void *context);

/* Bytes that the process has allocated from jemalloc. False where it does not run on jemalloc. */
TREERING_API bool treering_host_heap_bytes(uint64_t *allocated_bytes);

#ifdef __cplusplus
}
#endif
#endif
