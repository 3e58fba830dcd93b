#include "layout.h"

#include <algorithm>
#include <set>

#include "core.h"
#include "foreign_memory.h"
#include "history.h"
#include "out_of_memory.h"
#include "pools.h"

namespace treering::layout {
namespace {

using PoolSizes = std::map<MempoolId_t, StatArray>;

// The core counts all pools together, so each one's share is sampled when statistics are read.
struct PoolSamples {
    std::mutex mutex;  // guards the samples
    std::array<PoolSizes, TREERING_MAX_DEVICES> by_device;
};

// The core's own count runs on, for the report.
std::array<std::atomic<uint64_t>, TREERING_MAX_DEVICES> synchronizations_at_reset{};

struct Walk {
    std::vector<Span> spans;
    bool complete = true;
};

void collect_span(void *context, const treering_span *span) {
    auto &walk = *static_cast<Walk *>(context);
    try {
        walk.spans.push_back({*span, pools::id_of(span->pool), pools::has_source(span->pool)});
    } catch (const std::bad_alloc &) {
        walk.complete = false;
    }
}

caching::SegmentInfo begin_segment(DeviceIndex device, const Span &first) {
    caching::SegmentInfo segment;
    segment.device = device;
    segment.address = first.address;
    segment.stream = first.stream;
    segment.is_large = !first.small;
    segment.is_expandable = !first.from_source;
    segment.owner_private_pool_id = first.pool_id;
    const auto source = foreign_memory::segment_containing(reinterpret_cast<void *>(first.address));
    set_registration_order(segment, source ? source->order : 0);
    return segment;
}

void append_block(caching::SegmentInfo &segment, const Span &span) {
    caching::BlockInfo &block = segment.blocks.emplace_back();
    block.size = span.size_bytes;
    block.requested_size = span.requested_bytes;
    block.allocated = span.state == TREERING_SPAN_LIVE;
    block.active = span.state != TREERING_SPAN_FREE;
    if (block.active) {
        block.context_when_allocated = history::context_of(span.address);
    }
    segment.total_size += block.size;
    segment.requested_size += block.requested_size;
    segment.allocated_size += block.allocated ? block.size : 0;
    segment.active_size += block.active ? block.size : 0;
}

// PyTorch orders its three kinds as the core does.
StatArray convert(const treering_gauge (&gauges)[TREERING_KIND_COUNT]) {
    StatArray stats;
    for (size_t kind = 0; kind < stats.size(); kind++) {
        stats[kind].current = static_cast<int64_t>(gauges[kind].current);
        stats[kind].peak = static_cast<int64_t>(gauges[kind].peak);
        stats[kind].allocated = static_cast<int64_t>(gauges[kind].added);
        stats[kind].freed = static_cast<int64_t>(gauges[kind].removed);
    }
    return stats;
}

PoolSizes sample_pools(DeviceIndex device, bool any_reserved) {
    std::map<MempoolId_t, std::array<int64_t, TREERING_KIND_COUNT>> now;
    for (const Span &span : any_reserved ? spans(device) : std::vector<Span>()) {
        if (span.pool != nullptr) {
            const auto size_bytes = static_cast<int64_t>(span.size_bytes);
            now[span.pool_id][TREERING_ALL] += size_bytes;
            now[span.pool_id][span.small ? TREERING_SMALL : TREERING_LARGE] += size_bytes;
        }
    }
    auto &samples = immortal<PoolSamples>();
    const std::lock_guard lock(samples.mutex);
    PoolSizes &sizes = samples.by_device[device];
    for (const auto &entry : now) {
        sizes.try_emplace(entry.first);
    }
    for (auto &[id, stats] : sizes) {
        for (size_t kind = 0; kind < stats.size(); kind++) {
            const int64_t growth_bytes = now[id][kind] - stats[kind].current;
            stats[kind].increase(std::max<int64_t>(growth_bytes, 0));
            stats[kind].decrease(std::max<int64_t>(-growth_bytes, 0));
        }
    }
    return sizes;
}

void reset_pool_samples(DeviceIndex device, void (c10::CachingAllocator::Stat::*reset)()) {
    auto &samples = immortal<PoolSamples>();
    const std::lock_guard lock(samples.mutex);
    for (auto &entry : samples.by_device[device]) {
        for (auto &stat : entry.second) {
            (stat.*reset)();
        }
    }
}

}  // namespace

std::vector<Span> spans(DeviceIndex device) {
    Walk walk;
    check(treering_walk(core, device, &collect_span, &walk));
    if (!walk.complete) {
        throw std::bad_alloc();
    }
    return std::move(walk.spans);
}

std::vector<caching::SegmentInfo> segments(DeviceIndex device, MempoolId_t pool) {
    std::vector<caching::SegmentInfo> result;
    for (const Span &span : spans(device)) {
        if (pool != MempoolId_t{0, 0} && span.pool_id != pool) {
            continue;
        }
        if (span.starts_segment || result.empty()) {
            result.push_back(begin_segment(device, span));
        }
        append_block(result.back(), span);
    }
    std::sort(result.begin(), result.end(),
              [](const auto &left, const auto &right) { return left.address < right.address; });
    return result;
}

void fit_traces_to_segments(caching::SnapshotInfo &snapshot) {
    std::set<size_t> edges;  // all devices share one address space
    for (const caching::SegmentInfo &segment : snapshot.segments) {
        edges.insert({segment.address, segment.address + segment.total_size});
    }
    for (std::vector<TraceEntry> &trace : snapshot.device_traces) {
        std::vector<TraceEntry> backwards;
        for (auto entry = trace.rbegin(); entry != trace.rend(); ++entry) {
            const size_t end = entry->addr_ + entry->size_;
            if (entry->action_ == TraceEntry::SEGMENT_UNMAP) {
                edges.insert({entry->addr_, end});
            } else if (entry->action_ == TraceEntry::SEGMENT_MAP) {
                for (auto edge = edges.upper_bound(entry->addr_);
                     edge != edges.end() && *edge < end; edge = edges.erase(edge)) {
                    backwards.emplace_back(*entry).size_ = *edge - entry->addr_;
                    entry->addr_ = *edge;
                    entry->size_ = end - *edge;
                }
            }
            backwards.push_back(std::move(*entry));
        }
        trace.assign(std::make_move_iterator(backwards.rbegin()),
                     std::make_move_iterator(backwards.rend()));
    }
}

DeviceStats statistics(DeviceIndex device) {
    const treering_stats from = read_stats(device);
    DeviceStats stats;
    stats.allocation = convert(from.blocks);
    stats.segment = convert(from.pages);
    stats.active = convert(from.active_blocks);
    stats.inactive_split = convert(from.stranded_ranges);
    stats.allocated_bytes = convert(from.allocated_bytes);
    stats.reserved_bytes = convert(from.reserved_bytes);
    stats.active_bytes = convert(from.active_bytes);
    stats.inactive_split_bytes = convert(from.stranded_bytes);
    stats.requested_bytes = convert(from.requested_bytes);
    stats.num_alloc_retries = static_cast<int64_t>(from.retries);
    stats.num_ooms = out_of_memory::count(device);
    stats.num_sync_all_streams =
        static_cast<int64_t>(from.device_synchronizations - synchronizations_at_reset[device]);
    stats.num_device_alloc = static_cast<int64_t>(from.pages[TREERING_ALL].added);
    stats.num_device_free = static_cast<int64_t>(from.pages[TREERING_ALL].removed);
    stats.max_split_size = -1;  // PyTorch's value for no limit
    set_pool_statistics(stats, [&] { return sample_pools(device, from.pool_reserved_bytes > 0); });
    return stats;
}

void reset_peaks(DeviceIndex device) {
    check(treering_reset_peaks(core, device));
    reset_pool_samples(device, &c10::CachingAllocator::Stat::reset_peak);
}

void reset_totals(DeviceIndex device) {
    check(treering_reset_totals(core, device));
    out_of_memory::count(device) = 0;
    synchronizations_at_reset[device] = read_stats(device).device_synchronizations;
    reset_pool_samples(device, &c10::CachingAllocator::Stat::reset_accumulated);
}

}  // namespace treering::layout
