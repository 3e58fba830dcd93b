/* What memory will hold once all queued work has run, and which of those bytes are known.
 *
 * A kernel that is computed on the host needs its inputs when it is launched, and finishing the
 * queue for that would change when events complete. So each write is also noted here, as it is
 * submitted. Copies never read these notes: they get what has really arrived, so a program that
 * leaves out a wait still sees the wrong bytes. */
#ifndef SIM_EXPECTED_H
#define SIM_EXPECTED_H

#include "device/contents.h"
#include "treering/simulator_values.h"

struct sim_operation;
struct sim_queue;

typedef struct {
    sim_contents bytes;
    sim_contents known; /* Has extents where no kernel has failed to compute the bytes. */
    sim_contents late;  /* And where they are fetched from the host only when a copy runs. */
} sim_expected;

static inline bool sim_expected_is_empty(const sim_expected *expected) {
    return !expected->bytes.count && !expected->known.count && !expected->late.count;
}

void sim_expected_clear(sim_expected *expected, uint64_t start, uint64_t end);
void sim_expected_free(sim_expected *expected);

/* Notes a copy or a fill whose accesses have begun, and which is about to join `queue`. */
void sim_expect(const struct sim_operation *operation, struct sim_queue *queue);

/* For device addresses. */
bool sim_expected_is_known(uint64_t address, uint64_t size_bytes);
void sim_expected_forget(uint64_t address, uint64_t size_bytes);
/* Forgets from the address to the end of what was written with it. */
void sim_expected_forget_piece(uint64_t address);

#endif
