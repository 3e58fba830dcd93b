#include "legacy_memory.h"

#include "core.h"
#include "foreign_memory.h"
#include "layout.h"

namespace treering::legacy_memory {
namespace {

struct Current {
    std::mutex mutex;  // guards the pool; taken before the core's locks
    pools::Handle pool;
};

Current &current_of(DeviceIndex device) {
    return immortal<std::array<Current, TREERING_MAX_DEVICES>>().at(device);
}

struct Segment {
    const treering_pool *pool = nullptr;
    uint64_t unused_bytes = 0;
    bool in_use = false;
};

// Those of the current pool, and of earlier ones that still have live blocks, by base address.
std::map<void *, Segment> segments(DeviceIndex device) {
    std::map<void *, Segment> found;
    for (const layout::Span &span : layout::spans(device)) {
        const auto whole =
            span.from_source && span.pool_id == MempoolId_t{0, 0}
                ? foreign_memory::segment_containing(reinterpret_cast<void *>(span.address))
                : std::nullopt;
        if (!whole) {
            continue;
        }
        Segment &segment = found[whole->base];
        segment.pool = span.pool;
        segment.in_use |= span.state == TREERING_SPAN_LIVE;
        segment.unused_bytes += span.state == TREERING_SPAN_LIVE ? 0 : span.size_bytes;
    }
    return found;
}

// Only a released pool gives segments back, and the gaps beside its live blocks then serve nobody.
// A job that empties the cache every step must not pile those up.
bool is_worth_releasing(DeviceIndex device, const treering_pool *pool, Occasion occasion) {
    uint64_t gained_bytes = 0;
    uint64_t gap_bytes = 0;
    bool in_use = false;
    for (const auto &[base, segment] : segments(device)) {
        if (segment.in_use) {
            gap_bytes += segment.unused_bytes;
            in_use |= segment.pool == pool;
        } else if (segment.pool == pool) {
            gained_bytes += segment.unused_bytes;
        }
    }
    return !in_use || gained_bytes > (occasion == Occasion::kRefusedRequest ? 0 : gap_bytes);
}

}  // namespace

pools::Handle pool(DeviceIndex device) {
    Current &current = current_of(device);
    const std::lock_guard lock(current.mutex);
    if (!current.pool) {
        current.pool = pools::create_legacy(device, {0, 0});
    }
    return current.pool;
}

bool give_back(DeviceIndex device, Occasion occasion) {
    Current &current = current_of(device);
    std::unique_lock lock(current.mutex);
    if (!current.pool || !is_worth_releasing(device, current.pool.get(), occasion)) {
        return false;
    }
    current.pool.reset();
    lock.unlock();
    const uint64_t before_bytes = read_stats(device).pool_reserved_bytes;
    check(treering_trim_pools(core, device));
    return read_stats(device).pool_reserved_bytes < before_bytes;
}

uint64_t free_bytes(DeviceIndex device) {
    uint64_t total_bytes = 0;
    for (const auto &[base, segment] : segments(device)) {
        total_bytes += segment.unused_bytes;
    }
    return total_bytes;
}

}  // namespace treering::legacy_memory
