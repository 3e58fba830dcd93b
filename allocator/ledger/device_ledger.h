/* One device's part of a ledger: its live blocks by address, and their totals.
 *
 * An entry carries one pointer for the book's user, so that a free costs a single look-up. The
 * book never follows it.
 */
#ifndef TR_BOOK_H
#define TR_BOOK_H

#include <treering/internal/ledger.h>

#include "error.h"
#include "lock.h"
#include "slab.h"

typedef struct tr_entry {
    struct tr_entry *next; /* in its bucket, newest first: most blocks die young */
    treering_block block;
    void *attachment;
} tr_entry;

typedef struct tr_book {
    tr_lock lock;           /* guards the book and, in an allocator, the device's heap */
    unsigned process_token; /* a forked child must not trust the rest */
    unsigned hash_shift;
    tr_entry **buckets;
    size_t bucket_count; /* a power of two, and about twice the most blocks */
    tr_slab entries;
    treering_turn turn;
    treering_site_usage *sites; /* entry 0 is worked out when it is read */
    size_t site_capacity;
    tr_lock door; /* to `lock`; allocator.h says what a visitor may touch */
} tr_book;

struct treering_ledger {
    _Atomic uint32_t generation;
    _Atomic uint64_t devices;
    tr_book *_Atomic books[TREERING_MAX_DEVICES];
};

static inline bool tr_is_device(int device) {
    return device >= 0 && device < TREERING_MAX_DEVICES;
}

static inline treering_status tr_bad_device(int device) {
    return TR_FAIL(TREERING_INVALID_ARGUMENT, "device %d is not between 0 and %d", device,
                   TREERING_MAX_DEVICES - 1);
}

static inline treering_status tr_forked(void) {
    return TR_FAIL(TREERING_FORKED,
                   "CUDA was in use before this process was forked; start it by spawning instead");
}

/* Finds or adds the book of a valid device. */
treering_status tr_ledger_book(treering_ledger *ledger, int device, tr_book **book);
void tr_ledger_clear(treering_ledger *ledger);

tr_book *tr_book_create(void);
void tr_book_destroy(tr_book *book);
TR_RARE treering_status tr_book_enlarge(tr_book *book, uint32_t site);

/* Locks the book, unless it was inherited through fork. */
TR_INLINE bool tr_book_enter(tr_book *book) {
    if (TR_UNLIKELY(book->process_token != tr_process_token)) {
        return false;
    }
    tr_lock_acquire(&book->lock);
    return true;
}

/* The same, but without waiting for the GPU. Returns the lock to release, or NULL. */
static inline tr_lock *tr_book_visit(tr_book *book) {
    return book->process_token == tr_process_token ? tr_lock_visit(&book->lock, &book->door) : NULL;
}

TR_INLINE void tr_book_leave(tr_book *book) {
    tr_lock_release(&book->lock);
}

/* Makes sure that one block of this site can be added. */
TR_INLINE treering_status tr_book_reserve(tr_book *book, uint32_t site) {
    if (TR_LIKELY(book->entries.spare_count && site < book->site_capacity)) {
        return TREERING_OK;
    }
    return tr_book_enlarge(book, site);
}

TR_INLINE tr_entry **tr_book_bucket(const tr_book *book, uint64_t address) {
    return &book->buckets[tr_hash(address >> 8) >> book->hash_shift];
}

TR_INLINE tr_entry *tr_book_find(const tr_book *book, uint64_t address) {
    tr_entry *entry = *tr_book_bucket(book, address);
    while (entry && entry->block.address != address) {
        entry = entry->next;
    }
    return entry;
}

/* Visits the entries in no order: NULL gives the first, and the last gives NULL. */
tr_entry *tr_book_next(const tr_book *book, const tr_entry *entry);

TR_INLINE void tr_book_add(tr_book *book, treering_block block, void *attachment) {
    assert(!tr_book_find(book, block.address));
    tr_entry **bucket = tr_book_bucket(book, block.address);
    tr_entry *entry = tr_slab_take(&book->entries);
    *entry = (tr_entry){*bucket, block, attachment};
    *bucket = entry;
    treering_turn *turn = &book->turn;
    turn->live_bytes += block.size_bytes;
    turn->live_count++;
    turn->allocation_count++;
    turn->peak_bytes = tr_max(turn->peak_bytes, turn->live_bytes);
    if (block.site) {
        book->sites[block.site].live_bytes += block.size_bytes;
        book->sites[block.site].live_count++;
    }
}

TR_INLINE void tr_book_remove(tr_book *book, tr_entry *entry) {
    treering_turn *turn = &book->turn;
    turn->live_bytes -= entry->block.size_bytes;
    turn->live_count--;
    turn->floor_bytes = tr_min(turn->floor_bytes, turn->live_bytes);
    if (entry->block.site) {
        book->sites[entry->block.site].live_bytes -= entry->block.size_bytes;
        book->sites[entry->block.site].live_count--;
    }
    tr_entry **link = tr_book_bucket(book, entry->block.address);
    while (*link != entry) {
        link = &(*link)->next;
    }
    *link = entry->next;
    tr_slab_give(&book->entries, entry);
}

#endif
