/* The ways to place a block for which the fast path found no room. refill.c decides how hard to
 * try.
 */
#ifndef TR_PLACEMENT_H
#define TR_PLACEMENT_H

#include "state.h"

typedef struct tr_placement {
    tr_heap *heap;
    tr_lane *lane;
    uint64_t size_bytes;
    bool small;
    bool tight; /* memory was refused: look at everything, and ask for no more than is needed */
    bool grows; /* the policy has chosen to grow in place */
    tr_extent *block;
} tr_placement;

/* In the pages and views that there are. Leaves the block NULL if none serves. */
treering_status tr_place_as_it_is(tr_placement *place);
/* After that, in new pages or a new view. This and the rest need the context's scope. */
treering_status tr_place_with_driver(tr_placement *place);
/* In the lane's own free memory, or else in new pages, without a word to the policy. */
treering_status tr_place_plainly(tr_placement *place);
/* The last resort: a hole among blocks of the other size. */
treering_status tr_place_among_other_size(tr_placement *place);

#endif
