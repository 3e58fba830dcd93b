/* An extent is a range of bytes, named by its home address: where its pages were first mapped.
 *
 * Extents tile every region, so each physical byte is in exactly one. That is the whole defence
 * against aliases: a stitched block owns the extents of its bytes like any other block, and a view
 * is only another way to reach them.
 */
#ifndef TR_EXTENT_H
#define TR_EXTENT_H

#include "common.h"

typedef enum tr_extent_state {
    TR_EXTENT_FREE,
    TR_EXTENT_LIVE,    /* a block, or the first part of a stitched one */
    TR_EXTENT_PENDING, /* a freed block that recorded streams may still be using */
    TR_EXTENT_PART,    /* a later part of a stitched block */
    TR_EXTENT_UNMAPPED,
    TR_EXTENT_GUARD /* see guards.h */
} tr_extent_state;

typedef struct tr_extent {
    uint64_t address;
    uint64_t size_bytes;
    struct tr_extent *before, *after; /* neighbours in the region */
    struct tr_free_index *index;      /* the one that lists it, if any */
    struct tr_extent *previous;       /* in its size class */
    struct tr_extent *next;           /* in its size class, or the block's next part */
    uint64_t epoch;                   /* of its latest free, see fences.h */
    struct tr_region *region;
    tr_extent_state state;
    uint32_t size_class; /* while it is listed */

    /* The rest describes a block. */
    struct tr_lane *lane;
    struct tr_use *uses; /* streams recorded on a live block */
    struct tr_view *view;
    uint64_t pointer; /* what the user holds: `address`, or a place in the view */
    uint64_t requested_bytes;
    uint32_t waiting_count; /* recorded streams that a pending block still waits for */
    bool small;             /* goes back to the free memory for small blocks */
    bool plain;    /* not stitched, recorded on a stream, among the other size, tagged or spilled */
    bool exported; /* kept for tagged blocks only */
} tr_extent;

static inline uint64_t tr_extent_end(const tr_extent *extent) {
    return extent->address + extent->size_bytes;
}

/* May be more than the block was given: all of its last page, or all of its segment. */
static inline uint64_t tr_occupied_bytes(const tr_extent *block) {
    assert(!block->index);
    uint64_t size_bytes = 0;
    for (const tr_extent *part = block; part; part = part->next) {
        size_bytes += part->size_bytes;
    }
    return size_bytes;
}

/* The extent of the same region that contains the address, found by walking from this one. */
static inline tr_extent *tr_extent_seek(tr_extent *extent, uint64_t address) {
    while (address < extent->address) {
        extent = extent->before;
    }
    while (address >= tr_extent_end(extent)) {
        extent = extent->after;
    }
    return extent;
}

#endif
