#include "arena.h"

#include "error.h"
#include "host.h"

/* Beyond this many regions, old addresses are preferred to yet more address space. */
enum { MOST_FRESH_REGIONS = 8 };

static size_t page_table_bytes(const tr_region *region) {
    return (region->size_bytes >> region->granule_bits) * sizeof(tr_page *);
}

static void point_granules_at(tr_region *region, const tr_page *page, tr_page *value) {
    size_t first = (page->address - region->address) >> region->granule_bits;
    for (size_t i = 0; i < page->size_bytes >> region->granule_bits; i++) {
        region->pages[first + i] = value;
    }
}

static tr_extent *link_region(tr_arena *arena, tr_region *region, tr_extent_state state) {
    region->first = tr_slab_take(arena->records);
    *region->first = (tr_extent){.address = region->address,
                                 .size_bytes = region->size_bytes,
                                 .region = region,
                                 .state = state};
    region->arena = arena;
    region->small = arena->small;
    region->next = arena->regions;
    arena->regions = region;
    return region->first;
}

static void drop_region(tr_arena *arena, tr_region *region) {
    tr_region **link = &arena->regions;
    while (*link != region) {
        link = &(*link)->next;
    }
    *link = region->next;
    for (tr_extent *extent = region->first, *after; extent; extent = after) {
        after = extent->after;
        if (extent->index == &arena->gaps) {
            tr_index_remove(extent);
        } else if (extent == arena->frontier) {
            arena->frontier = NULL;
        }
        tr_slab_give(arena->records, extent);
    }
    if (region->pages) {
        tr_vmm_unreserve(arena->vmm, region->address, region->size_bytes);
        tr_host_free(region->pages, page_table_bytes(region));
    }
    tr_host_free(region, sizeof *region);
}

static treering_status add_region(tr_arena *arena, uint64_t least_bytes, uint64_t size_bytes) {
    tr_region *region = tr_host_alloc(sizeof *region);
    if (!region) {
        return TR_NO_HOST_MEMORY();
    }
    uint64_t granule_bytes = arena->vmm->granule_bytes;
    treering_status status;
    do {
        region->size_bytes = tr_max(tr_round_up(size_bytes, granule_bytes), least_bytes);
        status = tr_vmm_reserve(arena->vmm, region->size_bytes, &region->address);
        size_bytes /= 2;
    } while (status == TREERING_OUT_OF_MEMORY && region->size_bytes > least_bytes);

    region->granule_bits = tr_highest_bit(granule_bytes);
    if (!status && !(region->pages = tr_host_alloc(page_table_bytes(region)))) {
        tr_vmm_unreserve(arena->vmm, region->address, region->size_bytes);
        status = TR_NO_HOST_MEMORY();
    }
    if (status) {
        tr_host_free(region, sizeof *region);
        return status;
    }
    arena->frontier = link_region(arena, region, TR_EXTENT_UNMAPPED);
    return TREERING_OK;
}

static bool reuse_gap(tr_arena *arena, uint64_t size_bytes) {
    for (tr_extent *gap = tr_index_largest(&arena->gaps); gap; gap = tr_index_next_down(gap)) {
        if (gap->size_bytes >= size_bytes) {
            tr_index_remove(gap);
            arena->frontier = gap;
            return true;
        }
    }
    return false;
}

static treering_status move_frontier(tr_arena *arena, uint64_t size_bytes, uint64_t region_bytes) {
    if (arena->frontier) {
        tr_extent_list(arena->records, &arena->gaps, arena->frontier);
        arena->frontier = NULL;
    }
    tr_arena_drop_empty_regions(arena);
    size_t region_count = 0;
    for (const tr_region *region = arena->regions; region; region = region->next) {
        region_count++;
    }
    if (region_count >= MOST_FRESH_REGIONS && reuse_gap(arena, size_bytes)) {
        return TREERING_OK;
    }
    treering_status status = add_region(arena, size_bytes, region_bytes);
    return status == TREERING_OUT_OF_MEMORY && reuse_gap(arena, size_bytes) ? TREERING_OK : status;
}

static size_t count_pages(const tr_region *region, uint64_t start, uint64_t end) {
    size_t count = 0;
    for (uint64_t at = start; at < end; at = tr_page_end(tr_page_at(region, at))) {
        count++;
    }
    return count;
}

static void release_pages(tr_region *region, uint64_t start, uint64_t end) {
    tr_arena *arena = region->arena;
    tr_vmm_unmap(arena->vmm, start, end - start, count_pages(region, start, end));
    while (start < end) {
        tr_page *page = tr_page_at(region, start);
        start = tr_page_end(page);
        tr_vmm_release(arena->vmm, page->handle);
        point_granules_at(region, page, NULL);
        region->mapped_bytes -= page->size_bytes;
        arena->mapped_bytes -= page->size_bytes;
        tr_host_free(page, sizeof *page);
    }
}

