// What was live when a request failed, kept until the exception reaches Python. By then unwinding
// has freed part of it. sites.h declares the function that takes the note.
#pragma once

#include <treering/internal/ledger.h>

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

namespace treering {

// The ledger that note_out_of_memory reads.
void follow_ledger(treering_ledger *ledger);
treering_ledger *followed_ledger();

// Device, bytes asked for, and the bytes that each site held. Each note is returned once.
using OutOfMemoryNote = std::tuple<int, uint64_t, std::vector<uint64_t>>;
std::optional<OutOfMemoryNote> take_out_of_memory_note();

}  // namespace treering
