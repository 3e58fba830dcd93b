/* With every thread at rest, all that the allocator says of itself must be exactly right. What is
 * live is worked out afresh from the workers' blocks; peaks and totals come from the model. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "failure.h"
#include "operations.h"

#define SAME(name, reported, expected)                                               \
    REQUIRE((uint64_t)(reported) == (uint64_t)(expected),                            \
            "%s is %" PRIu64 ", but should be %" PRIu64, name, (uint64_t)(reported), \
            (uint64_t)(expected))

static int compare_numbers(uint64_t first, uint64_t second) {
    return (first > second) - (first < second);
}

static int compare_blocks(const void *first, const void *second) {
    return compare_numbers(((const struct block *)first)->pattern.address,
                           ((const struct block *)second)->pattern.address);
}

static struct blocks collect_live(const struct world *world, int device) {
    struct blocks live = {.items = must_allocate(1, sizeof(struct block)), .capacity = 1};
    for (int index = 0; index < world->plan.worker_count; index++) {
        const struct blocks *lists[] = {
            &world->workers[index].blocks, &world->workers[index].graph_blocks,
            &world->workers[index].tagged_blocks[0], &world->workers[index].tagged_blocks[1]};
        for (size_t list = 0; list < COUNT_OF(lists); list++) {
            for (size_t i = 0; i < lists[list]->count; i++) {
                if (lists[list]->items[i].device == device) {
                    append_block(&live, &lists[list]->items[i]);
                }
            }
        }
    }
    qsort(live.items, live.count, sizeof *live.items, compare_blocks);
    return live;
}

static const struct block *live_at(const struct blocks *live, uint64_t address) {
    struct block key = {.pattern.address = address};
    const struct block *block = bsearch(&key, live->items, live->count, sizeof key, compare_blocks);
    REQUIRE(block, "the allocator lists a block at %#" PRIx64 " that is not live", address);
    return block;
}

/* Bytes of a page, counted back from its end. */
struct extent {
    uint64_t page_key, near_bytes, far_bytes, owner;
};

static int compare_extents(const void *first_item, const void *second_item) {
    const struct extent *first = first_item;
    const struct extent *second = second_item;
    int order = compare_numbers(first->page_key, second->page_key);
    return order ? order : compare_numbers(first->near_bytes, second->near_bytes);
}

/* Needs no event, so it also judges an allocator that has no observer. */
static void audit_ownership(const struct world *world, int device, const struct blocks *live) {
    size_t count = 0;
    size_t capacity = 1;
    struct extent *extents = must_allocate(capacity, sizeof *extents);
    uint32_t needed =
        world->plan.backed_pools ? 1u << device : world->model.devices[device].accessible_devices;
    for (size_t i = 0; i < live->count; i++) {
        const struct pattern *range = &live->items[i].pattern;
        for (uint64_t done = 0; done < range->size_bytes && live->items[i].place != PAUSED;) {
            struct location at = gpu_locate(device, range->address + done);
            REQUIRE(!gpu.controlled || at.on_host == (live->items[i].place == ON_HOST),
                    "the allocator is wrong about where the block at %#" PRIx64 " is",
                    range->address);
            REQUIRE((at.accessible_devices & needed) == needed,
                    "the block at %#" PRIx64 " is not accessible to every peer", range->address);
            uint64_t size_bytes = smaller(at.remaining_bytes, range->size_bytes - done);
            extents = must_reserve(extents, &capacity, count + 1, sizeof *extents);
            extents[count++] = (struct extent){at.page_key, at.remaining_bytes - size_bytes,
                                               at.remaining_bytes, range->address};
            done += size_bytes;
        }
    }
    qsort(extents, count, sizeof *extents, compare_extents);
    for (size_t i = 1; i < count; i++) {
        REQUIRE(extents[i - 1].page_key != extents[i].page_key ||
                    extents[i - 1].far_bytes <= extents[i].near_bytes,
                "two owners: the blocks at %#" PRIx64 " and %#" PRIx64 " share physical bytes",
                extents[i - 1].owner, extents[i].owner);
    }
    free(extents);
}

