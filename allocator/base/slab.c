#include "slab.h"

#include "host.h"

enum { CHUNK_BYTES = 16384, CACHE_LINE_BYTES = 64 };

bool tr_slab_refill(tr_slab *slab, size_t count) {
    assert(slab->record_bytes >= sizeof(tr_slab_link) && slab->record_bytes % sizeof(void *) == 0);
    assert(slab->record_bytes <= CHUNK_BYTES - CACHE_LINE_BYTES);
    while (slab->spare_count < count) {
        tr_slab_link *chunk = tr_host_alloc(CHUNK_BYTES);
        if (!chunk) {
            return false;
        }
        chunk->next = slab->chunks;
        slab->chunks = chunk;
        size_t offset = tr_round_up((uintptr_t)(chunk + 1), CACHE_LINE_BYTES) - (uintptr_t)chunk;
        for (; offset + slab->record_bytes <= CHUNK_BYTES; offset += slab->record_bytes) {
            tr_slab_give(slab, (char *)chunk + offset);
        }
    }
    return true;
}

void tr_slab_destroy(tr_slab *slab) {
    while (slab->chunks) {
        tr_slab_link *chunk = slab->chunks;
        slab->chunks = chunk->next;
        tr_host_free(chunk, CHUNK_BYTES);
    }
}
