#include "host.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <treering/internal/figures.h>

/* jemalloc's interface, declared here so that building needs no jemalloc. */
__attribute__((weak, visibility("default"))) void *mallocx(size_t size, int flags);
__attribute__((weak, visibility("default"))) void dallocx(void *memory, int flags);
__attribute__((weak, visibility("default"))) int mallctl(const char *name, void *old_value,
                                                         size_t *old_size, void *new_value,
                                                         size_t new_size);
enum { JEMALLOC_ZERO = 0x40, JEMALLOC_NO_THREAD_CACHE = 0x100, JEMALLOC_ARENA_SHIFT = 20 };

/* Lanes and page tables are large and mostly stay zero. Mapping them touches none of that, and does
 * not make malloc sort every chunk that the job has freed. */
enum { LEAST_MAPPED_BYTES = 32768 };

static pthread_once_t arena_once = PTHREAD_ONCE_INIT;
static int arena_flags; /* 0 without jemalloc */
static _Atomic uint64_t held_bytes;

static void create_arena(void) {
    unsigned arena = 0;
    size_t size = sizeof arena;
    if (mallocx && dallocx && mallctl && mallctl("arenas.create", &arena, &size, NULL, 0) == 0) {
        arena_flags = (int)((arena + 1) << JEMALLOC_ARENA_SHIFT) | JEMALLOC_NO_THREAD_CACHE;
    }
}

static void *map_zeros(size_t size_bytes) {
    void *memory =
        mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void *tr_host_alloc(size_t size_bytes) {
    assert(size_bytes > 0);
    pthread_once(&arena_once, create_arena);
    void *memory;
    if (arena_flags) {
        memory = mallocx(size_bytes, arena_flags | JEMALLOC_ZERO);
    } else {
        memory = size_bytes >= LEAST_MAPPED_BYTES ? map_zeros(size_bytes) : calloc(1, size_bytes);
    }
    if (memory) {
        held_bytes += size_bytes;
    }
    return memory;
}

void tr_host_free(void *memory, size_t size_bytes) {
    if (!memory) {
        return;
    }
    held_bytes -= size_bytes;
    if (arena_flags) {
        dallocx(memory, arena_flags);
    } else if (size_bytes >= LEAST_MAPPED_BYTES) {
        munmap(memory, size_bytes);
    } else {
        free(memory);
    }
}

uint64_t tr_host_bytes(void) {
    return held_bytes;
}

bool treering_host_heap_bytes(uint64_t *allocated_bytes) {
    /* jemalloc's statistics stand still until its epoch is advanced. */
    uint64_t epoch = 1;
    size_t allocated = 0;
    size_t size = sizeof allocated;
    if (!allocated_bytes || !mallctl || mallctl("epoch", NULL, NULL, &epoch, sizeof epoch) != 0 ||
        mallctl("stats.allocated", &allocated, &size, NULL, 0) != 0) {
        return false;
    }
    *allocated_bytes = allocated - tr_min(allocated, held_bytes);
    return true;
}
