/* What the harness knows of a block from its own requests, never from the allocator's records. */
#ifndef STRESS_BLOCK_H
#define STRESS_BLOCK_H

#include <treering/pause.h>

#include "lane.h"

enum { MAX_BLOCK_LANES = 3 };

/* Names one pool for the whole run, and travels as its user data. 0 is the device's own heap. */
typedef uintptr_t pool_id;

enum place { ON_DEVICE, PAUSED, ON_HOST };

struct block {
    struct pattern pattern; /* covers the size as rounded */
    uint64_t requested_bytes;
    pool_id pool;
    pool_id baked_by; /* the pool of a graph that goes on using the block once it is freed */
    treering_tag tag;
    enum place place;
    int device;
    uint32_t site;
    /* Equal, unless another thread ticked during the request. */
    uint32_t earliest_generation, latest_generation;
    size_t lane_count;
    struct block_lane {
        struct lane *lane;
        uint32_t opening;
        bool reads;           /* false for a lane of another device that has no access */
    } lanes[MAX_BLOCK_LANES]; /* its own, then those it was recorded on */
};

#endif
