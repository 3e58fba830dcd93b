#include "budget.h"

#define PLAIN_LARGE_PAGE_BYTES (20 * TR_MIB)
#define PLAIN_SMALL_PAGE_BYTES (2 * TR_MIB)
#define FREE_US 100000.0
#define ALIASES_PER_UNMAP_OWED 8

/* Microseconds for each handle. Drivers differ in what is dear, so the account must balance under
 * each of the published measurements in docs/simulator.md. */
static const struct prices {
    double create, map_and_grant, unmap, release;
} price_lists[] = {{29, 40, 34, 23}, {193, 37.5, 26, 23}, {12, 79, 36, 40}};

static double plain_count(bool small, uint64_t size_bytes) {
    return (double)size_bytes / (double)(small ? PLAIN_SMALL_PAGE_BYTES : PLAIN_LARGE_PAGE_BYTES);
}

void tr_budget_note_growth(tr_budget *budget, bool small, uint64_t size_bytes) {
    budget->plain_mapped_count += plain_count(small, size_bytes);
}

void tr_budget_note_release(tr_budget *budget, bool small, uint64_t size_bytes) {
    budget->plain_released_count += plain_count(small, size_bytes);
}

void tr_budget_exempt(tr_budget *budget, const treering_driver_calls *before,
                      const treering_driver_calls *after) {
    budget->exempt.create += after->create - before->create;
    budget->exempt.map += after->map - before->map;
    budget->exempt.unmap_handles += after->unmap_handles - before->unmap_handles;
    budget->exempt.release += after->release - before->release;
}

double tr_budget_strain(const tr_budget *budget, const treering_driver_calls *calls) {
    double created = (double)(calls->create - budget->exempt.create);
    double mapped = (double)(calls->map - budget->exempt.map);
    double unmapped = (double)(calls->unmap_handles - budget->exempt.unmap_handles);
    double released = (double)(calls->release - budget->exempt.release);
    double strain = 0;
    double aliases = mapped - unmapped - created + released;
    for (size_t i = 0; i < sizeof price_lists / sizeof *price_lists; i++) {
        const struct prices *us = &price_lists[i];
        double plain_us = budget->plain_mapped_count * (us->create + us->map_and_grant) +
                          budget->plain_released_count * (us->unmap + us->release);
        double spent_us = created * us->create + mapped * us->map_and_grant +
                          (unmapped + aliases / ALIASES_PER_UNMAP_OWED) * us->unmap +
                          released * us->release;
        double share = (spent_us - plain_us) / (plain_us + FREE_US);
        strain = share > strain ? share : strain;
    }
    return strain;
}
