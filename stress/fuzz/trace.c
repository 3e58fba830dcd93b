/* Fuzzes the two C readers of users' recordings: the player of trace records, and the screen that
 * decides whether a pickle is safe to load. The first byte says which, and where the input is cut
 * in two, since both are fed in pieces and must not care where. */
#include <stdio.h>
#include <stdlib.h>
#include <treering/inspect.h>
#include <treering/simulator.h>

#include "pickle_screen.h"
#include "player.h"
#include "treering_backend.h"

enum { MOST_DEPTH = 16, MOST_VALUE_BYTES = 256, MOST_MEMORY_BYTES = 1 << 16 };

static void require(bool condition, const char *problem) {
    if (!condition) {
        fprintf(stderr, "FAILED: %s\n", problem);
        abort();
    }
}

static treering_pickle_verdict screen(const uint8_t *bytes, size_t size_bytes, size_t cut) {
    treering_pickle_screen *state =
        treering_pickle_screen_create(MOST_DEPTH, MOST_VALUE_BYTES, MOST_MEMORY_BYTES);
    size_t used = 0;
    treering_pickle_verdict verdict = treering_pickle_screen_feed(state, bytes, cut, &used);
    require(used <= cut, "the screen used more bytes than it was given");
    if (verdict == TREERING_PICKLE_WANTS_MORE) {
        verdict = treering_pickle_screen_feed(state, bytes + used, size_bytes - used, &used);
    }
    treering_pickle_screen_destroy(state);
    return verdict;
}

static void play(const uint8_t *bytes, size_t size_bytes, size_t cut) {
    treering_sim_config config = trace_player_simulator_config();
    config.capacity_bytes = (uint64_t)256 << 20;
    treering_sim_reset(&config);
    treering_allocator *allocator = NULL;
    require(treering_create(0, &allocator) == TREERING_OK, treering_last_error());
    trace_player *player = trace_player_create(trace_treering_backend(allocator),
                                               (trace_play_options){.tags = &trace_treering_tags});
    size_t used = 0;
    trace_play_status status = trace_player_feed(player, bytes, cut, &used);
    require(used <= cut, "the player used more bytes than it was given");
    if (status == TRACE_PLAY_OK) {
        status = trace_player_feed(player, bytes + used, size_bytes - used, &used);
    }
    require(status != TRACE_PLAY_FAILED, trace_player_error(player));
    for (int device = 0; device < config.device_count; device++) {
        require(treering_check(allocator, device) == TREERING_OK, treering_last_error());
    }
    treering_destroy(allocator);
    trace_player_destroy(player);
    char violation[512];
    require(treering_sim_violations(violation, sizeof violation) == 0, violation);
    require(treering_sim_get_counts().physical_bytes == 0, "the player lost device memory");
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes) {
    if (size_bytes == 0) {
        return 0;
    }
    size_t rest = size_bytes - 1;
    size_t cut = rest * (bytes[0] >> 1) / (UINT8_MAX >> 1);
    if (bytes[0] & 1) {
        play(bytes + 1, rest, cut);
    } else {
        require(screen(bytes + 1, rest, cut) == screen(bytes + 1, rest, rest),
                "the screen's verdict depends on where the input was cut");
    }
    return 0;
}
