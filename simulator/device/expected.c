#include "device/expected.h"

#include "device/address_space.h"
#include "device/host_memory.h"
#include "device/queue.h"

/* A longer copy from pinned memory is not worth reading twice. */
#define MAX_READ_EARLY_BYTES (8 * SIM_MIB)

typedef struct {
    uint64_t start, end;
    sim_mark done;
} download;

static struct {
    bool following;
    unsigned resets;
    download *downloads; /* Copies to the host that may not have run yet. */
    size_t download_count, download_capacity;
} notes;

void treering_sim_follow_values(void) {
    SIM_LOCKED();
    notes.following = true;
    notes.resets = sim.resets;
    notes.download_count = 0;
}

void sim_expected_clear(sim_expected *expected, uint64_t start, uint64_t end) {
    sim_contents_clear(&expected->bytes, start, end, UINT64_MAX);
    sim_contents_clear(&expected->known, start, end, UINT64_MAX);
    sim_contents_clear(&expected->late, start, end, UINT64_MAX);
}

void sim_expected_free(sim_expected *expected) {
    sim_contents_free(&expected->bytes);
    sim_contents_free(&expected->known);
    sim_contents_free(&expected->late);
}

/* ---- Noting writes ---- */

static void copy(sim_expected *to, uint64_t to_start, const sim_expected *from, uint64_t from_start,
                 uint64_t size_bytes) {
    sim_contents_copy(&to->bytes, to_start, &from->bytes, from_start, size_bytes, 0);
    sim_contents_copy(&to->known, to_start, &from->known, from_start, size_bytes, 0);
    sim_contents_copy(&to->late, to_start, &from->late, from_start, size_bytes, 0);
}

static void mark(sim_contents *flags, uint64_t start, uint64_t size_bytes) {
    sim_contents_append_pattern(flags, start, size_bytes, UINT64_MAX);
}

static void note_download(const sim_work *work, sim_queue *queue) {
    size_t kept = 0;
    for (size_t index = 0; index < notes.download_count; index++) {
        if (!sim_is_reached(notes.downloads[index].done)) {
            notes.downloads[kept++] = notes.downloads[index];
        }
    }
    notes.downloads =
        sim_grow(notes.downloads, &notes.download_capacity, kept + 1, sizeof(download));
    notes.downloads[kept] = (download){
        work->destination, work->destination + work->size_bytes, {queue, queue->submitted + 1}};
    notes.download_count = kept + 1;
}

static bool can_read_early(const sim_work *work) {
    for (size_t index = 0; index < notes.download_count; index++) {
        const download *other = &notes.downloads[index];
        if (other->start < work->source + work->size_bytes && work->source < other->end &&
            !sim_is_reached(other->done)) {
            return false;
        }
    }
    return !work->on_device && work->size_bytes <= MAX_READ_EARLY_BYTES;
}

static void gather_from_device(const sim_operation *operation, sim_expected *moved) {
    uint64_t offset = 0;
    for (const sim_access *access = operation->accesses; !access->writes; access++) {
        uint64_t size_bytes = access->end - access->start;
        copy(moved, offset, &access->physical->expected, access->start, size_bytes);
        if (access->physical->shared_bytes) {
            sim_contents_clear(&moved->late, offset, offset + size_bytes, UINT64_MAX);
            mark(&moved->late, offset, size_bytes);
        }
        offset += size_bytes;
    }
}

static void gather(const sim_operation *operation, sim_expected *moved) {
    const sim_work *work = &operation->work;
    if (sim_is_device_address(work->source)) {
        gather_from_device(operation, moved);
        return;
    }
    mark(&moved->known, 0, work->size_bytes);
    if (operation->is_staged) {
        sim_contents_copy(&moved->bytes, 0, &operation->staged, 0, work->size_bytes, 0);
    } else if (work->kind == SIM_FILL) {
        sim_contents_append_pattern(&moved->bytes, 0, work->size_bytes, work->pattern);
    } else if (can_read_early(work)) {
        sim_host_read(work->source, work->size_bytes, &moved->bytes);
    } else {
        mark(&moved->late, 0, work->size_bytes);
    }
}

void sim_expect(const sim_operation *operation, sim_queue *queue) {
    if (!notes.following || notes.resets != sim.resets) {
        return;
    }
    if (!sim_is_device_address(operation->work.destination)) {
        note_download(&operation->work, queue);
        return;
    }
    sim_expected moved = {0};
    gather(operation, &moved);
    uint64_t offset = 0;
    for (size_t index = 0; index < operation->access_count; index++) {
        const sim_access *access = &operation->accesses[index];
        if (access->writes) {
            uint64_t size_bytes = access->end - access->start;
            copy(&access->physical->expected, access->start, &moved, offset, size_bytes);
            offset += size_bytes;
        }
    }
    sim_expected_free(&moved);
}

