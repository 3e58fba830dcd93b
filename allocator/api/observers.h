/* Showing events to the observers. */
#ifndef TR_OBSERVERS_H
#define TR_OBSERVERS_H

#include "allocator.h"

/* Completes an event and shows it to the observers. */
void tr_announce(tr_heap *heap, treering_event event);
TR_RARE void tr_announce_block(tr_device *device, const treering_request *request,
                               const tr_extent *block);
/* For one that concerns no single device. Needs the allocator's lock. */
void tr_announce_for_all(const treering_allocator *allocator, treering_event event);

#endif
