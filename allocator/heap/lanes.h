/* A zone's place in its heap, and the lanes in a zone. */
#ifndef TR_LANES_H
#define TR_LANES_H

#include "state.h"

void tr_zone_link(tr_heap *heap, tr_zone *zone);
void tr_zone_unlink(tr_heap *heap, const tr_zone *zone);

treering_status tr_heap_check_pool(const tr_heap *heap, const treering_pool *pool);
/* Finds or adds the lane for a request. */
treering_status tr_heap_lane(tr_heap *heap, const treering_request *request, tr_lane **lane);
/* Removes a lane that holds no free memory. What others borrowed from its arenas stays mapped. */
void tr_heap_drop_lane(tr_heap *heap, tr_lane *lane);
/* Removes a zone's lanes with all their memory. Needs the context's scope. */
void tr_zone_destroy_lanes(tr_zone *zone);

#endif