/* ---- Reading the notes ---- */

/* The part of a range of device addresses that lies in one mapping. */
typedef struct {
    sim_physical *physical;
    uint64_t address, start, size_bytes;
} part;

/* Moves on to the next part before `end` that may hold anything. The rest is unknown and zero. */
static bool next_part(part *current, uint64_t end) {
    uint64_t from = current->address + current->size_bytes;
    const sim_mapping *mapping = from < end ? sim_first_watched(from, end) : NULL;
    if (mapping) {
        from = sim_max(from, mapping->start);
        *current = (part){mapping->physical, from, from - mapping->start,
                          sim_min(end, mapping->end) - from};
    }
    return mapping != NULL;
}

static bool is_late(const part *each) {
    return each->physical->shared_bytes ||
           sim_contents_count_bytes(&each->physical->expected.late, each->start, each->size_bytes);
}

bool sim_expected_is_known(uint64_t address, uint64_t size_bytes) {
    uint64_t known_bytes = 0;
    for (part each = {.address = address}; next_part(&each, address + size_bytes);) {
        known_bytes +=
            sim_contents_count_bytes(&each.physical->expected.known, each.start, each.size_bytes);
        if (known_bytes < each.address + each.size_bytes - address) {
            return false;
        }
    }
    return known_bytes == size_bytes;
}

void sim_expected_forget(uint64_t address, uint64_t size_bytes) {
    for (part each = {.address = address}; next_part(&each, address + size_bytes);) {
        sim_contents_clear(&each.physical->expected.known, each.start, each.start + each.size_bytes,
                           UINT64_MAX);
    }
}

void sim_expected_forget_piece(uint64_t address) {
    part first = {.address = address};
    if (next_part(&first, address + 1)) {
        uint64_t end = sim_contents_extent_end(&first.physical->expected.known, first.start);
        sim_expected_forget(address, end - first.start);
    }
}

static bool repeats(uint64_t address, uint64_t size_bytes, uint64_t *pattern) {
    uint64_t covered_bytes = 0;
    for (part each = {.address = address}; next_part(&each, address + size_bytes);) {
        uint64_t found = 0;
        if (is_late(&each) ||
            !sim_contents_is_pattern(&each.physical->expected.bytes, each.start, each.size_bytes,
                                     &found) ||
            (covered_bytes && found != *pattern) || (found && covered_bytes % sizeof found)) {
            return false;
        }
        *pattern = found;
        covered_bytes += each.size_bytes;
    }
    return *pattern == 0 || covered_bytes == size_bytes;
}

treering_sim_values treering_sim_describe_values(uint64_t address, uint64_t size_bytes) {
    SIM_LOCKED();
    treering_sim_values values = {.known = sim_expected_is_known(address, size_bytes)};
    values.repeats = repeats(address, size_bytes, &values.pattern);
    return values;
}

static const sim_access *pending_write(const part *each) {
    const sim_access *access = each->physical->pending;
    while (access && !(access->writes && access->start < each->start + each->size_bytes &&
                       each->start < access->end)) {
        access = access->next;
    }
    return access;
}

/* Reads what has really arrived, unless more is on its way and it may not wait. */
static bool read_arrived(const part *each, char *bytes, bool may_wait) {
    for (const sim_access *write; (write = pending_write(each));) {
        if (!may_wait) {
            return false;
        }
        sim_finish(write->operation->at);
    }
    if (each->physical->shared_bytes) {
        memcpy(bytes, each->physical->shared_bytes + each->start, each->size_bytes);
    } else {
        sim_contents_read(&each->physical->contents, each->start, bytes, each->size_bytes, true);
    }
    return true;
}

bool treering_sim_read_values(uint64_t address, void *bytes, uint64_t size_bytes, bool may_wait) {
    SIM_LOCKED();
    bool known = sim_expected_is_known(address, size_bytes);
    may_wait &= !sim_thread()->in_host_function;
    memset(bytes, 0, size_bytes);
    for (part each = {.address = address}; next_part(&each, address + size_bytes);) {
        char *place = (char *)bytes + (each.address - address);
        bool late = is_late(&each);
        if (!late || !read_arrived(&each, place, may_wait)) {
            sim_contents_read(&each.physical->expected.bytes, each.start, place, each.size_bytes,
                              true);
            known &= !late;
        }
    }
    return known;
}

void treering_sim_forget_values(uint64_t address, uint64_t size_bytes) {
    SIM_LOCKED();
    sim_expected_forget(address, size_bytes);
}
