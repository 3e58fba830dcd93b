#include "model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <treering/pool.h>

#include "choices.h"
#include "failure.h"
#include "injection.h"

/* A real driver cannot hand out all that it calls free, and other processes come and go. */
#define GPU_SLACK_BYTES (1024 * MIB)

_Thread_local struct subject *model_subject;

static void raise_gauge(treering_gauge *gauge, uint64_t amount) {
    gauge->current += amount;
    gauge->added += amount;
    gauge->peak = larger(gauge->peak, gauge->current);
}

static void lower_gauge(treering_gauge *gauge, uint64_t amount) {
    gauge->current -= amount;
    gauge->removed += amount;
}

typedef void gauge_change(treering_gauge *gauge, uint64_t amount);

static void count_live(treering_stats *stats, gauge_change *change, uint64_t requested_bytes) {
    const int kinds[] = {TREERING_ALL, size_kind(requested_bytes)};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        change(&stats->blocks[kinds[i]], 1);
        change(&stats->requested_bytes[kinds[i]], requested_bytes);
        change(&stats->allocated_bytes[kinds[i]], round_up(requested_bytes, TREERING_ALIGNMENT));
    }
}

static void count_active(treering_stats *stats, gauge_change *change, uint64_t requested_bytes) {
    const int kinds[] = {TREERING_ALL, size_kind(requested_bytes)};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        change(&stats->active_blocks[kinds[i]], 1);
        change(&stats->active_bytes[kinds[i]], round_up(requested_bytes, TREERING_ALIGNMENT));
    }
}

static void count_turn(struct device_model *device) {
    treering_turn *turn = &device->turn;
    turn->live_bytes = device->stats.requested_bytes[TREERING_ALL].current + device->absent_bytes;
    turn->live_count = device->stats.blocks[TREERING_ALL].current + device->absent_count;
    turn->floor_bytes = smaller(turn->floor_bytes, turn->live_bytes);
    turn->peak_bytes = larger(turn->peak_bytes, turn->live_bytes);
    turn->all_time_peak_bytes = larger(turn->all_time_peak_bytes, turn->live_bytes);
}

static struct pool_slot *slot_of(struct model *model, pool_id pool) {
    return &model->pools[pool % POOL_SLOTS];
}

static bool is_kept(struct model *model, pool_id pool) {
    return pool && slot_of(model, pool)->kept == pool;
}

static pool_id pool_of(const treering_event *event) {
    return event->pool ? (pool_id)treering_pool_user_data(event->pool) : 0;
}

static struct block *subject_of(const treering_event *event) {
    struct block *block = model_subject ? model_subject->block : NULL;
    REQUIRE(block && block->device == event->device && block->requested_bytes == event->size_bytes,
            "event %d, of %" PRIu64 " bytes on device %d, is not what the thread asked for",
            event->kind, event->size_bytes, event->device);
    return block;
}

static void require_allowed(struct model *model, const struct block *block, struct piece piece,
                            uint64_t base) {
    const struct page *page = piece.page;
    uint64_t address = block->pattern.address;
    REQUIRE(page->tag == block->tag, "the block at %#" PRIx64 " is in a page of another tag",
            address);
    if (page->pool != block->pool) {
        REQUIRE(!is_kept(model, page->pool) || slot_of(model, page->pool)->lends == page->pool,
                "the block at %#" PRIx64 " is in the memory of a pool that is not its own",
                address);
        REQUIRE(!block->pool, "the pool's block at %#" PRIx64 " is outside the pool", address);
    }
    REQUIRE(!is_kept(model, page->baked_by) || page->baked_lane == block->lanes[0].lane,
            "the block at %#" PRIx64 " is in a page that a graph of another stream has baked in",
            address);
    REQUIRE(base == page->home || !(block->pool || model->flags & TREERING_NO_STITCHING),
            "the block at %#" PRIx64 " is stitched, which is not allowed for it", address);
    REQUIRE(
        model->flags == TREERING_SHARED_PAGES || page->live_count == 0 || page->live_base == base,
        "live blocks reach the page at %#" PRIx64 " through two addresses", page->home);
    uint32_t needed = page->pool & POOL_IS_BACKED
                          ? 1u << block->device
                          : model->devices[block->device].accessible_devices;
    REQUIRE((piece.accessible_devices & needed) == needed,
            "the block at %#" PRIx64 " is accessible to devices %#x, not %#x", address,
            piece.accessible_devices, needed);
}

