/* How the processes of one communicator pass messages: through one sparse file in memory.
 *
 * Each message has a slot of its own, which both ends compute from their turn with each other. So a
 * writer never waits, and messages may be written in any order. A rank holds a lock on the file
 * while it is a member, which the kernel drops however the process ends. */
#ifndef SIM_NCCL_MAILBOXES_H
#define SIM_NCCL_MAILBOXES_H

#include <sys/types.h>

#include "nccl/nccl.h"

/* What ncclGetUniqueId hands out. */
typedef union {
    struct {
        uint64_t magic;
        pid_t process;
        int file;
    };
    char bytes[128];
} nccl_id;

/* What the writer thinks that both are doing. */
typedef struct {
    uint64_t size_bytes;
    int32_t kind, type;
} nccl_label;

/* Collectives keep one order, and sends another. */
typedef enum { NCCL_COLLECTIVE_LANE, NCCL_PEER_LANE, NCCL_LANES } nccl_lane;

bool sim_mailboxes_create(nccl_id *id);
/* Closes the descriptor behind `id` if it is this process's. */
void sim_mailboxes_forget(const nccl_id *id);
bool sim_mailboxes_open(nccl_comm *comm, const nccl_id *id);
void sim_mailboxes_close(nccl_comm *comm);
bool sim_mailboxes_peer_has_left(const nccl_comm *comm, int peer);
bool sim_mailboxes_peer_is_this_process(const nccl_comm *comm, int peer);

off_t sim_slot_next(nccl_comm *comm, nccl_lane lane, int peer, bool outgoing);
void sim_slot_write(const nccl_comm *comm, off_t slot, nccl_label label, const void *bytes);
bool sim_slot_is_full(const nccl_comm *comm, off_t slot);
/* Empties the slot, into `bytes` unless the message has another size. */
nccl_label sim_slot_read(const nccl_comm *comm, off_t slot, void *bytes, uint64_t size_bytes);
/* A reader says that it is waiting, and the writer asks whether it is. */
void sim_slot_request(const nccl_comm *comm, off_t slot);
bool sim_slot_is_requested(const nccl_comm *comm, off_t slot);

/* Sleeps, a little longer each time, and says once whom a long wait is for. `waited_us` starts
 * at 0. */
void sim_mailboxes_pause(const nccl_comm *comm, int peer, uint64_t *waited_us);

#endif
