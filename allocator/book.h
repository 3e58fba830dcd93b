/* One device's part of a ledger: its live blocks by address, and their totals.
 *
 * An entry carries one pointer for the book's user, so that a free costs a single look-up. The
 * book never follows it.
 */
#ifndef TR_BOOK_H
#define TR_BOOK_H

#include <treering/ledger.h>

#include "lock.h"

typedef struct tr_entry {
    treering_block block; /* address 0 marks an empty slot */
    void *attachment;
} tr_entry;

typedef struct tr_book {
    tr_lock lock;           /* guards the book and, in an allocator, the device's heap */
    unsigned process_token; /* a forked child must not trust the rest */
    unsigned hash_shift;
    tr_entry *slots; /* open addressing, at most a third full */
    size_t slot_mask;
    size_t most_blocks;
    treering_turn turn;
    treering_site_usage *sites; /* entry 0 is worked out when it is read */
    size_t site_capacity;
} tr_book;

struct treering_ledger {
    _Atomic uint32_t generation;
    _Atomic uint64_t devices;
    tr_book *_Atomic books[TREERING_MAX_DEVICES];
};

static inline bool tr_is_device(int device) {
    return device >= 0 && device < TREERING_MAX_DEVICES;
}

TR_COLD treering_status tr_bad_device(int device);
TR_COLD treering_status tr_forked(void);

/* Finds or adds the book of a valid device. */
treering_status tr_ledger_book(treering_ledger *ledger, int device, tr_book **book);
void tr_ledger_clear(treering_ledger *ledger);

tr_book *tr_book_create(void);
void tr_book_destroy(tr_book *book);
TR_COLD treering_status tr_book_enlarge(tr_book *book, uint32_t site);

/* Locks the book, unless it was inherited through fork. */
TR_INLINE bool tr_book_enter(tr_book *book) {
    if (TR_UNLIKELY(book->process_token != tr_process_token)) {
        return false;
    }
    tr_lock_acquire(&book->lock);
    return true;
}

TR_INLINE void tr_book_leave(tr_book *book) {
    tr_lock_release(&book->lock);
}

/* Makes sure that one block of this site can be added. */
TR_INLINE treering_status tr_book_reserve(tr_book *book, uint32_t site) {
    if (TR_LIKELY(book->turn.live_count < book->most_blocks && site < book->site_capacity)) {
        return TREERING_OK;
    }
    return tr_book_enlarge(book, site);
}

TR_INLINE size_t tr_book_first_slot(const tr_book *book, uint64_t address) {
    return tr_hash(address >> 8) >> book->hash_shift;
}

/* The block's slot, or the empty one where it would go. */
TR_INLINE tr_entry *tr_book_slot(const tr_book *book, uint64_t address) {
    size_t at = tr_book_first_slot(book, address);
    while (book->slots[at].block.address && book->slots[at].block.address != address) {
        at = (at + 1) & book->slot_mask;
    }
    return &book->slots[at];
}

TR_INLINE tr_entry *tr_book_find(const tr_book *book, uint64_t address) {
    tr_entry *slot = tr_book_slot(book, address);
    return slot->block.address ? slot : NULL;
}

TR_INLINE void tr_book_add(tr_book *book, treering_block block, void *attachment) {
    tr_entry *slot = tr_book_slot(book, block.address);
    assert(!slot->block.address);
    *slot = (tr_entry){block, attachment};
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
    /* Closing the gap leaves no tombstones, so probes stay short however long the job runs. */
    size_t mask = book->slot_mask;
    size_t gap = (size_t)(entry - book->slots);
    for (size_t at = (gap + 1) & mask; book->slots[at].block.address; at = (at + 1) & mask) {
        size_t first = tr_book_first_slot(book, book->slots[at].block.address);
        if (((at - first) & mask) >= ((at - gap) & mask)) {
            book->slots[gap] = book->slots[at];
            gap = at;
        }
    }
    book->slots[gap].block.address = 0;
}

#endif