static void count_absent(struct device_model *device, const struct block *block, int sign) {
    device->absent_bytes += (uint64_t)sign * block->requested_bytes;
    device->absent_count += (uint64_t)sign;
}

static void arrive(struct model *model, const struct block *block, struct marks *unfinished) {
    struct device_model *device = &model->devices[block->device];
    uint64_t end = block->pattern.address + block->pattern.size_bytes;
    for (uint64_t address = block->pattern.address; address < end;) {
        struct piece piece = pages_find(&device->pages, block->device, address, end - address);
        require_allowed(model, block, piece, address - piece.offset_bytes);
        piece_claim(piece, block, unfinished);
        piece.page->live_base = address - piece.offset_bytes;
        address += piece.size_bytes;
    }
    count_live(&device->stats, raise_gauge, block->requested_bytes);
    count_active(&device->stats, raise_gauge, block->requested_bytes);
}

/* The device has refused the block, which has failed or spilled. */
static void require_no_room(struct model *model, const struct block *block) {
    /* A backing has its own idea of what fits, and an injected fault is a reason to refuse. */
    if (block->pool & POOL_IS_BACKED || injection_excuses_refusal()) {
        return;
    }
    uint64_t available_bytes = model_available_bytes(model, block->device);
    REQUIRE(block->requested_bytes > available_bytes,
            "a request for %" PRIu64 " bytes was refused although %" PRIu64
            " were available, %" PRIu64 " of them in free whole pages",
            block->requested_bytes, available_bytes, model_free_page_bytes(model, block->device));
    model->devices[block->device].judged_refusals++;
}

static void on_alloc(struct model *model, struct device_model *device,
                     const treering_event *event) {
    struct block *block = subject_of(event);
    REQUIRE(event->site == block->site && event->stream == block->lanes[0].lane->stream,
            "the event of an allocation has the wrong site or stream");
    block->pattern.address = event->address;
    if (event->off_device) {
        require_no_room(model, block);
        count_absent(device, block, 1);
    } else {
        arrive(model, block, &model_subject->unfinished);
    }
    count_turn(device);
    device->turn.allocation_count++;
    model_subject->event_count++;
}

static void on_free(struct device_model *device, const treering_event *event) {
    const struct block *block = subject_of(event);
    REQUIRE(event->address == block->pattern.address, "the wrong block was freed");
    bool on_device = block->place == ON_DEVICE;
    REQUIRE(event->off_device == !on_device,
            "the event of a free is wrong about the block's place");
    uint64_t end = on_device ? event->address + block->pattern.size_bytes : 0;
    for (uint64_t address = event->address; address < end;) {
        struct piece piece = pages_find(&device->pages, block->device, address, end - address);
        piece_release(piece, model_subject->last_uses);
        if (block->baked_by) {
            piece.page->baked_by = block->baked_by;
            piece.page->baked_lane = block->lanes[0].lane;
        }
        address += piece.size_bytes;
    }
    if (on_device) {
        count_live(&device->stats, lower_gauge, block->requested_bytes);
    } else {
        count_absent(device, block, -1);
    }
    count_turn(device);
    device->pending = must_reserve(device->pending, &device->pending_capacity,
                                   device->pending_count + 1, sizeof *device->pending);
    device->pending[device->pending_count++] =
        (struct pending_free){event->address, block->requested_bytes, on_device};
    model_subject->event_count++;
}

static void on_free_completed(struct device_model *device, const treering_event *event) {
    for (size_t i = device->pending_count; i-- > 0;) {
        if (device->pending[i].address == event->address) {
            if (device->pending[i].is_active) {
                count_active(&device->stats, lower_gauge, device->pending[i].requested_bytes);
            }
            device->pending[i] = device->pending[--device->pending_count];
            return;
        }
    }
    fail("a free at %#" PRIx64 " was completed that had not begun", event->address);
}

static void on_map(struct device_model *device, const treering_event *event) {
    if (!gpu.lost) {
        pages_add(&device->pages, event->device, event->address, event->size_bytes, pool_of(event))
            ->tag = event->tag;
    }
    raise_gauge(&device->stats.pages[TREERING_ALL], 1);
    raise_gauge(&device->stats.reserved_bytes[TREERING_ALL], event->size_bytes);
    device->stats.all_time_peak_reserved_bytes =
        larger(device->stats.all_time_peak_reserved_bytes, event->reserved_bytes);
    REQUIRE(device->stats.reserved_bytes[TREERING_ALL].current <= device->limit_bytes,
            "the heap grew past its limit of %" PRIu64 " bytes", device->limit_bytes);
}

