/* Who owns each physical byte of a device, whichever address reaches it.
 *
 * A page holds sorted claims. Freeing a block leaves its claims behind with the marks of the work
 * that may still touch them, so that early reuse is seen even where it happens to corrupt nothing.
 */
#ifndef STRESS_PAGES_H
#define STRESS_PAGES_H

#include "block.h"

struct page {
    uint64_t key;
    uint64_t home; /* the address at which it was first mapped */
    uint64_t size_bytes;
    uint64_t mapped_bytes; /* more than the size where a backing's source rounds up */
    pool_id pool;
    treering_tag tag;
    pool_id baked_by; /* while that pool is kept, the page serves `baked_lane` alone */
    const struct lane *baked_lane;
    size_t live_count;
    uint64_t live_base; /* the alias through which the latest live block reaches it */
    struct claim *claims;
    size_t claim_count, claim_capacity;
};

struct pages {
    struct page *items; /* sorted by key */
    size_t count, capacity;
};

/* The part of a block that lies in one page. */
struct piece {
    struct page *page;
    uint64_t offset_bytes, size_bytes;
    uint32_t accessible_devices;
};

struct page *pages_add(struct pages *pages, int device, uint64_t home, uint64_t size_bytes,
                       pool_id pool);
struct page *pages_at_home(struct pages *pages, uint64_t home);
/* Fails the run if a live block is in the page, or if queued work may be. */
void pages_remove(struct pages *pages, struct page *page);
void pages_destroy(struct pages *pages);

/* The piece that begins at the address, and ends with its page or after `size_bytes`. */
struct piece pages_find(struct pages *pages, int device, uint64_t address, uint64_t size_bytes);

/* The latest mark of each of some lanes. */
struct marks {
    struct mark *items;
    size_t count, capacity;
};

/* Fails the run if a live block has any of these bytes. Adds to `unfinished` the work that other
 * lanes still have queued on them. */
void piece_claim(struct piece piece, const struct block *block, struct marks *unfinished);
void piece_release(struct piece piece, const struct mark last_uses[MAX_BLOCK_LANES]);

#endif
