#include "device/pool.h"

#include <sys/mman.h>

enum { MAX_ITEMS = 1 << 20 };

/* Present under the leak sanitizer, which would not otherwise look for pointers in a mapping. */
void __lsan_register_root_region(const void *start, size_t size_bytes)
    __attribute__((weak, visibility("default")));

void *sim_pool_take(sim_pool *pool) {
    if (!pool->items) {
        char *items = mmap(NULL, MAX_ITEMS * pool->item_bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (items == MAP_FAILED) {
            sim_die("the host is out of address space");
        }
        if (__lsan_register_root_region) {
            __lsan_register_root_region(items, MAX_ITEMS * pool->item_bytes);
        }
        pool->items = items;
    }
    sim_slot *slot = pool->free;
    if (slot) {
        pool->free = slot->next_free;
    } else if (pool->used < MAX_ITEMS) {
        slot = (sim_slot *)(pool->items + pool->used++ * pool->item_bytes);
    } else {
        return NULL;
    }
    memset(slot + 1, 0, pool->item_bytes - sizeof *slot);
    slot->live = true;
    return slot;
}

void sim_pool_give(sim_pool *pool, void *item) {
    sim_slot *slot = item;
    slot->live = false;
    slot->next_free = pool->free;
    pool->free = slot;
}

void *sim_pool_find(const sim_pool *pool, const void *handle) {
    char *items = pool->items;
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)items;
    if (!items || offset >= MAX_ITEMS * pool->item_bytes ||
        (uint32_t)offset % (uint32_t)pool->item_bytes != 0) {
        return NULL;
    }
    sim_slot *slot = (sim_slot *)(items + offset);
    return slot->live ? slot : NULL;
}

void *sim_pool_next(const sim_pool *pool, const void *previous) {
    size_t index = previous ? ((const char *)previous - pool->items) / pool->item_bytes + 1 : 0;
    for (; index < pool->used; index++) {
        sim_slot *slot = (sim_slot *)(pool->items + index * pool->item_bytes);
        if (slot->live) {
            return slot;
        }
    }
    return NULL;
}

void sim_pool_reset(sim_pool *pool) {
    for (sim_slot *slot = sim_pool_next(pool, NULL); slot; slot = sim_pool_next(pool, slot)) {
        slot->live = false;
    }
    pool->used = 0;
    pool->free = NULL;
}
