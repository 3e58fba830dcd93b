/* Showing events to the observers. */
#ifndef TR_OBSERVERS_H
#define TR_OBSERVERS_H

#include "allocator.h"

/* Completes an event and shows it to the observers. */
void tr_announce(tr_heap *heap, treering_event event);
void tr_announce_tick(treering_allocator *allocator, uint32_t generation);

#endif