/* On a full device there may be no room for a page, nor for the second mapping of a large one. */
static void audit_ends(const struct world *world, int device, const struct blocks *live,
                       bool has_been_full) {
    for (const struct block *block = live->items; block < live->items + live->count; block++) {
        uint64_t end = block->pattern.address + block->pattern.size_bytes;
        treering_sim_location last;
        treering_sim_location behind;
        bool is_mapped = gpu.treering_sim_locate(end - 1, &last);
        REQUIRE(is_mapped == (block->place != PAUSED),
                "the block at %#" PRIx64 " is mapped although paused, or the reverse",
                block->pattern.address);
        if (!is_mapped || gpu.treering_sim_locate(end + TREERING_READABLE_BYTES - 1, &behind)) {
            continue;
        }
        bool page_is_large = gpu.treering_sim_locate(end - 1 - GRANULE_BYTES, &behind) &&
                             behind.contiguous_bytes == last.contiguous_bytes + GRANULE_BYTES;
        REQUIRE(world->plan.backed_pools ||
                    (has_been_full && (page_is_large || world->plan.flags & TREERING_NO_STITCHING)),
                "a read past the block at %#" PRIx64 " on device %d would fault",
                block->pattern.address, device);
    }
}

static void audit_gauge(const char *name, treering_gauge reported, treering_gauge expected) {
    REQUIRE(memcmp(&reported, &expected, sizeof reported) == 0,
            "the statistic %s has current, peak, added and removed of %" PRIu64 ", %" PRIu64
            ", %" PRIu64 " and %" PRIu64 ", but should have %" PRIu64 ", %" PRIu64 ", %" PRIu64
            " and %" PRIu64,
            name, reported.current, reported.peak, reported.added, reported.removed,
            expected.current, expected.peak, expected.added, expected.removed);
}

static void audit_history(const treering_stats *stats, const treering_stats *expected) {
#define AUDIT_GAUGE(name, kind) audit_gauge(#name, stats->name[kind], expected->name[kind])
    for (int kind = 0; kind < TREERING_KIND_COUNT; kind++) {
        AUDIT_GAUGE(blocks, kind);
        AUDIT_GAUGE(requested_bytes, kind);
        AUDIT_GAUGE(allocated_bytes, kind);
        AUDIT_GAUGE(active_blocks, kind);
        AUDIT_GAUGE(active_bytes, kind);
    }
    AUDIT_GAUGE(reserved_bytes, TREERING_ALL);
    AUDIT_GAUGE(pages, TREERING_ALL);
    SAME("all_time_peak_reserved_bytes", stats->all_time_peak_reserved_bytes,
         expected->all_time_peak_reserved_bytes);
    SAME("out_of_memory_count", stats->out_of_memory_count, expected->out_of_memory_count);
}

static void audit_currents(const treering_stats *stats, const struct blocks *live) {
    for (int kind = 0; kind < TREERING_KIND_COUNT; kind++) {
        uint64_t count = 0;
        uint64_t requested_bytes = 0;
        uint64_t allocated_bytes = 0;
        for (size_t i = 0; i < live->count; i++) {
            const struct block *block = &live->items[i];
            if (block->place == ON_DEVICE &&
                (kind == TREERING_ALL || kind == (int)size_kind(block->requested_bytes))) {
                count++;
                requested_bytes += block->requested_bytes;
                allocated_bytes += block->pattern.size_bytes;
            }
        }
        SAME("the statistic blocks", stats->blocks[kind].current, count);
        SAME("the statistic requested_bytes", stats->requested_bytes[kind].current,
             requested_bytes);
        SAME("the statistic allocated_bytes", stats->allocated_bytes[kind].current,
             allocated_bytes);
    }
    uint64_t bytes_in[] = {[ON_DEVICE] = 0, [PAUSED] = 0, [ON_HOST] = 0};
    for (size_t i = 0; i < live->count; i++) {
        bytes_in[live->items[i].place] += live->items[i].pattern.size_bytes;
    }
    SAME("the statistic paused_bytes", stats->paused_bytes.current, bytes_in[PAUSED]);
    SAME("the statistic spilled_bytes", stats->spilled_bytes.current, bytes_in[ON_HOST]);
    SAME("the sum of small and large reserved bytes",
         stats->reserved_bytes[TREERING_SMALL].current +
             stats->reserved_bytes[TREERING_LARGE].current,
         stats->reserved_bytes[TREERING_ALL].current);
}