static void on_unmap(struct model *model, struct device_model *device,
                     const treering_event *event) {
    struct page *page = pages_at_home(&device->pages, event->address);
    bool pausing = model_subject && model_subject->moving_tags >> page->tag & 1;
    page->live_count = pausing ? 0 : page->live_count;
    REQUIRE(pausing || !is_kept(model, page->pool),
            "the page at %#" PRIx64 " was unmapped before its pool was released", page->home);
    lower_gauge(&device->stats.pages[TREERING_ALL], 1);
    lower_gauge(&device->stats.reserved_bytes[TREERING_ALL], page->size_bytes);
    pages_remove(&device->pages, page);
}

void model_observe(void *context, const treering_event *event) {
    struct model *model = context;
    if (event->device < 0) {
        return;
    }
    struct device_model *device = &model->devices[event->device];
    switch (event->kind) {
        case TREERING_EVENT_ALLOC:
            on_alloc(model, device, event);
            break;
        case TREERING_EVENT_FREE:
            on_free(device, event);
            break;
        case TREERING_EVENT_FREE_COMPLETED:
            on_free_completed(device, event);
            return; /* It may come in the middle of another block's free. */
        case TREERING_EVENT_MOVE_OUT:
        case TREERING_EVENT_MOVE_IN:
            return; /* These come in the middle of a block's allocation. */
        case TREERING_EVENT_MAP:
            on_map(device, event);
            break;
        case TREERING_EVENT_UNMAP:
            on_unmap(model, device, event);
            break;
        case TREERING_EVENT_OUT_OF_MEMORY:
            device->stats.out_of_memory_count++;
            require_no_room(model, subject_of(event));
            break;
        default:
            break;
    }
    bool blocks_are_moving = model_subject && model_subject->moving_tags;
    REQUIRE((blocks_are_moving ||
             event->allocated_bytes == device->stats.allocated_bytes[TREERING_ALL].current) &&
                event->reserved_bytes == device->stats.reserved_bytes[TREERING_ALL].current,
            "event %d carries the wrong totals", event->kind);
}

static bool is_free(struct model *model, const struct page *page) {
    bool pooled = page->pool && slot_of(model, page->pool)->open == page->pool;
    return page->live_count == 0 && !pooled && !(page->pool & POOL_IS_BACKED);
}

uint64_t model_free_page_bytes(struct model *model, int device) {
    const struct pages *pages = &model->devices[device].pages;
    uint64_t free_bytes = 0;
    for (size_t i = 0; i < pages->count; i++) {
        free_bytes += is_free(model, &pages->items[i]) ? pages->items[i].size_bytes : 0;
    }
    return free_bytes;
}

/* A second mapping of the page before could take its place, if that is allowed and fits. */
static bool stands_in_for_guard(const struct model *model, const struct pages *pages,
                                const struct page *page) {
    for (const struct page *before = pages->items; before < pages->items + pages->count; before++) {
        if (before->home + before->size_bytes == page->home) {
            return before->live_count > 0 &&
                   (model->flags & TREERING_NO_STITCHING || before->size_bytes > page->size_bytes);
        }
    }
    return false;
}

uint64_t model_idle_page_bytes(struct model *model, int device) {
    const struct pages *pages = &model->devices[device].pages;
    uint64_t idle_bytes = 0;
    for (const struct page *page = pages->items; page < pages->items + pages->count; page++) {
        if (is_free(model, page) && !stands_in_for_guard(model, pages, page)) {
            idle_bytes += page->size_bytes;
        }
    }
    return idle_bytes;
}

uint64_t model_available_bytes(struct model *model, int device) {
    uint64_t reserved_bytes = model->devices[device].stats.reserved_bytes[TREERING_ALL].current;
    uint64_t driver_bytes = gpu_free_bytes(device);
    driver_bytes -= gpu.simulated ? 0 : smaller(driver_bytes, GPU_SLACK_BYTES);
    uint64_t most_bytes =
        smaller(model->devices[device].limit_bytes, reserved_bytes + driver_bytes);
    /* During a capture the allocator cannot wait, so its free pages may be out of its reach. */
    uint64_t held_bytes =
        reserved_bytes - (model->capture_count ? 0 : model_free_page_bytes(model, device));
    return (most_bytes - smaller(most_bytes, held_bytes)) / GRANULE_BYTES * GRANULE_BYTES;
}

