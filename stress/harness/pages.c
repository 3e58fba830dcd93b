#include "pages.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "failure.h"

struct claim {
    uint64_t begin, end;
    uint64_t owner; /* the address of the live block, or 0 once it is freed */
    struct mark last_uses[MAX_BLOCK_LANES];
};

static size_t first_page_from(const struct pages *pages, uint64_t key) {
    size_t low = 0;
    for (size_t high = pages->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (pages->items[middle].key < key) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static size_t first_claim_past(const struct page *page, uint64_t offset_bytes) {
    size_t low = 0;
    for (size_t high = page->claim_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (page->claims[middle].end <= offset_bytes) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static bool is_idle(const struct claim *claim) {
    for (size_t i = 0; i < MAX_BLOCK_LANES; i++) {
        if (!mark_is_reached(claim->last_uses[i])) {
            return false;
        }
    }
    return true;
}

struct page *pages_add(struct pages *pages, int device, uint64_t home, uint64_t size_bytes,
                       pool_id pool) {
    struct location location = gpu_locate(device, home);
    REQUIRE(location.remaining_bytes >= size_bytes,
            "the page at %#" PRIx64 " is said to have %" PRIu64 " bytes, but has %" PRIu64, home,
            size_bytes, location.remaining_bytes);
    size_t index = first_page_from(pages, location.page_key);
    REQUIRE(index == pages->count || pages->items[index].key != location.page_key,
            "the page at %#" PRIx64 " is counted twice", home);
    pages->items =
        must_reserve(pages->items, &pages->capacity, pages->count + 1, sizeof *pages->items);
    struct page *page = &pages->items[index];
    memmove(page + 1, page, (pages->count++ - index) * sizeof *page);
    *page = (struct page){.key = location.page_key,
                          .home = home,
                          .size_bytes = size_bytes,
                          .mapped_bytes = location.remaining_bytes,
                          .pool = pool};
    return page;
}

struct page *pages_at_home(struct pages *pages, uint64_t home) {
    for (size_t i = 0; i < pages->count; i++) {
        if (pages->items[i].home == home) {
            return &pages->items[i];
        }
    }
    fail("the allocator names a page at %#" PRIx64 " that it never added", home);
}

void pages_remove(struct pages *pages, struct page *page) {
    REQUIRE(page->live_count == 0, "the page at %#" PRIx64 " was unmapped under a live block",
            page->home);
    for (size_t i = 0; i < page->claim_count; i++) {
        REQUIRE(is_idle(&page->claims[i]),
                "the page at %#" PRIx64 " was unmapped under queued work", page->home);
    }
    free(page->claims);
    size_t index = page - pages->items;
    memmove(page, page + 1, (--pages->count - index) * sizeof *page);
}

void pages_destroy(struct pages *pages) {
    for (size_t i = 0; i < pages->count; i++) {
        free(pages->items[i].claims);
    }
    free(pages->items);
}

struct piece pages_find(struct pages *pages, int device, uint64_t address, uint64_t size_bytes) {
    struct location location = gpu_locate(device, address);
    size_t index = first_page_from(pages, location.page_key);
    REQUIRE(index < pages->count && pages->items[index].key == location.page_key,
            "the address %#" PRIx64 " reaches a page that the allocator does not hold", address);
    struct page *page = &pages->items[index];
    struct piece piece = {page, page->mapped_bytes - location.remaining_bytes,
                          smaller(size_bytes, location.remaining_bytes),
                          location.accessible_devices};
    REQUIRE(piece.offset_bytes + piece.size_bytes <= page->size_bytes,
            "the block at %#" PRIx64 " runs past the end of its segment", address);
    return piece;
}

static void keep_latest(struct marks *marks, struct mark mark) {
    for (size_t i = 0; i < marks->count; i++) {
        if (marks->items[i].lane == mark.lane) {
            marks->items[i].number = larger(marks->items[i].number, mark.number);
            return;
        }
    }
    marks->items = must_reserve(marks->items, &marks->capacity, marks->count + 1, sizeof mark);
    marks->items[marks->count++] = mark;
}

void piece_claim(struct piece piece, const struct block *block, struct marks *unfinished) {
    struct page *page = piece.page;
    struct claim claim = {.begin = piece.offset_bytes,
                          .end = piece.offset_bytes + piece.size_bytes,
                          .owner = block->pattern.address};
    size_t first = first_claim_past(page, claim.begin);
    size_t past = first;
    for (; past < page->claim_count && page->claims[past].begin < claim.end; past++) {
        const struct claim *old = &page->claims[past];
        REQUIRE(!old->owner,
                "two owners: the blocks at %#" PRIx64 " and %#" PRIx64 " both have byte %" PRIu64
                " of the page at %#" PRIx64,
                old->owner, claim.owner, larger(old->begin, claim.begin), page->home);
        for (size_t i = 0; i < MAX_BLOCK_LANES; i++) {
            struct mark use = old->last_uses[i];
            if (use.lane != block->lanes[0].lane && !mark_is_reached(use)) {
                keep_latest(unfinished, use);
            }
        }
    }

    /* What sticks out on either side is remembered for as long as it may be in use. */
    struct claim fresh[3];
    size_t count = 0;
    if (past > first && page->claims[first].begin < claim.begin && !is_idle(&page->claims[first])) {
        fresh[count] = page->claims[first];
        fresh[count++].end = claim.begin;
    }
    fresh[count++] = claim;
    if (past > first && page->claims[past - 1].end > claim.end &&
        !is_idle(&page->claims[past - 1])) {
        fresh[count] = page->claims[past - 1];
        fresh[count++].begin = claim.end;
    }
    size_t after = page->claim_count - past;
    page->claim_count = first + count + after;
    page->claims =
        must_reserve(page->claims, &page->claim_capacity, page->claim_count, sizeof claim);
    memmove(&page->claims[first + count], &page->claims[past], after * sizeof claim);
    memcpy(&page->claims[first], fresh, count * sizeof claim);
    page->live_count++;
}

void piece_release(struct piece piece, const struct mark last_uses[MAX_BLOCK_LANES]) {
    struct page *page = piece.page;
    size_t index = first_claim_past(page, piece.offset_bytes);
    struct claim *claim = index < page->claim_count ? &page->claims[index] : NULL;
    REQUIRE(claim && claim->owner && claim->begin == piece.offset_bytes,
            "a live block was remapped, to the page at %#" PRIx64, page->home);
    claim->owner = 0;
    memcpy(claim->last_uses, last_uses, sizeof claim->last_uses);
    page->live_count--;
}
