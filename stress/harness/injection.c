#include "injection.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "failure.h"
#include "gpu.h"

static struct fault *scheduled;
static uint64_t attempt_count;
static bool armed;
static bool has_struck;
static bool refusals_excused;
static uint64_t host_countdown;
static _Atomic uint64_t host_bytes;

/* The linker's --wrap sends the core's host allocations here. */
void *__real_tr_host_alloc(size_t size_bytes);
void *__wrap_tr_host_alloc(size_t size_bytes);
void __real_tr_host_free(void *pointer, size_t size_bytes);
void __wrap_tr_host_free(void *pointer, size_t size_bytes);

void *__wrap_tr_host_alloc(size_t size_bytes) {
    if (host_countdown == 1) {
        host_countdown = 0;
        return NULL;
    }
    if (host_countdown > 1) {
        host_countdown--;
    }
    void *pointer = __real_tr_host_alloc(size_bytes);
    /* Relaxed, so as to order no threads that the allocator has left unordered. */
    atomic_fetch_add_explicit(&host_bytes, pointer ? size_bytes : 0, memory_order_relaxed);
    return pointer;
}

void __wrap_tr_host_free(void *pointer, size_t size_bytes) {
    atomic_fetch_sub_explicit(&host_bytes, pointer ? size_bytes : 0, memory_order_relaxed);
    __real_tr_host_free(pointer, size_bytes);
}

uint64_t core_host_bytes(void) {
    return host_bytes;
}

void injection_schedule(struct fault *fault) {
    scheduled = fault;
    attempt_count = 0;
}

bool injection_is_scheduled(void) {
    return scheduled != NULL;
}

bool injection_has_struck(void) {
    return has_struck;
}

void injection_forget(void) {
    injection_schedule(NULL);
    has_struck = false;
}

void injection_arm(void) {
    if (!scheduled || attempt_count++ != scheduled->attempt) {
        return;
    }
    armed = true;
    if (scheduled->in_host) {
        host_countdown = scheduled->nth;
    } else {
        gpu.treering_sim_fail_call(NULL, scheduled->nth, 1, scheduled->error);
    }
}

/* Near its memory limit, WSL2 says "device not ready" where others say "out of memory". */
static bool is_shortage(const struct fault *fault) {
    return !fault->in_host &&
           (fault->error == CUDA_ERROR_OUT_OF_MEMORY || fault->error == CUDA_ERROR_NOT_READY) &&
           (strcmp(fault->name, "cuMemAddressReserve") == 0 ||
            strcmp(fault->name, "cuMemCreate") == 0 || strcmp(fault->name, "cuMemMap") == 0 ||
            strcmp(fault->name, "cuMemSetAccess") == 0);
}

bool injection_disarm(treering_status status) {
    if (!armed) {
        return false;
    }
    armed = false;
    struct fault *fault = scheduled;
    const char *name = "tr_host_alloc";
    if (fault->in_host) {
        fault->struck = host_countdown == 0;
        host_countdown = 0;
    } else {
        fault->struck = gpu.treering_sim_failed_calls(&name) != 0;
    }
    snprintf(fault->name, sizeof fault->name, "%s", fault->struck ? name : "");
    gpu.treering_sim_fail_call(NULL, 0, 0, 0);
    if (!fault->struck) {
        fault->attempt++;
        fault->nth = fault->stays_deep ? fault->nth : 1;
        return false;
    }
    scheduled = NULL;
    has_struck = true;
    fault->failed_request = status != TREERING_OK;
    REQUIRE(status != TREERING_CORRUPT && status != TREERING_FORKED,
            "a failure of %s was reported as status %d: %s", fault->name, status,
            treering_last_error());
    REQUIRE(!is_shortage(fault) || status == TREERING_OK || status == TREERING_OUT_OF_MEMORY,
            "a shortage in %s was reported as status %d: %s", fault->name, status,
            treering_last_error());
    return fault->failed_request;
}

void injection_excuse_refusals(bool excused) {
    refusals_excused = excused;
}

bool injection_excuses_refusal(void) {
    return armed || refusals_excused || gpu.lost;
}

void require_ok(treering_status status, const char *call) {
    if (status != TREERING_OK) {
        gpu_require_no_violation();
        fail("%s returned status %d: %s", call, status, treering_last_error());
    }
}
