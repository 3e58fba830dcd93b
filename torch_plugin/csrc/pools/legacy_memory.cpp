#include "pools/legacy_memory.h"

#include "base/core.h"

namespace treering::legacy_memory {
namespace {

struct Current {
    std::mutex mutex;  // guards the pool; taken before the core's locks
    pools::Handle pool;
};

}  // namespace

pools::Handle pool(DeviceIndex device) {
    Current &current = immortal<std::array<Current, TREERING_MAX_DEVICES>>().at(device);
    const std::lock_guard lock(current.mutex);
    if (!current.pool) {
        pools::Handle created = pools::create_legacy(device, {0, 0});
        check(treering_pool_set_trimmable(created.get()));
        current.pool = std::move(created);
    }
    return current.pool;
}

}  // namespace treering::legacy_memory
