// PyTorch's own caching allocator, as a backend of the trace player. PYTORCH_CUDA_ALLOC_CONF
// chooses between its two kinds of segment. It needs only c10, so the player starts in
// milliseconds.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <treering/internal/replay_backend.h>

#if __has_include(<c10/cuda/PeerToPeerAccess.h>)
#include <c10/cuda/PeerToPeerAccess.h>
#define HAS_PEER_ACCESS_CACHE
#endif

#include <map>
#include <string>
#include <utility>
#include <vector>

// libtorch_cuda calls this as it loads, and declares it for itself too.
namespace c10::cuda::_internal {
C10_CUDA_API void setHasPrimaryContext(bool (*function)(DeviceIndex));
}

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

std::string error;
int devices_to_start = 0;
uint64_t pool_count = 0;
std::map<int, std::vector<uint64_t>> released_pools_by_device;

// What PyTorch does when it starts CUDA.
void start(int device_count) {
    caching::init(device_count);
#ifdef HAS_PEER_ACCESS_CACHE
    c10::cuda::detail::init_p2p_access_cache(device_count);
#endif
}

// No exception may reach the player, which is C.
template <typename Call>
bool succeeds(Call call) noexcept {
    try {
        if (devices_to_start) {
            start(std::exchange(devices_to_start, 0));
        }
        call();
        return true;
    } catch (const c10::Error &failure) {
        error = failure.what_without_backtrace();
    } catch (const std::exception &failure) {
        error = failure.what();
    }
    return false;
}

c10::DeviceIndex index_of(int device) {
    return static_cast<c10::DeviceIndex>(device);
}

c10::cuda::MempoolId_t id_of(uint64_t pool) {
    return {0, pool};
}

// Also takes a reference to the pool, creating it if need be.
void enter_pool(int device, uint64_t pool) {
    caching::beginAllocateToPool(index_of(device), id_of(pool), [](cudaStream_t) { return true; });
}

void *allocate_or_null(treering_stream stream, uint64_t size_bytes) {
    try {
        return caching::raw_alloc_with_stream(size_bytes, static_cast<cudaStream_t>(stream));
    } catch (const c10::OutOfMemoryError &) {
        return nullptr;
    }
}

bool allocate(int device, treering_stream stream, uint64_t pool, uint64_t size_bytes,
              void **pointer) {
    return succeeds([&] {
        c10::cuda::set_device(index_of(device));
        if (pool) {
            enter_pool(device, pool);
        }
        *pointer = allocate_or_null(stream, size_bytes);
        if (pool) {
            caching::endAllocateToPool(index_of(device), id_of(pool));
            caching::releasePool(index_of(device), id_of(pool));
        }
    });
}

bool free_block(void *pointer) {
    return succeeds([&] { caching::raw_delete(pointer); });
}

bool record_stream(void *pointer, int device, treering_stream stream) {
    return succeeds([&] {
        // PyTorch knows its own blocks by their deleter, which has no context here to run on.
        c10::DataPtr block(pointer, nullptr, caching::get()->raw_deleter(),
                           c10::Device(c10::kCUDA, index_of(device)));
        caching::recordStream(block, c10::cuda::getStreamFromExternal(
                                         static_cast<cudaStream_t>(stream), index_of(device)));
    });
}

bool create_pool(int device, uint64_t *pool) {
    return succeeds([&] {
        *pool = ++pool_count;
        enter_pool(device, *pool);
        caching::endAllocateToPool(index_of(device), id_of(*pool));
    });
}

bool release_pool(int device, uint64_t pool) {
    return succeeds([&] {
        caching::releasePool(index_of(device), id_of(pool));
        released_pools_by_device[device].push_back(pool);
    });
}

// PyTorch empties the caches of all devices at once. A recording has a trim for each.
bool trim(int device, bool only_released_pools) {
    return succeeds([&] {
        std::vector<uint64_t> released = std::exchange(released_pools_by_device[device], {});
        if (!only_released_pools) {
            caching::emptyCache();
            return;
        }
        for (uint64_t pool : released) {
            caching::emptyCache(id_of(pool));
        }
    });
}

trace_figures figures(int device) {
    trace_figures result = {};
    succeeds([&] {
        constexpr auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
        auto stats = caching::getDeviceStats(index_of(device));
        result.live_bytes = stats.requested_bytes[all].current;
        result.peak_requested_bytes = stats.requested_bytes[all].peak;
        result.reserved_bytes = stats.reserved_bytes[all].current;
        result.peak_reserved_bytes = stats.reserved_bytes[all].peak;
        result.device_synchronizations = stats.num_sync_all_streams;
    });
    return result;
}

const char *last_error() {
    return error.c_str();
}

}  // namespace

const trace_backend *trace_loaded_backend(int device_count) {
    static const trace_backend backend = {allocate,    free_block,   record_stream,
                                          create_pool, release_pool, trim,
                                          nullptr,     figures,      last_error};
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    devices_to_start = device_count;
    return &backend;
}
