/* Objects whose addresses are handed out as CUDA handles. Any pointer can be validated without
 * touching foreign memory, and the handle freed last is the next one used, as the driver's heap
 * tends to do: code that remembers a dead handle meets an unrelated object under the same name. */
#ifndef SIM_POOL_H
#define SIM_POOL_H

#include "device/state.h"

/* The first member of every pooled object. */
typedef struct sim_slot {
    struct sim_slot *next_free;
    atomic_bool live;
} sim_slot;

typedef struct {
    size_t item_bytes;
    char *_Atomic items;
    size_t used;
    sim_slot *free;
} sim_pool;

/* A zeroed object, or NULL when about a million are live. */
void *sim_pool_take(sim_pool *pool);
void sim_pool_give(sim_pool *pool, void *item);

/* The live object that `handle` names, or NULL. Needs no lock. */
void *sim_pool_find(const sim_pool *pool, const void *handle);

/* The live object after `previous` (the first after NULL), or NULL. */
void *sim_pool_next(const sim_pool *pool, const void *previous);
void sim_pool_reset(sim_pool *pool);

#endif
