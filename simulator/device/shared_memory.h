/* The bytes of memory that has been exported to other processes.
 *
 * Each process keeps them in one memfd, so that, as with the driver, a handle costs no descriptor.
 * An exported descriptor is a new opening of that file, whose position says which region it means.
 * It also holds a lock on the region, which lasts while any process has it open or mapped. That is
 * how the creator knows when memory that it has released is really free. */
#ifndef SIM_SHARED_MEMORY_H
#define SIM_SHARED_MEMORY_H

#include <sys/types.h>

#include "device/state.h"

/* Enough for another process to find a region. It fits in a CUipcMemHandle. */
typedef struct {
    pid_t process;
    int file;
    ino_t inode;
    off_t offset;
    uint64_t size_bytes;
    int device;
} sim_region;

/* Each of these returns NULL, -1 or false on failure. */
char *sim_shared_create(int device, uint64_t size_bytes, sim_region *region);
int sim_shared_open(const sim_region *region);
bool sim_shared_identify(int file, sim_region *region);
char *sim_shared_map(int file, const sim_region *region);

void sim_shared_zero(char *bytes, uint64_t size_bytes);

/* The creator lets go of a region. Its capacity comes back once nobody else holds it, which
 * sim_shared_reclaim notices. */
void sim_shared_release(const sim_region *region);
void sim_shared_reclaim(void);
void sim_shared_reset(void);

#endif
