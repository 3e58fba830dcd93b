#include "policy.h"

/* The figures in this file were chosen by replaying jobs and generated programs, and
 * docs/performance.md has the outcome on others. It varies little around them. */
#define GIB (1024 * TR_MIB)

static double strain(const tr_policy *policy, const tr_facts *facts) {
    return tr_budget_strain(&policy->budget, facts->calls);
}

static double lesser(double a, double b) {
    return a < b ? a : b;
}

static double share(uint64_t part_bytes, uint64_t whole_bytes) {
    return (double)part_bytes / (double)tr_max(whole_bytes, 1);
}

/* ---- Growing or stitching ---- */

/* Unused memory that is not worth a driver call. */
static uint64_t slack_bytes(uint64_t heap_bytes) {
    return heap_bytes / 256;
}

/* Blocks that grow a little at a time, as in a KV cache, slide along in order and need room for
 * only a few more of them. Stitching one breaks that order for good, and then they need far more.
 */
static uint64_t sliding_room_bytes(const tr_policy *policy, const tr_miss *miss) {
    enum { FEW_HOLES = 12 };
    if (miss->small || miss->size_bytes > policy->peak_used_bytes / 8) {
        return 0;
    }
    const tr_extent *hole = tr_index_find(miss->free, miss->size_bytes - miss->size_bytes / 32);
    if (hole && hole->size_class != TR_OPEN_ENDED_CLASS) {
        return 8 * miss->size_bytes;
    }
    bool in_order = miss->free->count <= FEW_HOLES;
    return in_order && miss->size_bytes <= policy->peak_used_bytes / 16 ? 3 * miss->size_bytes : 0;
}

static double strain_after_stitching(const tr_policy *policy, const tr_facts *facts,
                                     uint64_t size_bytes) {
    treering_driver_calls calls = *facts->calls;
    uint64_t large_bytes = facts->reserved_bytes - facts->small_reserved_bytes;
    calls.map += 1 + (uint64_t)(share(size_bytes, large_bytes) * (double)facts->large_page_count);
    return tr_budget_strain(&policy->budget, &calls);
}

/* The same calls save more in a larger heap, so a young one keeps most of the budget for later. */
static double unrationed_strain(const tr_policy *policy) {
    return lesser(0.3 + 0.7 * share(policy->peak_used_bytes, 4 * GIB), TR_MOST_STRAIN);
}

/* Sizes that never repeat would use up any budget. What is left is therefore handed out on the
 * guess that the job will run as long again. Frequent misses then grow the heap until they are
 * rare, and the rare ones, which would set the peak, are stitched. */
static void renew_ration(tr_policy *policy, const tr_facts *facts, double left) {
    uint64_t passed_bytes = facts->clock_bytes - policy->ration_clock_bytes;
    if (policy->rationed) {
        policy->ration += 3 * left * share(passed_bytes, facts->clock_bytes);
    }
    policy->ration = lesser(policy->ration, left / 2);
    policy->ration_clock_bytes = facts->clock_bytes;
}

static bool can_afford_stitching(tr_policy *policy, const tr_facts *facts, const tr_miss *miss) {
    double now = strain(policy, facts);
    double then = strain_after_stitching(policy, facts, miss->size_bytes);
    if (then <= unrationed_strain(policy) / (policy->rationed ? 2 : 1)) {
        policy->rationed = false;
        return true;
    }
    renew_ration(policy, facts, TR_MOST_STRAIN - now);
    policy->rationed = true;
    bool saves_much = miss->missing_bytes > policy->peak_used_bytes / 25;
    if (saves_much ? then > TR_MOST_STRAIN : then - now > policy->ration) {
        return false;
    }
    policy->ration -= lesser(then - now, policy->ration);
    return true;
}

/* If plain growth would not have needed these bytes either, then taking them loses on memory. So
 * the budget may as well count them, whether they are taken or not. */
static void note_plain_growth(tr_policy *policy, bool small, uint64_t reserved_bytes) {
    if (reserved_bytes > policy->peak_plain_bytes) {
        tr_budget_note_growth(&policy->budget, small, reserved_bytes - policy->peak_plain_bytes);
        policy->peak_plain_bytes = reserved_bytes;
    }
}

