/* What the policy is told about a heap. */
#ifndef TR_FACTS_H
#define TR_FACTS_H

#include "state.h"

tr_facts tr_heap_facts(const tr_heap *heap);

#endif
