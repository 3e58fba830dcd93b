#include "private_pool.h"

#include <inttypes.h>

#include "host.h"
#include "pages.h"
#include "pending.h"

/* A backing is called rarely, as it may be slow: requests below half of this share a segment. */
#define SHARED_SEGMENT_BYTES (20 * TR_MIB)

treering_status tr_pool_create(tr_heap *heap, const treering_backing *backing, void *user_data,
                               treering_pool **created) {
    treering_pool *pool = tr_host_alloc(sizeof *pool);
    if (!pool) {
        return TR_NO_HOST_MEMORY();
    }
    if (backing) {
        pool->backing = *backing;
    }
    pool->heap = heap;
    pool->user_data = user_data;
    pool->next = heap->pools;
    heap->pools = *created = pool;
    return TREERING_OK;
}

/* A backing may wait for the GPU, as cudaMalloc and cudaFree do. */
static uint64_t allocate_from_backing(const treering_pool *pool, uint64_t size_bytes,
                                      CUstream stream) {
    const tr_vmm *vmm = &pool->heap->vmm;
    tr_door_open(vmm->door);
    void *base =
        pool->backing.allocate(pool->backing.context, size_bytes, vmm->context.ordinal, stream);
    tr_door_shut(vmm->door);
    return (uintptr_t)base;
}

static void release_to_backing(const tr_lane *lane, uint64_t address, uint64_t size_bytes) {
    const treering_pool *pool = lane->pool;
    const tr_vmm *vmm = &pool->heap->vmm;
    tr_door_open(vmm->door);
    pool->backing.release(pool->backing.context, (void *)(uintptr_t)address, size_bytes,
                          vmm->context.ordinal, lane->stream->handle);
    tr_door_shut(vmm->door);
}

void tr_pool_destroy(treering_pool *pool) {
    treering_pool **link = &pool->heap->pools;
    while (*link != pool) {
        link = &(*link)->next;
    }
    *link = pool->next;
    for (const tr_lane *lane = pool->lanes; lane && pool->backing.allocate; lane = lane->next) {
        for (int small = 0; small <= 1; small++) {
            for (tr_region *region = lane->arenas[small].regions; region; region = region->next) {
                if (!region->pages) {
                    release_to_backing(lane, region->address, region->size_bytes);
                }
            }
        }
    }
    tr_heap_destroy_lanes(pool->heap, pool);
    if (pool->backing.finish) {
        tr_door_open(pool->heap->vmm.door);
        pool->backing.finish(pool->backing.context);
        tr_door_shut(pool->heap->vmm.door);
    }
    tr_host_free(pool, sizeof *pool);
}

static void *allocate_plainly(void *context, size_t size_bytes, int device, CUstream stream) {
    (void)context, (void)device, (void)stream;
    CUdeviceptr address = 0;
    return tr_cuda.cuMemAlloc(&address, size_bytes) == CUDA_SUCCESS ? (void *)(uintptr_t)address
                                                                    : NULL;
}

static void release_plainly(void *context, void *pointer, size_t size_bytes, int device,
                            CUstream stream) {
    (void)context, (void)size_bytes, (void)device, (void)stream;
    tr_cuda.cuMemFree((uintptr_t)pointer);
}

treering_status tr_pool_forgo_splitting(treering_pool *pool) {
    if (!pool->no_split && pool->reserved_bytes) {
        return TR_FAIL(TREERING_UNSUPPORTED, "a pool that has been used cannot forgo splitting");
    }
    if (!pool->backing.allocate) {
        pool->backing =
            (treering_backing){.allocate = allocate_plainly, .release = release_plainly};
    }
    pool->no_split = true;
    return TREERING_OK;
}

static uint64_t segment_bytes(const treering_pool *pool, uint64_t size_bytes, bool exact) {
    bool shared = !pool->no_split && !exact && !tr_is_small(size_bytes) &&
                  size_bytes < SHARED_SEGMENT_BYTES / 2;
    return shared ? SHARED_SEGMENT_BYTES : tr_round_up(size_bytes, TR_LEAST_PAGE_BYTES);
}

bool tr_pool_accepts(const treering_pool *pool, const tr_extent *fit, uint64_t size_bytes) {
    return !pool || !pool->no_split ||
           fit->size_bytes <= segment_bytes(pool, size_bytes, true) + SHARED_SEGMENT_BYTES;
}

