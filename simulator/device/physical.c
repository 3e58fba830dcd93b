#include "device/physical.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/capacity.h"

#define SHARED_NAME "treering-simulated-device-"

typedef struct sim_discard {
    struct sim_discard *next;
    uint64_t start, end, sequence;
    size_t earlier_accesses;
} sim_discard;

static sim_pool physicals = {.item_bytes = sizeof(sim_physical)};
static uint64_t identities_used;

static sim_physical *describe(int device, uint64_t size_bytes) {
    sim_physical *physical = sim_pool_take(&physicals);
    if (physical) {
        physical->device = device;
        physical->size_bytes = size_bytes;
        physical->identity = TREERING_SIM_GRANULARITY_BYTES + identities_used;
        identities_used += sim_round_up(size_bytes, TREERING_SIM_GRANULARITY_BYTES);
    }
    return physical;
}

sim_physical *sim_physical_create(int device, uint64_t size_bytes) {
    if (!sim_capacity_take(device, size_bytes)) {
        return NULL;
    }
    sim_physical *physical = describe(device, size_bytes);
    if (!physical) {
        sim_capacity_give(device, size_bytes);
    }
    return physical;
}

static void drop_bytes(sim_physical *physical) {
    sim_contents_free(&physical->contents);
    if (physical->shared_bytes) {
        munmap(physical->shared_bytes, physical->size_bytes);
        close(physical->shared_file);
    }
}

void sim_physical_collect(sim_physical *physical) {
    if (physical->handles > 0 || physical->mappings) {
        return;
    }
    drop_bytes(physical);
    if (!physical->imported) {
        sim_capacity_give(physical->device, physical->size_bytes);
    }
    sim_pool_give(&physicals, physical);
}

sim_physical *sim_physical_of_handle(CUmemGenericAllocationHandle handle) {
    sim_physical *physical = sim_pool_find(&physicals, (const void *)handle);
    return physical && physical->handles > 0 ? physical : NULL;
}

void sim_physical_reset(void) {
    for (sim_physical *item = NULL; (item = sim_pool_next(&physicals, item));) {
        drop_bytes(item);
    }
    sim_pool_reset(&physicals);
    identities_used = 0;
}

/* ---- Sharing between processes ---- */

/* Takes over `file`, and closes it on failure. */
static bool attach(sim_physical *physical, int file) {
    struct stat status;
    char *bytes = MAP_FAILED;
    if (file >= 0 && ftruncate(file, (off_t)physical->size_bytes) == 0 &&
        fstat(file, &status) == 0) {
        bytes = mmap(NULL, physical->size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (bytes == MAP_FAILED) {
        if (file >= 0) {
            close(file);
        }
        return false;
    }
    sim_contents_read(&physical->contents, 0, bytes, physical->size_bytes, true);
    sim_contents_free(&physical->contents);
    physical->shared_bytes = bytes;
    physical->shared_file = file;
    physical->shared_inode = status.st_ino;
    physical->last_shared_write = sim.sequence;
    return true;
}

int sim_physical_share(sim_physical *physical) {
    char name[64];
    snprintf(name, sizeof name, SHARED_NAME "%d", physical->device);
    bool shared = physical->shared_bytes || attach(physical, memfd_create(name, MFD_CLOEXEC));
    return shared ? physical->shared_file : -1;
}

/* The device that the memfd's name gives, or -1 for any other file. */
static int device_of_link(const char *link) {
    static const char prefix[] = "/memfd:" SHARED_NAME;
    char target[96] = {0};
    bool ours = readlink(link, target, sizeof target - 1) > 0 &&
                strncmp(target, prefix, sizeof prefix - 1) == 0;
    return ours ? target[sizeof prefix - 1] - '0' : -1;
}

bool sim_physical_is_shared_file(const char *link) {
    return device_of_link(link) >= 0;
}

sim_physical *sim_physical_import(int file) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    int device = device_of_link(link);
    struct stat status;
    if (!sim_is_device(device) || fstat(file, &status) != 0) {
        return NULL;
    }
    for (sim_physical *known = NULL; (known = sim_pool_next(&physicals, known));) {
        if (known->shared_bytes && known->shared_inode == status.st_ino) {
            return known;
        }
    }
    sim_physical *physical = describe(device, (uint64_t)status.st_size);
    if (!physical) {
        return NULL;
    }
    physical->imported = true;
    if (!attach(physical, fcntl(file, F_DUPFD_CLOEXEC, 0))) {
        sim_physical_collect(physical);
        return NULL;
    }
    return physical;
}

static void zero_shared(const sim_physical *physical, uint64_t start, uint64_t end) {
    if (fallocate(physical->shared_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)start,
                  (off_t)(end - start)) != 0) {
        memset(physical->shared_bytes + start, 0, end - start);
    }
}

/* ---- Discarding ---- */

static bool waits_for(const sim_discard *discard, const sim_access *access) {
    return access->sequence < discard->sequence && access->start < discard->end &&
           discard->start < access->end;
}

static void apply(sim_physical *physical, const sim_discard *discard) {
    if (!physical->shared_bytes) {
        sim_contents_clear(&physical->contents, discard->start, discard->end, discard->sequence);
    } else if (physical->last_shared_write < discard->sequence) {
        zero_shared(physical, discard->start, discard->end);
    }
}

void sim_physical_discard(sim_physical *physical, uint64_t start, uint64_t end) {
    sim_discard discard = {physical->discards, start, end, ++sim.sequence, 0};
    for (const sim_access *access = physical->pending; access; access = access->next) {
        discard.earlier_accesses += waits_for(&discard, access);
    }
    if (discard.earlier_accesses == 0) {
        apply(physical, &discard);
        return;
    }
    physical->discards = sim_allocate_zeroed(sizeof discard);
    *physical->discards = discard;
}

/* ---- Accesses ---- */

void sim_access_begin(sim_access *access) {
    access->next = access->physical->pending;
    if (access->next) {
        access->next->previous = access;
    }
    access->physical->pending = access;
}

void sim_access_end(sim_access *access) {
    sim_physical *physical = access->physical;
    *(access->previous ? &access->previous->next : &physical->pending) = access->next;
    if (access->next) {
        access->next->previous = access->previous;
    }
    for (sim_discard **link = &physical->discards; *link;) {
        sim_discard *discard = *link;
        if (waits_for(discard, access) && --discard->earlier_accesses == 0) {
            apply(physical, discard);
            *link = discard->next;
            free(discard);
        } else {
            link = &discard->next;
        }
    }
}

void sim_access_read(const sim_access *access, sim_contents *staged, uint64_t offset) {
    const sim_physical *physical = access->physical;
    uint64_t size_bytes = access->end - access->start;
    if (physical->shared_bytes) {
        sim_contents_append_bytes(staged, offset, physical->shared_bytes + access->start,
                                  size_bytes);
    } else {
        sim_contents_copy(staged, offset, &physical->contents, access->start, size_bytes, 0);
    }
}

void sim_access_write(const sim_access *access, const sim_contents *staged, uint64_t offset) {
    sim_physical *physical = access->physical;
    uint64_t size_bytes = access->end - access->start;
    if (physical->shared_bytes) {
        zero_shared(physical, access->start, access->end);
        sim_contents_read(staged, offset, physical->shared_bytes + access->start, size_bytes, true);
        physical->last_shared_write = sim_max(physical->last_shared_write, access->sequence);
    } else {
        sim_contents_copy(&physical->contents, access->start, staged, offset, size_bytes,
                          access->sequence);
    }
}
