// Times whichever allocator PyTorch is using, through the interface that its tensors use.
// c10_speed.py builds this against the installed PyTorch and loads it.
#include <c10/core/Allocator.h>
#include <c10/cuda/CUDAStream.h>

#include <thread>
#include <vector>

#include "request_list.h"

namespace {

// One thread's blocks and streams.
class Player {
  public:
    Player(const bench_request *requests, size_t count, bool own_streams)
        : requests_(requests), count_(count) {
        bench_extent extent = bench_extent_of(requests, count);
        blocks_.resize(extent.slot_count);
        for (uint32_t stream = 0; stream < extent.stream_count; stream++) {
            streams_.push_back(stream || own_streams ? c10::cuda::getStreamFromPool()
                                                     : c10::cuda::getDefaultCUDAStream());
        }
    }

    void play() {
        c10::Allocator *allocator = c10::GetAllocator(c10::kCUDA);
        uint32_t current = UINT32_MAX;
        for (const bench_request *request = requests_; request != requests_ + count_; request++) {
            if (!request->size_bytes) {
                blocks_[request->slot].clear();
                continue;
            }
            if (request->stream != current) {
                current = request->stream;
                c10::cuda::setCurrentCUDAStream(streams_[current]);
            }
            blocks_[request->slot] = allocator->allocate(request->size_bytes);
        }
    }

  private:
    const bench_request *requests_;
    size_t count_;
    std::vector<c10::DataPtr> blocks_;
    std::vector<c10::cuda::CUDAStream> streams_;
};

void play_side_by_side(std::vector<Player> &players) {
    std::vector<std::thread> threads;
    threads.reserve(players.size());
    for (Player &player : players) {
        threads.emplace_back([&player] { player.play(); });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

}  // namespace

struct bench_timing {
    double pair_ns;         // for one allocation and its free, as each thread sees it
    uint64_t driver_calls;  // during that pass
};

// Gives the fastest pass. One thread is timed by its CPU time. Several are timed by the clock,
// because waiting for a lock takes none.
extern "C" __attribute__((visibility("default"))) bench_timing bench_c10(
    const bench_request *requests, size_t count, int thread_count, uint64_t (*driver_calls)()) {
    std::vector<Player> players;
    players.reserve(thread_count);
    for (int thread = 0; thread < thread_count; thread++) {
        players.emplace_back(requests, count, thread_count > 1);
    }
    clockid_t clock = thread_count > 1 ? CLOCK_MONOTONIC : CLOCK_THREAD_CPUTIME_ID;
    bench_timing best = {0, 0};
    for (int pass = -BENCH_WARM_PASSES; pass < BENCH_TIMED_PASSES; pass++) {
        uint64_t calls_before = driver_calls();
        double start_ns = bench_now_ns(clock);
        if (thread_count > 1) {
            play_side_by_side(players);
        } else {
            players[0].play();
        }
        double pair_ns = 2 * (bench_now_ns(clock) - start_ns) / static_cast<double>(count);
        if (pass == 0 || pair_ns < best.pair_ns) {
            best = {pair_ns, driver_calls() - calls_before};
        }
    }
    return best;
}
