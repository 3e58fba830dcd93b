/* An allocator's tags, by name and by number. */
#ifndef TR_TAGS_H
#define TR_TAGS_H

#include "allocator.h"

treering_status tr_tag_check(const treering_allocator *allocator, treering_tag tag);
/* Fails unless the tag exists and is not paused. The device must be locked: a pause that begins
 * later then waits until it is left. */
treering_status tr_tag_admit(treering_allocator *allocator, treering_tag tag, int ordinal);

#endif
