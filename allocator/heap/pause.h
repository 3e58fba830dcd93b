/* One device's share of a pause or a resume. See include/treering/pause.h.
 *
 * Each comes in a step that can fail and one that cannot, so that several devices can act as one
 * while only one is locked at a time. In between the heap is whole, and the caller must refuse
 * requests and exports under the chosen tags.
 */
#ifndef TR_PAUSE_H
#define TR_PAUSE_H

#include "state.h"

typedef struct tr_tag_set {
    bool has[TREERING_MAX_TAGS + 1];
} tr_tag_set;

/* Waits for all work and, with `keep`, saves the contents. The pages are still there. */
treering_status tr_pause_prepare(tr_heap *heap, const tr_tag_set *tags, bool keep);
/* Gives the pages up. It also undoes tr_resume. */
void tr_pause_commit(tr_heap *heap, const tr_tag_set *tags);
/* Brings back the pages and their contents, or nothing. The copies stay. */
treering_status tr_resume(tr_heap *heap, const tr_tag_set *tags);
/* Ends a resume, or a pause that has failed. */
void tr_pause_drop_copies(tr_heap *heap, const tr_tag_set *tags);

#endif
