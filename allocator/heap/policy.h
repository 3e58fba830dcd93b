/* The heap's judgement calls, in one place: how large pages are, and when to grow rather than
 * stitch. They trade memory against driver time, and none can make the heap unsafe.
 *
 * Growing in place gives the layout of PyTorch's expandable segments, so that is what the heap does
 * when in doubt. It stitches where that saves memory, for as long as the budget lasts.
 *
 * The policy sees the heap only through the facts that it is handed. Its clock is the bytes that
 * have been allocated, so it does not matter whether a program counts generations.
 */
#ifndef TR_POLICY_H
#define TR_POLICY_H

#include "arena.h"
#include "budget.h"

typedef struct tr_facts {
    uint64_t used_bytes, small_used_bytes; /* in live and pending blocks */
    uint64_t reserved_bytes, small_reserved_bytes;
    uint64_t large_page_count;
    uint64_t clock_bytes;   /* allocated in large blocks so far */
    uint64_t ceiling_bytes; /* the most that the device and the limit would let it reserve */
    uint64_t device_bytes, granule_bytes, address_space_bytes;
    const treering_driver_calls *calls;
} tr_facts;

/* A request that none of its lane's free extents can serve. */
typedef struct tr_miss {
    bool small;
    uint64_t size_bytes;
    uint64_t missing_bytes;    /* what growing in place would add */
    const tr_free_index *free; /* those extents */
} tr_miss;

typedef struct tr_policy {
    tr_budget budget;
    uint64_t all_time_reserved_bytes;
    /* Once the budget has run short: the strain that stitching may add now, and as of when. */
    bool rationed;
    double ration;
    uint64_t ration_clock_bytes;
    /* Since when large blocks have left most of their pages alone, and how far small ones grew. */
    uint64_t lull_clock_bytes, lull_growth_bytes;
    /* These two count from the last trim. */
    uint64_t peak_used_bytes;  /* with the request, as far as misses have shown it */
    uint64_t peak_plain_bytes; /* the most that growing in place has taken, or would have */
} tr_policy;

/* To be told of each miss, before any question about it. */
void tr_policy_note_miss(tr_policy *policy, const tr_facts *facts, bool small, uint64_t size_bytes);
void tr_policy_note_growth(tr_policy *policy, bool small, uint64_t reserved_bytes);
/* The last miss was not served, so it says nothing about the job's peak. */
void tr_policy_note_failure(tr_policy *policy, const tr_facts *facts);
void tr_policy_note_trim(tr_policy *policy, const tr_facts *before, const tr_facts *after);

/* A pause or a resume has changed what is in use, so earlier peaks say nothing of what comes. */
void tr_policy_restart_peaks(tr_policy *policy, const tr_facts *facts);

/* Whether to grow in place, rather than borrow or stitch. A no counts as spending, so ask once. */
bool tr_policy_chooses_growth(tr_policy *policy, const tr_facts *facts, const tr_miss *miss);
/* Whether the lane should borrow all of the request, rather than only what its own pages lack. */
bool tr_policy_borrows_all(const tr_facts *facts, const tr_miss *miss);
/* Whether a request may take free pages that held blocks of the other size. */
bool tr_policy_mixes_sizes(const tr_policy *policy, const tr_facts *facts, bool small);

/* With `exact`, the growth is as little as the device allows. */
tr_growth tr_policy_growth(const tr_policy *policy, const tr_facts *facts, bool small,
                           uint64_t least_bytes, bool exact);
/* Whether free pages of this size should be replaced, given what partly used pages are losing. */
bool tr_policy_wants_finer_pages(const tr_policy *policy, const tr_facts *facts,
                                 uint64_t lost_bytes, uint64_t page_bytes);

/* What to put behind a block that would end too close to unmapped addresses. */
typedef enum tr_cover { TR_COVER_GUARD, TR_COVER_LEAST_PAGE, TR_COVER_USUAL_PAGE } tr_cover;
tr_cover tr_policy_cover(const tr_policy *policy, const tr_facts *facts, bool small);

/* Whether so much is free or pending that a wait for it is better than going to the driver. */
bool tr_policy_too_much_unused(uint64_t allocated_bytes, uint64_t reserved_bytes);

#endif
