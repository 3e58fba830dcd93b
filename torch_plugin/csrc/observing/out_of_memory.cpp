#include "observing/out_of_memory.h"

#include "base/core.h"
#include "base/devices.h"
#include "base/sites.h"
#include "observing/history.h"

namespace treering::out_of_memory {
namespace {

constexpr size_t kExbibyte = size_t{1} << 60;

struct Observers {
    std::mutex mutex;  // guards the list; not held while they run
    std::vector<caching::OutOfMemoryObserver> list;
};

std::vector<caching::OutOfMemoryObserver> current_observers() {
    auto &observers = immortal<Observers>();
    const std::lock_guard lock(observers.mutex);
    return observers.list;
}

// Opens with PyTorch's words, which batch-size finders and log parsers look for.
std::string describe(const treering_request &request, const treering_stats &stats,
                     const devices::Capacity &capacity, const std::string &spill_refusal) {
    using c10::CachingAllocator::format_size;
    const uint64_t allocated_bytes = stats.allocated_bytes[TREERING_ALL].current;
    const uint64_t reserved_bytes = stats.reserved_bytes[TREERING_ALL].current;
    std::ostringstream text;
    text << "CUDA out of memory. Tried to allocate " << format_size(request.size_bytes) << ". GPU "
         << request.device << " has a total capacity of " << format_size(capacity.total_bytes)
         << " of which " << format_size(capacity.free_bytes) << " is free. ";
    if (stats.limit_bytes < capacity.total_bytes) {
        text << format_size(stats.limit_bytes) << " allowed; ";
    }
    text << "Of the allocated memory " << format_size(allocated_bytes)
         << " is allocated by PyTorch, and " << format_size(reserved_bytes - allocated_bytes)
         << " is reserved by PyTorch but unallocated.";
    if (stats.pool_free_bytes > 0) {
        text << " Of that, " << format_size(stats.pool_free_bytes)
             << " is kept for CUDA graphs and MemPools, until they are deleted.";
    }
    if (!spill_refusal.empty()) {
        text << " It could not spill to host memory: " << spill_refusal << ".";
    }
    return text.str();
}

}  // namespace

void refuse_if_absurd(size_t size_bytes) {
    TORCH_CHECK_WITH(OutOfMemoryError, size_bytes < kExbibyte,
                     "CUDA out of memory. Tried to allocate more than 1EB memory.");
}

void raise(const treering_request &request, MempoolId_t pool, const std::string &spill_refusal) {
    const auto device = static_cast<DeviceIndex>(request.device);
    const devices::Capacity capacity = devices::capacity(device);
    const treering_stats stats = read_stats(device);
    count(device)++;
    {
        const history::Cause cause(caching::RecordContext::STATE);
        history::record(TraceEntry::OOM, device, capacity.free_bytes, request.size_bytes,
                        request.stream, pool);
    }
    c10::reportOutOfMemoryToProfiler(
        static_cast<int64_t>(request.size_bytes), stats.allocated_bytes[TREERING_ALL].current,
        stats.reserved_bytes[TREERING_ALL].current, {c10::kCUDA, device});
    for (const auto &observer : current_observers()) {
        observer(device, request.size_bytes,
                 std::min<size_t>(stats.limit_bytes, capacity.total_bytes), capacity.free_bytes);
    }
    note_out_of_memory(device, request.size_bytes);
    C10_THROW_ERROR(OutOfMemoryError, describe(request, stats, capacity, spill_refusal));
}

void attach_observer(caching::OutOfMemoryObserver observer) {
    auto &observers = immortal<Observers>();
    const std::lock_guard lock(observers.mutex);
    observers.list.push_back(std::move(observer));
}

std::atomic<int64_t> &count(DeviceIndex device) {
    static std::array<std::atomic<int64_t>, TREERING_MAX_DEVICES> counts{};
    return counts.at(device);
}

}  // namespace treering::out_of_memory