static bool generation_fits(uint32_t generation, const struct block *block) {
    return generation >= block->earliest_generation && generation <= block->latest_generation;
}

bool span_describes(const treering_span *span, const struct block *block) {
    static const treering_span_state states[] = {[ON_DEVICE] = TREERING_SPAN_LIVE,
                                                 [PAUSED] = TREERING_SPAN_PAUSED,
                                                 [ON_HOST] = TREERING_SPAN_SPILLED};
    return span->state == states[block->place] && span->tag == block->tag &&
           span->address == block->pattern.address &&
           span->size_bytes == block->pattern.size_bytes &&
           span->requested_bytes == block->requested_bytes && span->site == block->site &&
           generation_fits(span->generation, block);
}

struct walk {
    const struct blocks *live;
    uint64_t next_address, reserved_bytes, active_bytes, live_count;
    uint64_t small_reserved_bytes, small_live_bytes;
};

static void audit_span(void *context, const treering_span *span) {
    struct walk *walk = context;
    REQUIRE(span->starts_segment || span->address == walk->next_address,
            "the walk leaves a gap before %#" PRIx64, span->address);
    walk->next_address = span->address + span->size_bytes;
    if (span->state != TREERING_SPAN_FREE && span->state != TREERING_SPAN_PENDING) {
        REQUIRE(span_describes(span, live_at(walk->live, span->address)),
                "the walk is wrong about the block at %#" PRIx64, span->address);
        walk->live_count++;
    }
    if (span->state == TREERING_SPAN_PAUSED || span->state == TREERING_SPAN_SPILLED) {
        return;
    }
    walk->reserved_bytes += span->size_bytes;
    walk->small_reserved_bytes += span->small ? span->size_bytes : 0;
    walk->active_bytes += span->state == TREERING_SPAN_FREE ? 0 : span->size_bytes;
    if (span->state == TREERING_SPAN_LIVE) {
        walk->small_live_bytes += span->small ? span->size_bytes : 0;
    }
}

static void audit_walk(struct world *world, int device, const treering_stats *stats,
                       const struct blocks *live) {
    struct walk walk;
    treering_status status;
    ATTEMPT(status, (walk = (struct walk){.live = live},
                     treering_walk(world->allocator, device, audit_span, &walk)));
    require_ok(status, "treering_walk");
    SAME("the walk's count of live blocks", walk.live_count, live->count);
    SAME("the walk's sum of bytes", walk.reserved_bytes,
         stats->reserved_bytes[TREERING_ALL].current);
    SAME("the walk's sum of small bytes", walk.small_reserved_bytes,
         stats->reserved_bytes[TREERING_SMALL].current);
    SAME("the walk's sum of small live bytes", walk.small_live_bytes,
         stats->allocated_bytes[TREERING_SMALL].current);
    SAME("the walk's sum of active bytes", walk.active_bytes,
         stats->active_bytes[TREERING_ALL].current);
}

static void audit_sites(treering_ledger *ledger, int device, const struct blocks *live) {
    size_t count = treering_ledger_sites(ledger, device, NULL, 0);
    treering_site_usage *usage = must_allocate(count, sizeof *usage);
    treering_ledger_sites(ledger, device, usage, count);
    for (size_t i = 0; i < live->count; i++) {
        const struct block *block = &live->items[i];
        REQUIRE(block->site < count, "the ledger has lost site %" PRIu32, block->site);
        usage[block->site].live_bytes -= block->requested_bytes;
        usage[block->site].live_count--;
    }
    for (size_t site = 0; site < count; site++) {
        REQUIRE(usage[site].live_bytes == 0 && usage[site].live_count == 0,
                "the ledger is wrong about site %zu", site);
    }
    free(usage);
}

/* A follower hears of each block a little after the allocator does, so with threads it has its
 * own generations and its own history. */