bool tr_policy_chooses_growth(tr_policy *policy, const tr_facts *facts, const tr_miss *miss) {
    uint64_t grown_bytes = facts->reserved_bytes + miss->missing_bytes;
    if (grown_bytes > facts->ceiling_bytes) {
        return false;
    }
    note_plain_growth(policy, miss->small, grown_bytes);
    uint64_t peak_bytes = policy->peak_used_bytes;
    if (grown_bytes <=
        peak_bytes + tr_max(slack_bytes(peak_bytes), sliding_room_bytes(policy, miss))) {
        return true;
    }
    /* After a trim, growing back does not raise the job's peak. */
    if (grown_bytes <= policy->all_time_reserved_bytes && strain(policy, facts) > TR_HALF_STRAIN) {
        return true;
    }
    return !miss->small && !can_afford_stitching(policy, facts, miss);
}

/* A lane that holds more than it has ever needed keeps that from the others while its work runs. */
bool tr_policy_borrows_all(const tr_facts *facts, const tr_miss *miss) {
    return miss->free->total_bytes <= miss->size_bytes / 2 + slack_bytes(facts->reserved_bytes);
}

/* Small blocks that outlive a step would split the room of the large ones, so they move in only
 * once those have left it alone for a while. */
bool tr_policy_mixes_sizes(const tr_policy *policy, const tr_facts *facts, bool small) {
    uint64_t minor_bytes = tr_max(8 * TR_MIB, facts->reserved_bytes / 128);
    return small ? policy->lull_growth_bytes > minor_bytes
                 : facts->small_reserved_bytes > facts->small_used_bytes + minor_bytes;
}

bool tr_policy_too_much_unused(uint64_t allocated_bytes, uint64_t reserved_bytes) {
    return reserved_bytes - allocated_bytes > tr_max(64 * TR_MIB, allocated_bytes / 8);
}

/* ---- The size of pages ---- */

/* The least page, doubled about this many times. */
static uint64_t doubled_page_bytes(double times) {
    times = times < 0 ? 0 : lesser(times, 16);
    double fraction = times - (unsigned)times;
    return (uint64_t)((double)(TR_LEAST_PAGE_BYTES << (unsigned)times) * (1 + fraction));
}

/* Each hole between blocks strands about one page, which on a full device is the difference between
 * finishing and failing. So pages are a small part of the device, and shrink as it fills. */
static uint64_t largest_page_bytes(const tr_policy *policy, const tr_facts *facts) {
    uint64_t page_bytes = facts->ceiling_bytes / 1280;
    /* A job that keeps emptying its cache pays for its pages over and over. */
    if (policy->budget.plain_released_count > 0 && strain(policy, facts) > 0.9) {
        page_bytes = tr_max(page_bytes, 12 * TR_MIB);
    }
    double tenths_free = 10 * (1 - share(policy->peak_used_bytes, facts->ceiling_bytes));
    return tr_min(tr_min(page_bytes, doubled_page_bytes(tenths_free - 1)), TR_LARGEST_PAGE_BYTES);
}

/* The driver charges by the page. Pages grow with a young heap, with the request, since the inside
 * of a huge block has no holes, and with the strain, so that some budget is left for stitching. */
static uint64_t large_page_bytes(const tr_policy *policy, const tr_facts *facts,
                                 uint64_t request_bytes) {
    uint64_t young_bytes = tr_min((facts->reserved_bytes + request_bytes) / 16, 6 * TR_MIB);
    uint64_t inside_bytes = request_bytes / 64;
    uint64_t thrifty_bytes =
        tr_min(doubled_page_bytes((strain(policy, facts) - 0.35) / 0.05), 24 * TR_MIB);
    uint64_t page_bytes = tr_max(young_bytes, tr_max(inside_bytes, thrifty_bytes));
    /* One request that fills the device, as a serving engine's cache does, strands nothing. */
    uint64_t bulk_bytes = tr_min(request_bytes / 128, 20 * TR_MIB);
    return tr_max(tr_min(page_bytes, largest_page_bytes(policy, facts)), bulk_bytes);
}

