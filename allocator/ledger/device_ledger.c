#include "device_ledger.h"

#include <string.h>

#include "host.h"

enum { FIRST_BUCKET_BITS = 11, FIRST_SITE_CAPACITY = 64, BUCKETS_PER_BLOCK = 2 };

static bool rehash(tr_book *book, unsigned bucket_bits) {
    size_t bucket_count = (size_t)1 << bucket_bits;
    tr_entry **buckets = tr_host_alloc(bucket_count * sizeof(tr_entry *));
    if (!buckets) {
        return false;
    }
    tr_entry **old_buckets = book->buckets;
    size_t old_count = book->bucket_count;
    book->buckets = buckets;
    book->bucket_count = bucket_count;
    book->hash_shift = 64 - bucket_bits;
    for (size_t i = 0; i < old_count; i++) {
        for (tr_entry *entry = old_buckets[i], *next; entry; entry = next) {
            next = entry->next;
            tr_entry **bucket = tr_book_bucket(book, entry->block.address);
            entry->next = *bucket;
            *bucket = entry;
        }
    }
    tr_host_free(old_buckets, old_count * sizeof(tr_entry *));
    return true;
}

tr_entry *tr_book_next(const tr_book *book, const tr_entry *entry) {
    if (entry && entry->next) {
        return entry->next;
    }
    tr_entry **bucket = entry ? tr_book_bucket(book, entry->block.address) + 1 : book->buckets;
    for (; bucket < book->buckets + book->bucket_count; bucket++) {
        if (*bucket) {
            return *bucket;
        }
    }
    return NULL;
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
    bool is_crowded = book->turn.live_count * BUCKETS_PER_BLOCK > book->bucket_count;
    if ((site >= book->site_capacity && !resize_sites(book, (size_t)2 << tr_highest_bit(site))) ||
        (is_crowded && !rehash(book, tr_highest_bit(book->bucket_count) + 1)) ||
        !tr_slab_reserve(&book->entries, 1)) {
        return TR_NO_HOST_MEMORY();
    }
    return TREERING_OK;
}

tr_book *tr_book_create(void) {
    tr_book *book = tr_host_alloc(sizeof *book);
    if (!book) {
        return NULL;
    }
    book->entries.record_bytes = sizeof(tr_entry);
    book->process_token = tr_process_token;
    tr_door_shut(&book->door);
    if (!rehash(book, FIRST_BUCKET_BITS) || !resize_sites(book, FIRST_SITE_CAPACITY)) {
        tr_book_destroy(book);
        return NULL;
    }
    return book;
}

void tr_book_destroy(tr_book *book) {
    tr_slab_destroy(&book->entries);
    tr_host_free(book->buckets, book->bucket_count * sizeof(tr_entry *));
    tr_host_free(book->sites, book->site_capacity * sizeof *book->sites);
    tr_host_free(book, sizeof *book);
}
