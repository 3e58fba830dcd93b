#include "facts.h"

tr_facts tr_heap_facts(const tr_heap *heap) {
    const tr_meters *meters = heap->usage.meters;
    const tr_meter *allocated = meters[TR_ALLOCATED_BYTES].of;
    const tr_meter *pending = meters[TR_PENDING_BYTES].of;
    return (tr_facts){
        .used_bytes = allocated[TREERING_ALL].current + pending[TREERING_ALL].current,
        .reserved_bytes = meters[TR_RESERVED_BYTES].of[TREERING_ALL].current,
        .small_used_bytes = allocated[TREERING_SMALL].current + pending[TREERING_SMALL].current,
        .small_reserved_bytes = meters[TR_RESERVED_BYTES].of[TREERING_SMALL].current,
        .large_page_count = meters[TR_PAGES].of[TREERING_LARGE].current,
        .clock_bytes = heap->usage.banked_large_bytes + allocated[TREERING_LARGE].added,
        .ceiling_bytes = tr_min(heap->limit_bytes, heap->ceiling_bytes),
        .device_bytes = heap->vmm.device_bytes,
        .granule_bytes = heap->vmm.granule_bytes,
        .address_space_bytes = heap->vmm.address_space_bytes,
        .calls = &heap->vmm.calls};
}