treering_status tr_pool_add_segment(tr_lane *lane, uint64_t size_bytes, bool exact,
                                    tr_extent **fit) {
    treering_pool *pool = lane->pool;
    tr_heap *heap = pool->heap;
    bool small = tr_is_small(size_bytes);
    size_bytes = segment_bytes(pool, size_bytes, exact);
    treering_status status = tr_pages_check_limit(heap, size_bytes);
    if (status) {
        return status;
    }
    uint64_t address = allocate_from_backing(pool, size_bytes, lane->stream->handle);
    if (!address) {
        return TR_FAIL(TREERING_OUT_OF_MEMORY, "the pool's own allocator has no memory");
    }
    if ((status = tr_arena_add_segment(&lane->arenas[small], address, size_bytes, fit))) {
        release_to_backing(lane, address, size_bytes);
        return status;
    }
    tr_pages_account(heap, lane, small, (tr_range){address, address + size_bytes}, true);
    tr_heap_list_free(heap, lane, small, *fit);
    return TREERING_OK;
}

/* The free extent that holds all of the range, if there is one. */
static tr_extent *free_extent_at(const treering_pool *pool, uint64_t address, uint64_t size_bytes) {
    for (const tr_lane *lane = pool->lanes; lane; lane = lane->next) {
        for (int small = 0; small <= 1; small++) {
            const tr_region *region = lane->arenas[small].regions;
            while (region && address - region->address >= region->size_bytes) {
                region = region->next;
            }
            if (region) {
                tr_extent *extent = tr_extent_seek(region->first, address);
                bool holds = extent->state == TR_EXTENT_FREE &&
                             (address - region->address) % TREERING_ALIGNMENT == 0 &&
                             address + size_bytes <= tr_extent_end(extent);
                return holds ? extent : NULL;
            }
        }
    }
    return NULL;
}

treering_status tr_pool_claim(treering_pool *pool, uint64_t address, uint64_t size_bytes,
                              tr_extent **block) {
    tr_heap *heap = pool->heap;
    if (!free_extent_at(pool, address, size_bytes)) {
        tr_finish_pending(heap, true);
    }
    tr_extent *extent = free_extent_at(pool, address, size_bytes);
    tr_lane *lane = extent ? tr_lane_listing(pool->lanes, extent) : NULL;
    if (!lane || (pool->no_split && extent->address != address)) {
        return TR_FAIL(TREERING_INVALID_POINTER,
                       "%" PRIu64 " bytes at 0x%" PRIx64 " are not free in this pool", size_bytes,
                       address);
    }
    if (!tr_slab_reserve(&heap->records, 2)) {
        return TR_NO_HOST_MEMORY();
    }
    bool small = extent->index == &lane->free[true];
    *block = tr_heap_as_block(lane, small,
                              tr_extent_take_range(&heap->records, extent, address,
                                                   tr_pool_cut_bytes(pool, extent, size_bytes)));
    tr_heap_count_placement(heap, *block, size_bytes);
    return TREERING_OK;
}

static bool is_due(const treering_pool *pool, tr_trim_scope scope) {
    return pool->released ||
           (scope != TR_TRIM_RELEASED && pool->trimmable && tr_pages_any_free(pool->lanes));
}

bool tr_pools_can_trim(const tr_heap *heap, tr_trim_scope scope) {
    for (const treering_pool *pool = heap->pools; pool; pool = pool->next) {
        if (is_due(pool, scope)) {
            return true;
        }
    }
    return false;
}

static void release_free_segments(tr_lane *lane, bool small) {
    for (tr_region *region = lane->arenas[small].regions, *next; region; region = next) {
        next = region->next;
        tr_extent *extent = region->first;
        if (extent->state == TR_EXTENT_FREE && !extent->after) {
            tr_range range = {region->address, region->address + region->size_bytes};
            tr_index_remove(extent);
            tr_pages_account(lane->pool->heap, lane, small, range, false);
            release_to_backing(lane, region->address, region->size_bytes);
            tr_arena_remove_segment(&lane->arenas[small], extent);
        }
    }
}

void tr_pools_trim(tr_heap *heap, tr_trim_scope scope) {
    for (treering_pool *pool = heap->pools, *next; pool; pool = next) {
        next = pool->next;
        if (!is_due(pool, scope)) {
            continue;
        }
        for (tr_lane *lane = pool->lanes; lane && pool->backing.allocate; lane = lane->next) {
            release_free_segments(lane, false);
            release_free_segments(lane, true);
        }
        if (!pool->backing.allocate) {
            tr_pages_release_quiet(heap, pool->lanes, scope == TR_TRIM_ALL_EXACTLY);
        }
        if (pool->released && pool->reserved_bytes == 0) {
            tr_pool_destroy(pool);
        }
    }
}
