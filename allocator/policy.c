#include "policy.h"

/* Chosen by replaying jobs; docs/performance.md has the outcome. It varies little around these. */
#define YOUNG_PAGE_BYTES (6 * TR_MIB)
#define LARGEST_PAGE_BYTES (32 * TR_MIB)
#define GROWN_HEAP_BYTES (64 * TR_MIB)
#define GROWN_SMALL_BYTES (TR_MIB / 4)
#define MINOR_SMALL_ARENA_BYTES (8 * TR_MIB)
enum {
    PAGES_PER_YOUNG_HEAP = 32,
    PAGES_PER_HEAP = 1024,
    PAGES_PER_REQUEST = 24,
    HEAP_PER_SMALL_ARENA = 256,
    USED_PER_UNUSED = 8,
    PEAK_PER_SLACK = 200,
    PERIOD_GENERATIONS = 128,
    GENERATIONS_PER_BUSY_ONE = 32,
    PEAK_PER_SPARE_STEP = 512,
    PEAK_PER_SPARE_BOUND = 32
};

static uint64_t reserved_bytes(const tr_heap *heap) {
    return tr_usage_now(&heap->usage, TR_RESERVED_BYTES);
}

/* The driver charges by the page, and each hole between blocks strands about one. Pages therefore
 * grow with the heap, which keeps both costs a steady share, and with the request, since the inside
 * of a huge block has no holes. A young heap will mostly grow much larger, so it runs ahead. */
static uint64_t large_page_bytes(const tr_heap *heap, const tr_arena *arena,
                                 uint64_t request_bytes) {
    uint64_t heap_bytes = arena->mapped_bytes + request_bytes;
    uint64_t young_bytes = tr_min(heap_bytes / PAGES_PER_YOUNG_HEAP, YOUNG_PAGE_BYTES);
    uint64_t page_bytes =
        tr_max(young_bytes, tr_max(heap_bytes / PAGES_PER_HEAP, request_bytes / PAGES_PER_REQUEST));
    /* Without shared pages, every stitched block wastes the rest of its last page too. */
    bool wasteful = heap->flags & TREERING_NO_SHARED_PAGES;
    return tr_min(page_bytes, wasteful ? LARGEST_PAGE_BYTES / 2 : LARGEST_PAGE_BYTES);
}

tr_growth tr_policy_growth(const tr_heap *heap, const tr_arena *arena, uint64_t least_bytes,
                           bool exact) {
    uint64_t granule_bytes = heap->vmm.granule_bytes;
    uint64_t page_bytes = arena->small ? 0 : large_page_bytes(heap, arena, least_bytes);
    tr_growth growth = {
        .size_bytes = tr_round_up(least_bytes, granule_bytes),
        .page_bytes = tr_max(page_bytes - page_bytes % granule_bytes, granule_bytes)};
    if (!exact) {
        growth.size_bytes = tr_max(growth.size_bytes, growth.page_bytes);
    }
    if (arena->frontier && arena->frontier->size_bytes >= least_bytes) {
        growth.size_bytes = tr_min(growth.size_bytes, arena->frontier->size_bytes);
    }
    /* A job may have thousands of pools, so theirs start modestly. */
    if (arena->pool) {
        growth.region_bytes = 8 * (arena->mapped_bytes + growth.size_bytes);
    } else {
        growth.region_bytes =
            arena->small ? heap->vmm.device_bytes / 8 : 2 * heap->vmm.device_bytes;
    }
    return growth;
}

/* Only at a new peak: growing at other times would change the layout of a loop that has settled. */
bool tr_policy_prefers_growth(tr_heap *heap, uint64_t size_bytes, uint64_t shortfall_bytes) {
    tr_appetite *appetite = &heap->appetite;
    uint64_t wanted_bytes = tr_usage_now(&heap->usage, TR_ALLOCATED_BYTES) + size_bytes;
    if (wanted_bytes <= appetite->peak_bytes) {
        return false;
    }
    appetite->peak_bytes = wanted_bytes;
    return !appetite->refused &&
           reserved_bytes(heap) + shortfall_bytes <= wanted_bytes + wanted_bytes / PEAK_PER_SLACK;
}

/* A loop whose sizes never repeat, and that comes near its peak in every turn, would need new views
 * for ever. Each period in which it still does buys it a little more room, up to a bound. */
uint64_t tr_policy_spare_bytes(tr_heap *heap) {
    tr_appetite *appetite = &heap->appetite;
    uint32_t generation = *heap->vmm.generation;
    appetite->busy_generation_count += generation != appetite->last_generation;
    appetite->last_generation = generation;
    uint32_t period = generation - appetite->period_start;
    if (period < PERIOD_GENERATIONS) {
        return 0;
    }
    bool unsettled = appetite->busy_generation_count > period / GENERATIONS_PER_BUSY_ONE;
    appetite->period_start = generation;
    appetite->busy_generation_count = 0;
    uint64_t spare_bytes = appetite->peak_bytes / PEAK_PER_SPARE_STEP;
    bool affordable = reserved_bytes(heap) + spare_bytes <=
                      appetite->peak_bytes + appetite->peak_bytes / PEAK_PER_SPARE_BOUND;
    return unsettled && affordable && !appetite->refused ? spare_bytes : 0;
}

bool tr_policy_too_much_unused(const tr_heap *heap) {
    uint64_t used_bytes = tr_usage_now(&heap->usage, TR_ALLOCATED_BYTES);
    return reserved_bytes(heap) - used_bytes >
           tr_max(GROWN_HEAP_BYTES, used_bytes / USED_PER_UNUSED);
}

bool tr_policy_spares_small_arena(const tr_heap *heap) {
    return heap->arenas[true].mapped_bytes <
           tr_max(MINOR_SMALL_ARENA_BYTES, reserved_bytes(heap) / HEAP_PER_SMALL_ARENA);
}

/* In a grown heap, middling blocks do better filling the slivers between large ones. */
void tr_policy_note_growth(tr_heap *heap) {
    bool grown = reserved_bytes(heap) >= GROWN_HEAP_BYTES;
    heap->small_limit_bytes = grown ? GROWN_SMALL_BYTES : TREERING_SMALL_BYTES;
}

void tr_policy_note_refusal(tr_heap *heap) {
    heap->appetite.refused = true;
}

void tr_policy_note_trim(tr_heap *heap) {
    heap->appetite = (tr_appetite){.period_start = *heap->vmm.generation};
    tr_policy_note_growth(heap);
}
