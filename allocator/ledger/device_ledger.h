/* One device's part of a ledger: its live blocks by address, and their totals.
 *
 * An entry carries one pointer for its user, so that a free costs a single look-up. The
 * ledger never follows it.
 */
#ifndef TR_DEVICE_LEDGER_H
#define TR_DEVICE_LEDGER_H

#include <treering/internal/ledger.h>

#include "error.h"
#include "lock.h"
#include "slab.h"

typedef struct tr_entry {
    struct tr_entry *next; /* in its bucket, newest first: most blocks die young */
    treering_block block;
    void *attachment;
} tr_entry;

typedef struct tr_device_ledger {
    tr_lock lock;           /* guards all this and, in an allocator, the device's heap */
    unsigned process_token; /* a forked child must not trust the rest */
    unsigned hash_shift;
    tr_entry **buckets;
    size_t bucket_count; /* a power of two, and about twice the most blocks */
    tr_slab entries;
    treering_turn totals;
    treering_site_usage *sites; /* entry 0 is worked out when it is read */
    size_t site_capacity;
    tr_lock side_lock; /* of `lock`; allocator.h says what a peek may touch */
} tr_device_ledger;

tr_device_ledger *tr_device_ledger_create(void);
void tr_device_ledger_destroy(tr_device_ledger *ledger);
TR_RARE treering_status tr_device_ledger_enlarge(tr_device_ledger *ledger, uint32_t site);

/* Locks it, unless it was inherited through fork. */
TR_INLINE bool tr_device_ledger_enter(tr_device_ledger *ledger) {
    if (TR_UNLIKELY(ledger->process_token != tr_process_token)) {
        return false;
    }
    tr_lock_acquire(&ledger->lock);
    return true;
}

/* The same, but without waiting for the GPU. Returns the lock to release, or NULL. */
static inline tr_lock *tr_device_ledger_peek(tr_device_ledger *ledger) {
    return ledger->process_token == tr_process_token
               ? tr_lock_peek(&ledger->lock, &ledger->side_lock)
               : NULL;
}

TR_INLINE void tr_device_ledger_leave(tr_device_ledger *ledger) {
    tr_lock_release(&ledger->lock);
}

/* Makes sure that one block of this site can be added. */
TR_INLINE treering_status tr_device_ledger_reserve(tr_device_ledger *ledger, uint32_t site) {
    if (TR_LIKELY(ledger->entries.spare_count && site < ledger->site_capacity)) {
        return TREERING_OK;
    }
    return tr_device_ledger_enlarge(ledger, site);
}

TR_INLINE tr_entry **tr_device_ledger_bucket(const tr_device_ledger *ledger, uint64_t address) {
    return &ledger->buckets[tr_hash(address >> 8) >> ledger->hash_shift];
}

TR_INLINE tr_entry *tr_device_ledger_find(const tr_device_ledger *ledger, uint64_t address) {
    tr_entry *entry = *tr_device_ledger_bucket(ledger, address);
    while (entry && entry->block.address != address) {
        entry = entry->next;
    }
    return entry;
}

/* Visits the entries in no order: NULL gives the first, and the last gives NULL. */
tr_entry *tr_device_ledger_next(const tr_device_ledger *ledger, const tr_entry *entry);

TR_INLINE void tr_device_ledger_add(tr_device_ledger *ledger, treering_block block,
                                    void *attachment) {
    assert(block.site < ledger->site_capacity);
    assert(!tr_device_ledger_find(ledger, block.address));
    tr_entry **bucket = tr_device_ledger_bucket(ledger, block.address);
    tr_entry *entry = tr_slab_take(&ledger->entries);
    *entry = (tr_entry){*bucket, block, attachment};
    *bucket = entry;
    treering_turn *totals = &ledger->totals;
    totals->live_bytes += block.size_bytes;
    totals->live_count++;
    totals->allocation_count++;
    totals->peak_bytes = tr_max(totals->peak_bytes, totals->live_bytes);
    if (block.site) {
        ledger->sites[block.site].live_bytes += block.size_bytes;
        ledger->sites[block.site].live_count++;
    }
}

TR_INLINE void tr_device_ledger_remove(tr_device_ledger *ledger, tr_entry *entry) {
    assert(tr_device_ledger_find(ledger, entry->block.address) == entry);
    treering_turn *totals = &ledger->totals;
    totals->live_bytes -= entry->block.size_bytes;
    totals->live_count--;
    totals->floor_bytes = tr_min(totals->floor_bytes, totals->live_bytes);
    if (entry->block.site) {
        ledger->sites[entry->block.site].live_bytes -= entry->block.size_bytes;
        ledger->sites[entry->block.site].live_count--;
    }
    tr_entry **link = tr_device_ledger_bucket(ledger, entry->block.address);
    while (*link != entry) {
        link = &(*link)->next;
    }
    *link = entry->next;
    tr_slab_give(&ledger->entries, entry);
}

#endif
