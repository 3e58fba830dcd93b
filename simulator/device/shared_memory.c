#include "device/shared_memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/capacity.h"

#define FILE_NAME "treering-simulated-device"

/* A region starts with its own description. This much room keeps its bytes page-aligned. */
enum { HEADER_BYTES = 1 << 16 };

static int own_file = -1;
static off_t own_file_bytes; /* Offsets are never used again, so a stale handle finds nothing. */

static struct {
    sim_region *items;
    size_t count, capacity;
} released;

static off_t span_of(const sim_region *region) {
    return HEADER_BYTES + (off_t)sim_round_up(region->size_bytes, HEADER_BYTES);
}

static struct flock lock_on(const sim_region *region, short type) {
    return (struct flock){
        .l_type = type, .l_whence = SEEK_SET, .l_start = region->offset, .l_len = 1};
}

char *sim_shared_map(int file, const sim_region *region) {
    char *bytes = mmap(NULL, region->size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                       region->offset + HEADER_BYTES);
    return bytes == MAP_FAILED ? NULL : bytes;
}

char *sim_shared_create(int device, uint64_t size_bytes, sim_region *region) {
    own_file = own_file < 0 ? memfd_create(FILE_NAME, MFD_CLOEXEC) : own_file;
    struct stat status;
    if (own_file < 0 || fstat(own_file, &status) != 0) {
        return NULL;
    }
    *region = (sim_region){getpid(), own_file, status.st_ino, own_file_bytes, size_bytes, device};
    own_file_bytes += span_of(region);
    bool described = ftruncate(own_file, own_file_bytes) == 0 &&
                     pwrite(own_file, region, sizeof *region, region->offset) == sizeof *region;
    return described ? sim_shared_map(own_file, region) : NULL;
}

/* Whether a link under /proc leads to a file of regions, found without opening it. */
static bool leads_to_regions(const char *link) {
    static const char expected[] = "/memfd:" FILE_NAME;
    char target[sizeof expected] = {0};
    return readlink(link, target, sizeof target - 1) > 0 && strcmp(target, expected) == 0;
}

bool sim_shared_identify(int file, sim_region *region) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return leads_to_regions(link) &&
           pread(file, region, sizeof *region, lseek(file, 0, SEEK_CUR)) == sizeof *region &&
           region->size_bytes > 0 && sim_is_device(region->device);
}

int sim_shared_open(const sim_region *region) {
    char link[64];
    snprintf(link, sizeof link, "/proc/%d/fd/%d", (int)region->process, region->file);
    int file = leads_to_regions(link) ? open(link, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0) {
        return -1;
    }
    struct flock hold = lock_on(region, F_RDLCK);
    sim_region found;
    if (fcntl(file, F_OFD_SETLK, &hold) != 0 || lseek(file, region->offset, SEEK_SET) < 0 ||
        !sim_shared_identify(file, &found) || found.inode != region->inode) {
        close(file);
        return -1;
    }
    return file;
}

void sim_shared_zero(char *bytes, uint64_t size_bytes) {
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t head = sim_min(size_bytes, -(uintptr_t)bytes % page_bytes);
    uint64_t whole = (size_bytes - head) / page_bytes * page_bytes;
    if (whole == 0 || madvise(bytes + head, whole, MADV_REMOVE) != 0) {
        whole = 0;
    }
    memset(bytes, 0, head);
    memset(bytes + head + whole, 0, size_bytes - head - whole);
}

static bool give_back_if_free(const sim_region *region) {
    struct flock holder = lock_on(region, F_WRLCK);
    if (fcntl(own_file, F_OFD_GETLK, &holder) == 0 && holder.l_type != F_UNLCK) {
        return false;
    }
    (void)fallocate(own_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, region->offset,
                    span_of(region));
    sim_capacity_give(region->device, region->size_bytes);
    return true;
}

void sim_shared_release(const sim_region *region) {
    if (!give_back_if_free(region)) {
        released.items =
            sim_grow(released.items, &released.capacity, released.count + 1, sizeof *region);
        released.items[released.count++] = *region;
    }
}

void sim_shared_reclaim(void) {
    for (size_t index = sim.forked ? 0 : released.count; index-- > 0;) {
        if (give_back_if_free(&released.items[index])) {
            released.items[index] = released.items[--released.count];
        }
    }
}

void sim_shared_reset(void) {
    if (own_file >= 0) {
        close(own_file);
    }
    own_file = -1;
    own_file_bytes = 0;
    released.count = 0;
}
