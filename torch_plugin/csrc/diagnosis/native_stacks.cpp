#include "diagnosis/native_stacks.h"

#include <dlfcn.h>
#include <treering/internal/ledger.h>
#include <unwind.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <set>

namespace treering {
namespace {

struct NativeStack {
    static constexpr size_t kMostFrames = 48;
    std::array<uintptr_t, kMostFrames> functions{};
    size_t depth = 0;
};

struct NativeSamples {
    std::mutex mutex;  // guards `functions`; its holder waits for nothing else
    std::map<uint32_t, std::set<uintptr_t>> functions;  // by site
    std::map<uintptr_t, std::string> names;             // guarded by the GIL
};

std::array<std::atomic<uint16_t>, TREERING_MAX_SITES> samples_wanted;

// Never destroyed: other threads may allocate while the process exits.
NativeSamples &native_samples() {
    static auto *samples = new NativeSamples;
    return *samples;
}

_Unwind_Reason_Code add_frame(_Unwind_Context *context, void *argument) {
    auto &stack = *static_cast<NativeStack *>(argument);
    stack.functions[stack.depth++] = _Unwind_GetRegionStart(context);
    return stack.depth < stack.functions.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
}

[[gnu::noinline]] void sample_this_stack(uint32_t site) {
    NativeStack stack;
    _Unwind_Backtrace(add_frame, &stack);
    NativeSamples &samples = native_samples();
    const std::lock_guard lock(samples.mutex);
    if (samples_wanted[site] != 0) {
        samples_wanted[site]--;
    }
    samples.functions[site].insert(stack.functions.data(), stack.functions.data() + stack.depth);
}

std::string exported_name(uintptr_t function) {
    Dl_info found{};
    const bool is_named =
        dladdr(reinterpret_cast<void *>(function), &found) != 0 && found.dli_sname != nullptr;
    return is_named ? found.dli_sname : "";
}

}  // namespace

void sample_native_stacks(uint32_t site, uint16_t allocations) {
    samples_wanted.at(site) = allocations;
}

void note_native_stack(uint32_t site) {
    if (samples_wanted[site].load(std::memory_order_relaxed) != 0) {
        sample_this_stack(site);
    }
}

std::vector<std::string> native_functions(uint32_t site) {
    NativeSamples &samples = native_samples();
    std::set<uintptr_t> functions;
    {
        const std::lock_guard lock(samples.mutex);
        functions = samples.functions[site];
    }
    std::vector<std::string> names;
    for (const uintptr_t function : functions) {
        auto [entry, is_new] = samples.names.try_emplace(function);
        if (is_new) {
            entry->second = exported_name(function);
        }
        if (!entry->second.empty()) {
            names.push_back(entry->second);
        }
    }
    return names;
}

}  // namespace treering