/* A job may have thousands of pools, each with arenas of its own. */
static uint64_t region_bytes(const tr_facts *facts, bool small, uint64_t growth_bytes) {
    if (facts->address_space_bytes / 64 > facts->device_bytes) {
        return 16 * growth_bytes;
    }
    return small ? facts->device_bytes : 2 * facts->device_bytes;
}

tr_growth tr_policy_growth(const tr_policy *policy, const tr_facts *facts, bool small,
                           uint64_t least_bytes, bool exact) {
    uint64_t granule_bytes = facts->granule_bytes;
    uint64_t page_bytes = small ? 0 : large_page_bytes(policy, facts, least_bytes);
    page_bytes = tr_max(page_bytes - page_bytes % granule_bytes, granule_bytes);
    uint64_t size_bytes = tr_max(tr_round_up(least_bytes, granule_bytes), exact ? 0 : page_bytes);
    return (tr_growth){size_bytes, page_bytes, region_bytes(facts, small, size_bytes)};
}

/* Replacing pages takes a wait, so the loss must be large, and able to use up what room is left. */
bool tr_policy_wants_finer_pages(const tr_policy *policy, const tr_facts *facts,
                                 uint64_t lost_bytes, uint64_t page_bytes) {
    return lost_bytes > policy->peak_used_bytes / 50 &&
           policy->peak_used_bytes + 4 * lost_bytes > facts->ceiling_bytes &&
           page_bytes > tr_max(facts->granule_bytes, largest_page_bytes(policy, facts));
}

/* A guard costs no memory, but what is free on its two sides can never join. Small blocks that
 * fill their pages exactly would, without one, never miss and so never look elsewhere. */
tr_cover tr_policy_cover(const tr_policy *policy, const tr_facts *facts, bool small) {
    if (strain(policy, facts) > TR_HALF_STRAIN) {
        return TR_COVER_USUAL_PAGE;
    }
    bool page_is_dear = facts->granule_bytes > facts->reserved_bytes / 100;
    bool much_is_unused = facts->reserved_bytes / 2 > facts->used_bytes;
    return page_is_dear || (small && much_is_unused) ? TR_COVER_GUARD : TR_COVER_LEAST_PAGE;
}

/* ---- What it is told ---- */

void tr_policy_note_miss(tr_policy *policy, const tr_facts *facts, bool small,
                         uint64_t size_bytes) {
    policy->peak_used_bytes = tr_max(policy->peak_used_bytes, facts->used_bytes + size_bytes);
    uint64_t large_bytes = facts->reserved_bytes - facts->small_reserved_bytes;
    uint64_t large_used_bytes = facts->used_bytes - facts->small_used_bytes;
    if (facts->clock_bytes - policy->lull_clock_bytes > (large_bytes - large_used_bytes) / 2) {
        policy->lull_clock_bytes = facts->clock_bytes;
        policy->lull_growth_bytes = 0;
    }
    policy->lull_growth_bytes += small ? facts->granule_bytes : 0;
}

void tr_policy_note_growth(tr_policy *policy, bool small, uint64_t reserved_bytes) {
    note_plain_growth(policy, small, reserved_bytes);
    policy->all_time_reserved_bytes = tr_max(policy->all_time_reserved_bytes, reserved_bytes);
}

void tr_policy_note_failure(tr_policy *policy, const tr_facts *facts) {
    policy->peak_used_bytes = tr_min(policy->peak_used_bytes, facts->reserved_bytes);
}

void tr_policy_note_trim(tr_policy *policy, const tr_facts *before, const tr_facts *after) {
    uint64_t small_bytes = before->small_reserved_bytes -
                           tr_min(after->small_reserved_bytes, before->small_reserved_bytes);
    uint64_t released_bytes = before->reserved_bytes - after->reserved_bytes;
    tr_budget_note_release(&policy->budget, true, small_bytes);
    tr_budget_note_release(&policy->budget, false,
                           released_bytes - tr_min(small_bytes, released_bytes));
    tr_policy_restart_peaks(policy, after);
}

void tr_policy_restart_peaks(tr_policy *policy, const tr_facts *facts) {
    policy->peak_used_bytes = facts->used_bytes;
    policy->peak_plain_bytes = facts->reserved_bytes;
}
