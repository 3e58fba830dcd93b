/* treering: a CUDA caching allocator on the driver's virtual memory API.
 *
 * This header is what most programs need. The others in this folder add the rest. A program
 * built against these works with every later release; that does not hold for internal/.
 *
 * Every function but treering_destroy is thread-safe, and none needs a current CUDA context or
 * changes it. A function that fails changes no live block, and treering_last_error() says why.
 */
#ifndef TREERING_TREERING_H
#define TREERING_TREERING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TREERING_API __attribute__((visibility("default")))
#define TREERING_MAX_DEVICES 64
#define TREERING_MAX_SITES 65536
/* Every block starts on a multiple of this, and occupies its size rounded up to one. */
#define TREERING_ALIGNMENT 512
/* This much behind a block can be read, unless a request would fail for it or the block is from a
 * pool's backing. Some kernels read a little past the end. */
#define TREERING_READABLE_BYTES 4096

typedef struct treering_allocator treering_allocator;
typedef struct treering_pool treering_pool;
/* The same type as CUstream and cudaStream_t. It must belong to its device's primary context, or
 * to a green context. NULL is the legacy default stream, however the caller was compiled. */
typedef struct CUstream_st *treering_stream;

/* Later releases may add failures. */
typedef enum treering_status {
    TREERING_OK = 0,
    TREERING_OUT_OF_MEMORY = 1,
    TREERING_OUT_OF_HOST_MEMORY = 2,
    TREERING_INVALID_ARGUMENT = 3,
    TREERING_INVALID_POINTER = 4, /* freed already, or never allocated here */
    TREERING_NO_DRIVER = 5,
    TREERING_NO_DEVICE = 6,
    TREERING_UNSUPPORTED = 7, /* such as a device whose virtual memory API is missing or broken */
    TREERING_DRIVER_ERROR = 8,
    TREERING_FORKED = 9, /* the device was in use before fork(), so this process cannot use it */
    TREERING_CORRUPT = 10,
    TREERING_PAUSED = 11, /* the memory is of a tag that is paused */
    TREERING_BUSY = 12    /* not while a capture is under way, or another process has the memory */
} treering_status;

/* Describes the calling thread's last failure. Valid until its next one. */
TREERING_API const char *treering_last_error(void);

enum treering_flags {
    /* Never map a page at two addresses. Free pages then move by being released and created. */
    TREERING_NO_STITCHING = 1,
    /* Stitch whole pages only, so that no two live blocks reach one page through two addresses.
     * This is the default, and it overrides the next. */
    TREERING_NO_SHARED_PAGES = 2,
    /* Stitch partly used pages too. NVIDIA does not promise that this is coherent. */
    TREERING_SHARED_PAGES = 4
};

/* Does not touch CUDA: the driver is loaded, and each device probed, on first use. */
TREERING_API treering_status treering_create(unsigned flags, treering_allocator **allocator);
/* Waits for the devices and returns all memory, live blocks and pools included. */
TREERING_API void treering_destroy(treering_allocator *allocator);
/* Loads the driver and tries the whole mapping sequence on the device, as first use would. */
TREERING_API treering_status treering_probe(treering_allocator *allocator, int device);

/* The block may be used by work queued on the stream from now on. Size 0 gives NULL. */
TREERING_API treering_status treering_alloc(treering_allocator *allocator, int device,
                                            size_t size_bytes, treering_stream stream,
                                            void **pointer);

/* Start from all zeros, as an initialiser does. */
typedef struct treering_request {
    size_t size_bytes;
    treering_stream stream;
    treering_pool *pool; /* NULL for the device's own heap */
    int device;
    uint32_t site; /* your number for where this is allocated, below TREERING_MAX_SITES; or 0 */
    /* Promises that the stream is never destroyed before the allocator. Without the promise, the
     * allocator uses a stream only during calls that name it. With it, requests are faster and
     * other streams get this one's freed memory sooner. NULL needs no promise. */
    bool stream_is_permanent;
    uint32_t future; /* must be 0; later releases put flags here */
} treering_request;

TREERING_API treering_status treering_alloc_request(treering_allocator *allocator,
                                                    const treering_request *request,
                                                    void **pointer);

/* Work already queued on the block's streams may go on using it. NULL is ignored. */
TREERING_API treering_status treering_free(treering_allocator *allocator, void *pointer);

/* Declares that another stream, of any device, uses the block. Once freed, the block is not
 * reused until the work queued there by then has finished. */
TREERING_API treering_status treering_record_stream(treering_allocator *allocator, void *pointer,
                                                    int stream_device, treering_stream stream,
                                                    bool stream_is_permanent);

/* Returns every wholly free page to the driver, after waiting for the work that may touch it.
 * One may stay behind a block, for TREERING_READABLE_BYTES.
 * While a capture is under way it does nothing, since even unmapping may wait. */
TREERING_API treering_status treering_trim(treering_allocator *allocator, int device);

/* Refuses to grow the device's reserved bytes past the limit. SIZE_MAX lifts it. */
TREERING_API treering_status treering_set_limit(treering_allocator *allocator, int device,
                                                size_t limit_bytes);

/* Starts the next generation, on every device, and returns its number. The first is 0. */
TREERING_API uint32_t treering_tick(treering_allocator *allocator);

/* Lets kernels on `peer` reach the memory of `device`, whenever it was or will be mapped. */
TREERING_API treering_status treering_enable_peer_access(treering_allocator *allocator, int device,
                                                         int peer);

#ifdef __cplusplus
}
#endif
#endif
