#include "book.h"

#include <string.h>

#include "error.h"
#include "host.h"

enum { FIRST_SLOT_BITS = 12, FIRST_SITE_CAPACITY = 64, SLOTS_PER_BLOCK = 3 };

static bool rehash(tr_book *book, unsigned slot_bits) {
    size_t slot_count = (size_t)1 << slot_bits;
    tr_entry *slots = tr_host_alloc(slot_count * sizeof *slots);
    if (!slots) {
        return false;
    }
    tr_entry *old_slots = book->slots;
    size_t old_count = old_slots ? book->slot_mask + 1 : 0;
    book->slots = slots;
    book->slot_mask = slot_count - 1;
    book->hash_shift = 64 - slot_bits;
    book->most_blocks = slot_count / SLOTS_PER_BLOCK;
    for (size_t i = 0; i < old_count; i++) {
        if (old_slots[i].block.address) {
            *tr_book_slot(book, old_slots[i].block.address) = old_slots[i];
        }
    }
    tr_host_free(old_slots, old_count * sizeof *old_slots);
    return true;
}

static bool resize_sites(tr_book *book, size_t capacity) {
    treering_site_usage *sites = tr_host_alloc(capacity * sizeof *sites);
    if (!sites) {
        return false;
    }
    if (book->sites) {
        memcpy(sites, book->sites, book->site_capacity * sizeof *sites);
        tr_host_free(book->sites, book->site_capacity * sizeof *sites);
    }
    book->sites = sites;
    book->site_capacity = capacity;
    return true;
}

treering_status tr_book_enlarge(tr_book *book, uint32_t site) {
    if (site >= TREERING_MAX_SITES) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "site %u is not below the limit of %d", site,
                       TREERING_MAX_SITES);
    }
    if ((site >= book->site_capacity && !resize_sites(book, (size_t)2 << tr_highest_bit(site))) ||
        (book->turn.live_count >= book->most_blocks && !rehash(book, 65 - book->hash_shift))) {
        return TR_NO_HOST_MEMORY();
    }
    return TREERING_OK;
}

tr_book *tr_book_create(void) {
    tr_book *book = tr_host_alloc(sizeof *book);
    if (!book) {
        return NULL;
    }
    book->process_token = tr_process_token;
    if (!rehash(book, FIRST_SLOT_BITS) || !resize_sites(book, FIRST_SITE_CAPACITY)) {
        tr_book_destroy(book);
        return NULL;
    }
    return book;
}

void tr_book_destroy(tr_book *book) {
    tr_host_free(book->slots, (book->slot_mask + 1) * sizeof *book->slots);
    tr_host_free(book->sites, book->site_capacity * sizeof *book->sites);
    tr_host_free(book, sizeof *book);
}
