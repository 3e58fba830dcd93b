// Reads what each site holds, at a cost that follows the number of sites and not that of blocks.
// Nothing here needs the GIL, and the caller serialises it.
#pragma once

#include <treering/internal/ledger.h>

#include <cstdint>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

namespace treering {

// A site on a device: device * TREERING_MAX_SITES + site.
using Origin = uint32_t;

inline Origin origin_of(int device, size_t site) {
    return static_cast<Origin>(device) * TREERING_MAX_SITES + static_cast<Origin>(site);
}

class Tally {
  public:
    // Device, then floor, peak and live bytes, live blocks, and allocations since the last tick.
    using Turn = std::tuple<int, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t>;
    // Origin, blocks and bytes.
    using Change = std::tuple<Origin, uint64_t, uint64_t>;

    explicit Tally(treering_ledger *ledger) : ledger_(ledger) {}

    // Each device's turn, and the origins that differ from the last call's.
    std::pair<std::vector<Turn>, std::vector<Change>> take();

  private:
    treering_ledger *ledger_;
    std::map<int, std::vector<treering_site_usage>> reported_;  // by device
    std::vector<treering_site_usage> read_;
};

}  // namespace treering
