/* What the whole simulator shares, and the gate that every driver call passes.
 *
 * One lock guards all state. There is no device thread: queued work runs inside whichever call
 * makes it due, so that a seed reproduces a single-threaded run exactly. */
#ifndef SIM_STATE_H
#define SIM_STATE_H

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "treering/simulator.h"

#define SIM_EXPORT __attribute__((visibility("default")))
#define SIM_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define SIM_DRIVER_VERSION 13020
#define SIM_DEVICE_NAME "treering simulated GPU"
#define SIM_MIB ((uint64_t)1 << 20)

struct CUctx_st {
    int device;
    int references;
    bool held_by_runtime;
    uint32_t peers; /* Bit n: this context may reach device n's cuMemAlloc memory. */
};

typedef struct {
    treering_sim_config config;
    treering_sim_counts counts;
    struct CUctx_st contexts[TREERING_SIM_MAX_DEVICES];
    uint64_t sequence; /* Orders everything the host has asked for. */
    CUresult sticky_error;
    bool configured, initialized, shut_down, forked;
    /* Read without the lock. While `ordinary` is set, calls that only read need not take it. */
    atomic_bool ordinary;
    atomic_uint resets;
} sim_state;

typedef struct {
    CUcontext current;
    CUcontext below[8]; /* The rest of the context stack. */
    unsigned depth;
    unsigned resets; /* The value of sim.resets that the other fields belong to. */
    CUstreamCaptureMode capture_mode;
    struct sim_queue *default_queues[TREERING_SIM_MAX_DEVICES];
    bool in_host_function;    /* Which runs with the lock held. */
    bool context_is_optional; /* See libraries/runtime_entry_points.c. */
    int last_runtime_error;
} sim_thread_state;

extern sim_state sim;
/* Small enough for the static TLS that even a dlopened library gets, which needs no call. */
extern _Thread_local sim_thread_state sim_thread_storage __attribute__((tls_model("initial-exec")));

static inline sim_thread_state *sim_thread(void) {
    unsigned resets = atomic_load_explicit(&sim.resets, memory_order_relaxed);
    if (sim_thread_storage.resets != resets) {
        sim_thread_storage = (sim_thread_state){.resets = resets};
    }
    return &sim_thread_storage;
}

static inline bool sim_is_ordinary(void) {
    return atomic_load_explicit(&sim.ordinary, memory_order_acquire);
}

/* The current context's device or, as for the runtime, 0 on a thread that has none. */
static inline int sim_current_device(void) {
    CUcontext context = sim_thread()->current;
    return context ? context->device : 0;
}

static inline bool sim_is_device(int device) {
    return device >= 0 && device < sim.config.device_count;
}

static inline uint64_t sim_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t sim_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t sim_round_up(uint64_t value, uint64_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

/* ---- The gate ---- */

typedef struct sim_call {
    const char *name;
    uint64_t count;
    struct sim_call *next;
    bool listed;
} sim_call;

enum {
    SIM_NEEDS_NOTHING = 0,
    SIM_NEEDS_INIT = 1,
    SIM_NEEDS_CONTEXT = 2 | SIM_NEEDS_INIT,
    SIM_NEVER_INJECTED = 4,
    SIM_UNSAFE_IN_CAPTURE = 8, /* What CUDA calls a "potentially unsafe" call. */
    SIM_MEMORY_CALL = 16,
};

int sim_lock(void);
void sim_unlock(const int *unused);
CUresult sim_admit(sim_call *call, unsigned traits);

/* Holds the lock until the end of the enclosing block. */
#define SIM_LOCKED() __attribute__((cleanup(sim_unlock), unused)) const int locked = sim_lock()

/* Returns from the enclosing function unless the expression is CUDA_SUCCESS. */
#define SIM_TRY(expression)            \
    do {                               \
        CUresult tried = (expression); \
        if (tried != CUDA_SUCCESS) {   \
            return tried;              \
        }                              \
    } while (0)

/* Opens a driver call: locks, counts it, and returns if it may not go ahead. */
#define SIM_ENTER(traits)                           \
    static sim_call this_call = {.name = __func__}; \
    SIM_LOCKED();                                   \
    SIM_TRY(sim_admit(&this_call, (traits)))

/* Records a broken rule against the call in progress, and returns `error`. */
CUresult sim_violation(CUresult error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Returns `error` as a violation unless the condition holds. */
#define SIM_REQUIRE(condition, error, ...)       \
    do {                                         \
        if (!(condition)) {                      \
            sim_violation((error), __VA_ARGS__); \
            return (error);                      \
        }                                        \
    } while (0)

#define SIM_REQUIRE_POINTER(pointer) \
    SIM_REQUIRE((pointer) != NULL, CUDA_ERROR_INVALID_VALUE, #pointer " is NULL")
#define SIM_REQUIRE_DEVICE(device) \
    SIM_REQUIRE(sim_is_device(device), CUDA_ERROR_INVALID_DEVICE, "no device %d", (int)(device))

/* Recomputes `ordinary` after a change to anything that it summarises. */
void sim_refresh_ordinary(void);
void sim_calls_reset(void);
void sim_inject_fault(const char *name, uint64_t nth, uint64_t count, int error);

/* Applies the environment on first use. */
void sim_configure(const treering_sim_config *config);
void sim_faults_from_environment(void);

/* These end the process when the host has no memory: a simulated device cannot report that. */
_Noreturn void sim_die(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *sim_allocate_zeroed(size_t size_bytes) __attribute__((returns_nonnull));
void *sim_grow(void *array, size_t *capacity, size_t needed, size_t item_bytes)
    __attribute__((returns_nonnull));

#endif