void model_tick(struct model *model) {
    for (int device = 0; device < MAX_DEVICES; device++) {
        treering_turn *turn = &model->devices[device].turn;
        turn->floor_bytes = turn->peak_bytes = turn->live_bytes;
        turn->allocation_count = 0;
    }
}

void model_move(struct model *model, const struct block *block) {
    struct device_model *device = &model->devices[block->device];
    count_absent(device, block, block->place == PAUSED ? 1 : -1);
    if (block->place == PAUSED) {
        count_live(&device->stats, lower_gauge, block->requested_bytes);
        count_active(&device->stats, lower_gauge, block->requested_bytes);
    } else {
        struct marks unfinished = {0};
        arrive(model, block, &unfinished);
        REQUIRE(unfinished.count == 0, "a resumed block is in bytes that others may be using");
    }
}

static void adopt(treering_gauge gauges[TREERING_KIND_COUNT],
                  const treering_gauge reported[TREERING_KIND_COUNT]) {
    for (int kind = 0; kind < TREERING_KIND_COUNT; kind++) {
        uint64_t current = gauges[kind].current;
        gauges[kind] = reported[kind];
        gauges[kind].current = current;
    }
}

void model_adopt_history(struct model *model, treering_allocator *allocator, int device_count) {
    for (int device = 0; device < device_count; device++) {
        treering_stats *stats = &model->devices[device].stats;
        treering_stats reported;
        MUST(treering_get_stats(allocator, device, &reported));
        adopt(stats->blocks, reported.blocks);
        adopt(stats->requested_bytes, reported.requested_bytes);
        adopt(stats->allocated_bytes, reported.allocated_bytes);
        adopt(stats->active_blocks, reported.active_blocks);
        adopt(stats->active_bytes, reported.active_bytes);
    }
}

bool model_has_pages(const struct model *model, treering_tag tag) {
    for (int device = 0; device < MAX_DEVICES; device++) {
        const struct pages *pages = &model->devices[device].pages;
        for (size_t i = 0; i < pages->count; i++) {
            if (pages->items[i].tag == tag) {
                return true;
            }
        }
    }
    return false;
}

void model_restart_all_time_peaks(struct model *model) {
    for (struct device_model *device = model->devices; device < model->devices + MAX_DEVICES;
         device++) {
        device->turn.peak_bytes = device->turn.all_time_peak_bytes = device->turn.live_bytes;
        device->stats.all_time_peak_reserved_bytes =
            device->stats.reserved_bytes[TREERING_ALL].current;
    }
}

static void each_gauge(treering_stats *stats, void (*visit)(treering_gauge *)) {
    for (int kind = 0; kind < TREERING_KIND_COUNT; kind++) {
        visit(&stats->blocks[kind]);
        visit(&stats->requested_bytes[kind]);
        visit(&stats->allocated_bytes[kind]);
        visit(&stats->active_blocks[kind]);
        visit(&stats->active_bytes[kind]);
        visit(&stats->reserved_bytes[kind]);
        visit(&stats->pages[kind]);
    }
}

static void reset_peak(treering_gauge *gauge) {
    gauge->peak = gauge->current;
}

static void reset_totals(treering_gauge *gauge) {
    gauge->added = gauge->removed = 0;
}

void model_reset_peaks(struct device_model *device) {
    each_gauge(&device->stats, reset_peak);
}

void model_reset_totals(struct device_model *device) {
    each_gauge(&device->stats, reset_totals);
    device->stats.out_of_memory_count = 0;
}

void model_init(struct model *model, unsigned flags) {
    *model = (struct model){.flags = flags};
    for (int device = 0; device < MAX_DEVICES; device++) {
        model->devices[device].limit_bytes = SIZE_MAX;
        model->devices[device].accessible_devices = 1u << device;
    }
}

void model_destroy(struct model *model) {
    for (int device = 0; device < MAX_DEVICES; device++) {
        pages_destroy(&model->devices[device].pages);
        free(model->devices[device].pending);
    }
}
