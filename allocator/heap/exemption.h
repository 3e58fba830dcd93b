/* A context's scope whose driver calls are not charged to the policy's budget. */
#ifndef TR_EXEMPTION_H
#define TR_EXEMPTION_H

#include "state.h"

typedef struct tr_exemption {
    tr_scope scope;
    treering_driver_calls calls_before;
} tr_exemption;

static inline treering_status tr_exemption_begin(const tr_heap *heap, tr_exemption *exemption) {
    exemption->calls_before = heap->vmm.calls;
    return tr_scope_enter(&exemption->scope, &heap->vmm.context);
}

static inline void tr_exemption_end(tr_heap *heap, tr_exemption *exemption) {
    tr_budget_exempt(&heap->policy.budget, &exemption->calls_before, &heap->vmm.calls);
    tr_scope_leave(&exemption->scope);
}

#endif
