/* The streams that a device's heap knows.
 *
 * A stream that is not permanent may be destroyed at any moment, and its handle given to another.
 * It is known by its unique id, and fenced with an event on the whole context.
 */
#ifndef TR_STREAMS_H
#define TR_STREAMS_H

#include "driver.h"
#include "lock.h"

enum { TR_STREAM_BUCKET_BITS = 7 };

typedef enum tr_stream_kind {
    TR_STREAM_PERMANENT,
    TR_STREAM_BY_ID,
    TR_STREAM_CAPTURING /* not permanent, and its id cannot be asked for during a capture */
} tr_stream_kind;

/* A device that streams belong to: the heap's own, or one whose stream was recorded on a block. */
typedef struct tr_stream_home {
    tr_context context;
    struct tr_fence *spare_fences;
    const _Atomic unsigned *capture_count; /* nothing may be recorded or queried unless 0 */
} tr_stream_home;

typedef struct tr_stream {
    CUstream handle;
    uint64_t key;
    tr_stream_kind kind;
    tr_stream_home *home;
    struct tr_lane *lane; /* its free memory in the heap; NULL until it allocates there */
    size_t reference_count;
    uint64_t finished_epoch;
    struct tr_fence *oldest_fence, *newest_fence;
    size_t fence_count;
    struct tr_use *oldest_use, *newest_use; /* pending blocks that wait for it */
    struct tr_stream *next, *next_in_bucket;
} tr_stream;

typedef struct tr_streams {
    uint64_t epoch;
    tr_stream *all;
    tr_stream_home *own_home;
    const _Atomic unsigned *capture_counts; /* by device */
    /* Open while fences.c calls the driver. A visitor reads only `homes` and these. */
    tr_lock *door;
    const tr_stream_home *entered_home; /* whose streams those calls are about, or NULL */
    _Atomic uint64_t wait_count, synchronization_count;
    tr_stream *buckets[1 << TR_STREAM_BUCKET_BITS];
    tr_stream_home *homes[TREERING_MAX_DEVICES];
} tr_streams;

treering_status tr_streams_open(tr_streams *streams, int device,
                                const _Atomic unsigned *capture_counts);
void tr_streams_close(tr_streams *streams);

/* Finds or adds a stream. The handle must be valid during the call. */
treering_status tr_streams_get(tr_streams *streams, int device, CUstream handle, bool permanent,
                               tr_stream **stream);
void tr_streams_forget(tr_streams *streams, tr_stream *stream);

/* Most calls on a stream invalidate its capture. Needs the context's scope. */
static inline bool tr_is_open_to_queries(CUstream handle) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return tr_cuda.cuStreamIsCapturing(handle, &capture) == CUDA_SUCCESS &&
           capture == CU_STREAM_CAPTURE_STATUS_NONE;
}

static inline bool tr_streams_capturing(const tr_streams *streams) {
    return *streams->own_home->capture_count > 0;
}

#endif
