/* What a worker can do. Each operation also demands of the allocator what its headers promise. */
#ifndef STRESS_OPERATIONS_H
#define STRESS_OPERATIONS_H

#include "world.h"

typedef void operation(struct worker *worker);

/* ---- block_operations.c ---- */

operation allocate_or_free, record_on_another_lane, replace_transient_lane, tick, find_block;
operation allocate_exact_fit;

int choose_device(struct worker *worker);
struct lane *choose_lane(struct worker *worker, int device);
/* Describes a block that has yet to be requested. The pool may be NULL. */
struct block plan_block(struct worker *worker, struct lane *lane, uint64_t size_bytes,
                        const struct own_pool *pool);
/* Requests the block, at `claimed_address` unless that is 0, and queues its fill. Returns false
 * if it was refused for want of memory. */
bool allocate_block(struct worker *worker, struct block *block, const struct own_pool *pool,
                    uint64_t claimed_address);
/* Queues a check on each of the block's lanes, and frees it at once. */
void free_block(struct worker *worker, struct block *block);
void record_block_on_another_lane(struct worker *worker, struct block *block);
void append_block(struct blocks *blocks, const struct block *block);
/* A held block is one that any later operation may use or free. */
void hold_block(struct worker *worker, const struct block *block);
struct block take_held_block(struct worker *worker, size_t index);
void free_held_block(struct worker *worker, size_t index);

/* ---- device_operations.c ---- */

operation trim, read_figures, misuse, change_limit, reset_figures, enable_peer, share_block;
operation hold_lane, advance_work, take_foreign_memory, schedule_fault, verify_lane;

/* SIZE_MAX gives the device back all of the plan's capacity. */
void set_limit(struct world *world, int device, uint64_t limit_bytes);

/* Lets another process hold that much of the simulated device. */
void set_foreign_bytes(struct world *world, int device, uint64_t size_bytes);

/* ---- pool_operations.c ---- */

operation use_pool, claim_in_pool, capture_graph, replay_graph, discard_graph;

void release_pool(struct worker *worker, struct own_pool *pool);

/* ---- tag_operations.c ---- */

operation create_tags, use_tag, free_tagged_blocks, pause_or_resume, read_spilled_block, limit_host;

/* For a request that has just been refused. */
void require_spill_exhausted(struct world *world, const struct block *block);

#endif