static void audit_ledger(struct world *world, treering_ledger *ledger, int device,
                         const struct blocks *live) {
    bool in_step = ledger != world->follower || !world->has_used_threads;
    treering_block *entries = must_allocate(live->count, sizeof *entries);
    SAME("the ledger's count of blocks",
         treering_ledger_blocks(ledger, device, entries, live->count), live->count);
    uint64_t live_bytes = 0;
    for (size_t i = 0; i < live->count; i++) {
        const struct block *block = live_at(live, entries[i].address);
        REQUIRE(entries[i].size_bytes == block->requested_bytes && entries[i].site == block->site &&
                    (!in_step || generation_fits(entries[i].generation, block)),
                "the ledger is wrong about the block at %#" PRIx64, entries[i].address);
        live_bytes += live->items[i].requested_bytes;
    }
    free(entries);
    audit_sites(ledger, device, live);

    treering_turn turn;
    const treering_turn *expected = &world->model.devices[device].turn;
    treering_ledger_turn(ledger, device, &turn);
    SAME("the ledger's generation", treering_ledger_generation(ledger), world->ticks_finished);
    SAME("the ledger's live_bytes", turn.live_bytes, live_bytes);
    SAME("the ledger's live_count", turn.live_count, live->count);
    REQUIRE(live->count == 0 || treering_ledger_devices(ledger) >> device & 1,
            "the ledger does not list device %d", device);
    if (world->plan.observed && in_step) {
        SAME("the ledger's all-time peak", turn.all_time_peak_bytes, expected->all_time_peak_bytes);
        if (!world->turn_unknown) {
            SAME("the ledger's floor", turn.floor_bytes, expected->floor_bytes);
            SAME("the ledger's peak", turn.peak_bytes, expected->peak_bytes);
            SAME("the ledger's allocation_count", turn.allocation_count,
                 expected->allocation_count);
        }
    }
}

static treering_stats audit_device(struct world *world, int device) {
    struct blocks live = collect_live(world, device);
    treering_stats stats;
    MUST(treering_check(world->allocator, device));
    MUST(treering_get_stats(world->allocator, device, &stats));
    audit_ownership(world, device, &live);
    if (gpu.controlled && !injection_has_struck()) {
        audit_ends(world, device, &live, stats.retries || world->has_been_full[device]);
    }
    audit_currents(&stats, &live);
    if (world->plan.observed) {
        audit_history(&stats, &world->model.devices[device].stats);
    }
    SAME("limit_bytes", stats.limit_bytes, world->model.devices[device].limit_bytes);
    audit_walk(world, device, &stats, &live);
    audit_ledger(world, treering_allocator_ledger(world->allocator), device, &live);
    if (world->follower) {
        audit_ledger(world, world->follower, device, &live);
    }
    free(live.items);
    return stats;
}

void audit(struct world *world) {
    gpu_require_no_violation();
    uint64_t reserved_bytes = 0;
    uint64_t saved_bytes = 0;
    uint64_t spill_bytes = 0;
    for (int device = 0; device < world->plan.device_count; device++) {
        treering_stats stats = audit_device(world, device);
        reserved_bytes += stats.reserved_bytes[TREERING_ALL].current;
        saved_bytes += stats.saved_bytes;
        spill_bytes += stats.spill_reserved_bytes;
    }
    REQUIRE(spill_bytes <= world->plan.spill_bytes, "more has spilled than the limit allows");
    /* Asking about a device in use may itself take host memory, to see how far its streams are. */
    treering_stats unused;
    MUST(treering_get_stats(world->allocator, MAX_DEVICES, &unused));
    SAME("host_bytes", unused.host_bytes, core_host_bytes());
    if (gpu.controlled && !injection_has_struck()) { /* A failed release is made again later. */
        SAME("the memory that the driver has given out",
             gpu.treering_sim_get_counts().physical_bytes, reserved_bytes);
        SAME("the memory that the host has pinned",
             gpu.treering_sim_pinned_bytes() - world->own_pinned_bytes, saved_bytes + spill_bytes);
    }
}
