/* Fails one of the allocator's driver calls or host allocations, and never one of the harness's.
 *
 * Every call of the allocator is made through ATTEMPT. One that fails because of an injected fault
 * is made again, so the rest of the harness demands of it what it demands of any call: that the
 * failure changed nothing, and that the next request works. Faults need a single thread. */
#ifndef STRESS_INJECTION_H
#define STRESS_INJECTION_H

#include <cuda.h>
#include <treering/treering.h>

struct fault {
    bool in_host;     /* a host allocation, and not a driver call */
    CUresult error;   /* of the driver call */
    uint64_t attempt; /* counted from when the fault was scheduled */
    uint64_t nth;     /* within that attempt, from 1 */
    bool stays_deep;  /* waits for an attempt that makes `nth` calls */
    /* Once it has struck, `attempt` and `nth` say where: the first call at or after the place that
     * was asked for. */
    bool struck;
    bool failed_request;
    char name[48];
};

/* The fault is updated in place. NULL cancels it. */
void injection_schedule(struct fault *fault);
bool injection_is_scheduled(void);
/* Whether any fault has struck since the last call of injection_forget. */
bool injection_has_struck(void);
void injection_forget(void);
void injection_arm(void);
/* Returns whether the attempt has to be made again. */
bool injection_disarm(treering_status status);

/* For a shortage that the model cannot see, such as of address space. */
void injection_excuse_refusals(bool excused);
bool injection_excuses_refusal(void);

/* Host memory that the core holds, counted by the harness. */
uint64_t core_host_bytes(void);

#define ATTEMPT(status, call) \
    do {                      \
        injection_arm();      \
        (status) = (call);    \
    } while (injection_disarm(status))

void require_ok(treering_status status, const char *call);

#define MUST(call)                      \
    do {                                \
        treering_status must_status;    \
        ATTEMPT(must_status, call);     \
        require_ok(must_status, #call); \
    } while (0)

#endif
