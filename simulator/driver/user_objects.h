/* The user objects that graphs keep alive. */
#ifndef SIM_USER_OBJECTS_H
#define SIM_USER_OBJECTS_H

#include "device/state.h"

/* A graph's. It gives them all up together, so an entry stands for any number. */
typedef struct {
    CUuserObject *items;
    size_t count, capacity;
} sim_references;

CUresult sim_references_add(sim_references *references, CUuserObject object, unsigned count,
                            bool moves);
sim_references sim_references_copy(const sim_references *references);
void sim_references_drop(sim_references *references);
/* Runs the destructors of objects that have lost their last reference. Call it without the lock. */
void sim_user_objects_destroy_dropped(void);
void sim_user_objects_reset(void);

#endif
