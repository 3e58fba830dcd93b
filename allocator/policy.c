#include "policy.h"

#include "tune.h"

static uint64_t reserved_bytes(const tr_heap *heap) {
    return tr_usage_now(&heap->usage, TR_RESERVED_BYTES);
}

tr_growth tr_policy_growth(const tr_heap *heap, const tr_arena *arena, uint64_t least_bytes,
                           bool exact) {
    uint64_t granule_bytes = heap->vmm.granule_bytes;
    uint64_t share = (arena->mapped_bytes + least_bytes) / TUNE(pages, 256);
    uint64_t page_bytes = UINT64_C(1)
                          << tr_highest_bit(tr_min(share, TUNE(most_page, 32) * TR_MIB) | 1);
    page_bytes = arena->small ? granule_bytes : tr_max(page_bytes, granule_bytes);
    tr_growth growth = {tr_round_up(least_bytes, granule_bytes), page_bytes, 0};
    if (!exact) {
        growth.size_bytes = tr_round_up(least_bytes, page_bytes);
    }
    if (arena->frontier && arena->frontier->size_bytes >= least_bytes) {
        growth.size_bytes = tr_min(growth.size_bytes, arena->frontier->size_bytes);
    }
    if (arena->pool) {
        growth.region_bytes = 8 * (arena->mapped_bytes + growth.size_bytes);
    } else {
        growth.region_bytes =
            arena->small ? heap->vmm.device_bytes / 8 : 2 * heap->vmm.device_bytes;
    }
    return growth;
}

bool tr_policy_prefers_growth(tr_heap *heap, uint64_t size_bytes, uint64_t shortfall_bytes) {
    uint64_t wanted_bytes = tr_usage_now(&heap->usage, TR_ALLOCATED_BYTES) + size_bytes;
    struct tr_appetite *appetite = &heap->appetite;
    appetite->peak_bytes = tr_max(appetite->peak_bytes, wanted_bytes);
    return !appetite->refused &&
           reserved_bytes(heap) + shortfall_bytes <=
               appetite->peak_bytes + appetite->peak_bytes / 1000 * TUNE(slack, 5);
}

bool tr_policy_spares_small_arena(const tr_heap *heap) {
    return heap->arenas[true].mapped_bytes < tr_max(8 * TR_MIB, reserved_bytes(heap) / 256);
}

void tr_policy_note_stitch(tr_heap *heap) {
    (void)heap;
}

void tr_policy_note_refusal(tr_heap *heap) {
    heap->appetite.refused = true;
}

void tr_policy_note_trim(tr_heap *heap) {
    heap->appetite = (struct tr_appetite){0};
}
