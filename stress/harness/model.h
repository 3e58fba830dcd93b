/* An independent account of each device: its pages, their owners, and what its figures must be.
 *
 * It runs as an observer, because only there do the requests of several threads appear in their
 * true order. It takes no more than that order, and the pages' addresses, from the allocator: sizes
 * come from the harness's requests and physical identity from the driver. It has no lock of its
 * own, so that a thread sanitizer sees any gap in the allocator's. */
#ifndef STRESS_MODEL_H
#define STRESS_MODEL_H

#include <stdatomic.h>
#include <treering/internal/events.h>
#include <treering/internal/figures.h>
#include <treering/internal/ledger.h>

#include "pages.h"

enum { POOL_SLOTS = 16 };
/* A pool's id is a serial number, above this bit and the index of its slot. */
#define POOL_IS_BACKED ((pool_id)POOL_SLOTS)
#define POOL_SERIAL_STEP (2 * POOL_IS_BACKED)

/* Other threads may look while a pool is being released, when it is neither kept nor gone. */
struct pool_slot {
    _Atomic pool_id kept; /* cleared before the release */
    _Atomic pool_id open; /* cleared after it */
    _Atomic pool_id lends;
};

struct device_model {
    struct pages pages;
    treering_stats stats;
    treering_turn turn;
    uint64_t absent_bytes, absent_count; /* of paused and spilled blocks, as requested */
    uint64_t limit_bytes;
    uint32_t accessible_devices;
    uint64_t judged_refusals;
    struct pending_free {
        uint64_t address, requested_bytes;
        bool is_active;
    } *pending;
    size_t pending_count, pending_capacity;
};

struct model {
    unsigned flags;
    struct device_model devices[MAX_DEVICES];
    struct pool_slot pools[POOL_SLOTS];
    atomic_int capture_count;
};

/* The request that the calling thread is making, which the next events have to describe. */
struct subject {
    struct block *block;
    struct mark last_uses[MAX_BLOCK_LANES]; /* of a block being freed */
    struct marks unfinished; /* work on a new block's bytes that was not over when it was given */
    unsigned event_count;
    uint32_t moving_tags; /* bit n: tag n is being paused or resumed */
};

extern _Thread_local struct subject *model_subject;

void model_init(struct model *model, unsigned flags);
void model_destroy(struct model *model);
treering_observer model_observe;

/* The rest may be called only while no other thread is making requests. */
void model_tick(struct model *model);
/* The block has just been paused or resumed. */
void model_move(struct model *model, const struct block *block);
/* A resume that fails may have brought blocks back for a moment, which peaks and totals show. */
void model_adopt_history(struct model *model, treering_allocator *allocator, int device_count);
bool model_has_pages(const struct model *model, treering_tag tag);
void model_restart_all_time_peaks(struct model *model);
void model_reset_peaks(struct device_model *device);
void model_reset_totals(struct device_model *device);
/* Bytes of wholly free pages that the allocator is allowed to give back. */
uint64_t model_free_page_bytes(struct model *model, int device);
/* The same, without the pages that a block before them may need in order to be read past its end.
 */
uint64_t model_idle_page_bytes(struct model *model, int device);
/* The largest request that must not be refused. */
uint64_t model_available_bytes(struct model *model, int device);

static inline enum treering_size_kind size_kind(uint64_t requested_bytes) {
    return requested_bytes <= TREERING_SMALL_BYTES ? TREERING_SMALL : TREERING_LARGE;
}

#endif