static treering_status add_page(tr_region *region, uint64_t address, uint64_t size_bytes) {
    tr_vmm *vmm = region->arena->vmm;
    tr_page *page = tr_host_alloc(sizeof *page);
    if (!page) {
        return TR_NO_HOST_MEMORY();
    }
    treering_status status = tr_vmm_create(vmm, size_bytes, &page->handle);
    if (!status && (status = tr_vmm_map(vmm, address, size_bytes, page->handle))) {
        tr_vmm_release(vmm, page->handle);
    }
    if (status) {
        tr_host_free(page, sizeof *page);
        return status;
    }
    page->address = address;
    page->size_bytes = size_bytes;
    point_granules_at(region, page, page);
    region->mapped_bytes += size_bytes;
    region->arena->mapped_bytes += size_bytes;
    return TREERING_OK;
}

treering_status tr_arena_grow(tr_arena *arena, uint64_t size_bytes, uint64_t page_bytes,
                              uint64_t region_bytes, tr_extent **extent) {
    if (!tr_slab_reserve(arena->records, 2)) {
        return TR_NO_HOST_MEMORY();
    }
    treering_status status = TREERING_OK;
    if ((!arena->frontier || arena->frontier->size_bytes < size_bytes) &&
        (status = move_frontier(arena, size_bytes, region_bytes))) {
        return status;
    }
    tr_extent *grown = arena->frontier;
    uint64_t end = grown->address + size_bytes;
    uint64_t mapped_end = grown->address;
    size_t page_count = 0;
    while (mapped_end < end &&
           !(status = add_page(grown->region, mapped_end, tr_min(page_bytes, end - mapped_end)))) {
        mapped_end = tr_min(mapped_end + page_bytes, end);
        page_count++;
    }
    if (status || (status = tr_vmm_grant(arena->vmm, grown->address, size_bytes, page_count))) {
        release_pages(grown->region, grown->address, mapped_end);
        return status;
    }
    if (grown->size_bytes == size_bytes) {
        arena->frontier = NULL;
    } else {
        grown = tr_extent_add_front(arena->records, grown, size_bytes);
        arena->frontier->size_bytes -= size_bytes;
    }
    grown->state = TR_EXTENT_FREE;
    grown->epoch = 0;
    *extent = grown;
    return TREERING_OK;
}

void tr_arena_shrink(tr_arena *arena, tr_extent *extent) {
    tr_region *region = extent->region;
    release_pages(region, extent->address, tr_extent_end(extent));
    extent->state = TR_EXTENT_UNMAPPED;
    tr_extent_list(arena->records, &arena->gaps, extent);
    if (region->mapped_bytes == 0 && !(arena->frontier && arena->frontier->region == region)) {
        drop_region(arena, region);
    }
}

uint64_t tr_releasable_bytes(const tr_extent *extent) {
    if (extent->region->pages) {
        return tr_range_bytes(tr_inner_pages(extent));
    }
    return extent->before || extent->after ? 0 : extent->size_bytes;
}

treering_status tr_arena_add_segment(tr_arena *arena, uint64_t address, uint64_t size_bytes,
                                     tr_extent **extent) {
    tr_region *region = tr_slab_reserve(arena->records, 1) ? tr_host_alloc(sizeof *region) : NULL;
    if (!region) {
        return TR_NO_HOST_MEMORY();
    }
    region->address = address;
    region->size_bytes = region->mapped_bytes = size_bytes;
    arena->mapped_bytes += size_bytes;
    *extent = link_region(arena, region, TR_EXTENT_FREE);
    return TREERING_OK;
}

void tr_arena_remove_segment(tr_arena *arena, tr_extent *extent) {
    arena->mapped_bytes -= extent->region->size_bytes;
    drop_region(arena, extent->region);
}

/* The next stretch of mapped addresses from `start` on; empty when there is none. */
static tr_range next_mapped(const tr_region *region, uint64_t start) {
    uint64_t limit = region->address + region->size_bytes;
    while (start < limit && !tr_page_at(region, start)) {
        start += UINT64_C(1) << region->granule_bits;
    }
    uint64_t end = start;
    while (end < limit && tr_page_at(region, end)) {
        end = tr_page_end(tr_page_at(region, end));
    }
    return (tr_range){start, end};
}

treering_status tr_arena_grant(tr_arena *arena) {
    treering_status status = TREERING_OK;
    for (const tr_region *region = arena->regions; region; region = region->next) {
        tr_range mapped = {.end = region->address};
        while (!status && region->pages &&
               tr_range_bytes(mapped = next_mapped(region, mapped.end))) {
            status = tr_vmm_grant(arena->vmm, mapped.start, tr_range_bytes(mapped),
                                  count_pages(region, mapped.start, mapped.end));
        }
    }
    return status;
}

void tr_arena_drop_empty_regions(tr_arena *arena) {
    for (tr_region *region = arena->regions, *next; region; region = next) {
        next = region->next;
        if (region->mapped_bytes == 0) {
            drop_region(arena, region);
        }
    }
}

void tr_arena_destroy(tr_arena *arena) {
    while (arena->regions) {
        tr_region *region = arena->regions;
        tr_range mapped = {.end = region->address};
        while (region->pages && tr_range_bytes(mapped = next_mapped(region, mapped.end))) {
            release_pages(region, mapped.start, mapped.end);
        }
        drop_region(arena, region);
    }
}
