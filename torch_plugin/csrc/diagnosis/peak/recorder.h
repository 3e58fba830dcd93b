// Records the steps that may set a peak, and keeps each device's fullest.
//
// In any other step nothing listens to the allocator or to PyTorch. Recording starts when the
// tripwire finds a line asking for more than it ever has, which is usually at the start of such a
// step, and at the latest with the request that passes the old peak. Nothing here takes the GIL,
// and a caller must not hold it, since the core's lock may be held by a thread that wants it.
#pragma once

#include <treering/internal/events.h>
#include <treering/internal/ledger.h>

#include <memory>
#include <vector>

#include "diagnosis/peak/step_summary.h"
#include "diagnosis/peak/surroundings.h"

namespace treering::peak {

// Without an allocator, the ledger's owner passes its events to follow(). May be called again.
void attach(treering_ledger *ledger, treering_allocator *allocator, std::vector<FrameRule> rules);
void detach();
// Forgets the peaks, once the ledger has.
void restart();
// All the steps so far have turned out to be set-up, and do not count against the budget.
void expect_first_steps();

bool is_recording();
// After the ledger has heard of the event. Only allocations and frees matter.
void follow(const treering_event &event, bool in_pool) noexcept;
// Outside the core's locks.
void note_refusal(int device, uint32_t site, size_t request_bytes) noexcept;

// Whether the step so far has passed the peak that is kept, so that labels are worth giving.
bool has_new_peak();
// An address, and the id of the module that holds it or 0.
using Holdings = std::vector<std::pair<uint64_t, uintptr_t>>;
void label(const Holdings &holdings, uint32_t traits);
// Just before the ledger's own.
void tick();

struct DevicePeak {
    uint32_t generation;                // the ledger's, of its all-time peak
    std::shared_ptr<StepSummary> step;  // the fullest that was recorded; may be null
    uint64_t floor_rise_bytes;          // from the start of that step to the start of the peak's
};
DevicePeak peak_of(int device);
// The device and the step at the last refusal. Each is returned once; otherwise the step is null.
std::pair<int, std::shared_ptr<StepSummary>> take_refusal();

}  // namespace treering::peak
