#include "diagnosis/tally.h"

#include <algorithm>

#include "diagnosis/read_all.h"

namespace treering {

std::pair<std::vector<Tally::Turn>, std::vector<Tally::Change>> Tally::take() {
    std::vector<Turn> turns;
    std::vector<Change> changes;
    for (uint64_t rest = treering_ledger_devices(ledger_); rest != 0; rest &= rest - 1) {
        const int device = __builtin_ctzll(rest);
        treering_turn turn;
        treering_ledger_turn(ledger_, device, &turn);
        turns.emplace_back(device, turn.floor_bytes, turn.peak_bytes, turn.live_bytes,
                           turn.live_count, turn.allocation_count);

        std::vector<treering_site_usage> &reported = reported_[device];
        read_all(treering_ledger_sites, ledger_, device, read_);
        read_.resize(std::max(read_.size(), reported.size()));
        reported.resize(read_.size());
        for (size_t site = 0; site < read_.size(); site++) {
            const auto [bytes, count] = read_[site];
            if (bytes != reported[site].live_bytes || count != reported[site].live_count) {
                changes.emplace_back(origin_of(device, site), count, bytes);
            }
        }
        reported.swap(read_);
    }
    return {std::move(turns), std::move(changes)};
}

}  // namespace treering
