#include "driver/user_objects.h"

#include <limits.h>

#include "driver/handles.h"

typedef struct {
    sim_slot slot;
    CUhostFn destroy;
    void *argument;
    size_t callers_references, graphs_references;
} user_object;

static sim_pool objects = {.item_bytes = sizeof(user_object)};

static CUresult find(CUuserObject handle, unsigned count, user_object **found) {
    *found = sim_pool_find(&objects, handle);
    SIM_REQUIRE(*found, CUDA_ERROR_INVALID_VALUE, "user object %p is unknown, or was destroyed",
                (void *)handle);
    SIM_REQUIRE(count > 0 && count <= INT_MAX, CUDA_ERROR_INVALID_VALUE, "%u is no count", count);
    return CUDA_SUCCESS;
}

static CUresult give_up(user_object *object, unsigned count) {
    SIM_REQUIRE(count <= object->callers_references, CUDA_ERROR_INVALID_VALUE,
                "the caller does not own %u references to the user object", count);
    object->callers_references -= count;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *made, void *argument, CUhostFn destroy, unsigned count,
                            unsigned flags) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE(made && destroy && count > 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
                CUDA_ERROR_INVALID_VALUE, "a user object needs a destructor, a count and its flag");
    user_object *object = sim_pool_take(&objects);
    if (!object) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    object->destroy = destroy;
    object->argument = argument;
    object->callers_references = count;
    *made = (CUuserObject)object;
    return CUDA_SUCCESS;
}

static CUresult release(CUuserObject handle, unsigned count) {
    SIM_ENTER_AS("cuUserObjectRelease", SIM_NEEDS_INIT);
    user_object *object = NULL;
    SIM_TRY(find(handle, count, &object));
    return give_up(object, count);
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
    CUresult result = release(object, count);
    sim_user_objects_destroy_dropped();
    return result;
}

static void append(sim_references *references, CUuserObject handle) {
    references->items =
        sim_grow(references->items, &references->capacity, references->count + 1, sizeof(void *));
    references->items[references->count++] = handle;
    ((user_object *)handle)->graphs_references++;
}

CUresult sim_references_add(sim_references *references, CUuserObject handle, unsigned count,
                            bool moves) {
    user_object *object = NULL;
    SIM_TRY(find(handle, count, &object));
    SIM_TRY(give_up(object, moves ? count : 0));
    append(references, handle);
    return CUDA_SUCCESS;
}

sim_references sim_references_copy(const sim_references *references) {
    sim_references copy = {0};
    for (size_t index = 0; index < references->count; index++) {
        append(&copy, references->items[index]);
    }
    return copy;
}

void sim_references_drop(sim_references *references) {
    while (references->count) {
        ((user_object *)references->items[--references->count])->graphs_references--;
    }
    free(references->items);
    *references = (sim_references){0};
}

static bool take_dropped(user_object *taken) {
    SIM_LOCKED();
    for (user_object *object = NULL; (object = sim_pool_next(&objects, object));) {
        if (!object->callers_references && !object->graphs_references) {
            *taken = *object;
            sim_pool_give(&objects, object);
            return true;
        }
    }
    return false;
}

void sim_user_objects_destroy_dropped(void) {
    for (user_object object; take_dropped(&object);) {
        object.destroy(object.argument);
    }
}

void sim_user_objects_reset(void) {
    sim_pool_reset(&objects);
}
