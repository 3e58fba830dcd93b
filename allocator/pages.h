/* Changing how much physical memory the heap holds, and accounting for it. These need the
 * context's scope. */
#ifndef TR_PAGES_H
#define TR_PAGES_H

#include "heap.h"

/* Fails as out of memory if that many more bytes would pass the limit. */
treering_status tr_pages_check_limit(const tr_heap *heap, uint64_t size_bytes);
/* Counts and announces one page, or one segment of a backing, as it comes or goes. */
void tr_pages_account(tr_heap *heap, const tr_region *region, tr_range range, CUstream stream,
                      bool added);

/* Adds at least `size_bytes` at the arena's frontier, to the lane's free memory for small or large
 * blocks. With `exact`, the last page is cut as short as the device allows. */
treering_status tr_pages_add(tr_heap *heap, tr_lane *lane, bool small, uint64_t size_bytes,
                             bool exact, tr_extent **joined);
/* Adds what it takes for the free extent at the frontier to reach `size_bytes`. */
treering_status tr_pages_extend(tr_heap *heap, tr_lane *lane, uint64_t size_bytes, bool exact,
                                tr_extent **fit);
/* What tr_pages_extend would have to add. */
uint64_t tr_pages_shortfall(tr_heap *heap, const tr_lane *lane, uint64_t size_bytes);

/* Releases the whole pages that the lanes hold free, as far as all streams have passed them. */
void tr_pages_release_quiet(tr_heap *heap, tr_lane *lanes);

#endif
