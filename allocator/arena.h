/* An arena gives physical pages their home addresses.
 *
 * It reserves regions of address space and maps new pages side by side at its frontier. Addresses
 * that pages have left are used again only when fresh ones run out, because NCCL and RDMA cache
 * their registrations by address. Functions that reach the driver need the context's scope.
 */
#ifndef TR_ARENA_H
#define TR_ARENA_H

#include "carve.h"
#include "vmm.h"

typedef struct tr_arena {
    tr_vmm *vmm;
    tr_slab *records;
    treering_pool *pool; /* the owner, or NULL for the heap */
    bool small;
    uint64_t mapped_bytes;
    tr_region *regions;
    tr_extent *frontier; /* unmapped and unlisted; may be NULL */
    tr_free_index gaps;  /* the other unmapped extents */
} tr_arena;

/* What could go back to the driver, or to the backing, of a free extent. */
uint64_t tr_releasable_bytes(const tr_extent *extent);

/* Maps new pages, all but the last of `page_bytes`, and returns them as one unlisted free extent.
 * A new region, if one is needed, has `region_bytes` where the address space allows. */
treering_status tr_arena_grow(tr_arena *arena, uint64_t size_bytes, uint64_t page_bytes,
                              uint64_t region_bytes, tr_extent **extent);
/* Releases an unlisted extent of whole pages, which no view and no queued work may refer to. */
void tr_arena_shrink(tr_arena *arena, tr_extent *extent);

/* The same two for memory that was mapped by someone else. Removal takes the region's one extent.
 */
treering_status tr_arena_add_segment(tr_arena *arena, uint64_t address, uint64_t size_bytes,
                                     tr_extent **extent);
void tr_arena_remove_segment(tr_arena *arena, tr_extent *extent);

/* Grants the current peers access to every page. */
treering_status tr_arena_grant(tr_arena *arena);
/* Gives up the regions that have no pages. */
void tr_arena_drop_empty_regions(tr_arena *arena);
/* Releases everything, whatever its state. */
void tr_arena_destroy(tr_arena *arena);

#endif
