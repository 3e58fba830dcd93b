/* Reads the TREERING_SIM_* variables. A malformed one ends the process: a test that ran without the
 * fault it asked for would pass for the wrong reason. */
#include <errno.h>
#include <stdio.h>

#include "device/capacity.h"
#include "device/state.h"

static const char *variable(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

static uint64_t parse_number(const char *name, const char *text, uint64_t limit) {
    char *end = NULL;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno || value > limit) {
        sim_die("%s needs a whole number from 0 to %llu, not \"%s\"", name,
                (unsigned long long)limit, text);
    }
    return value;
}

static uint64_t number(const char *name, uint64_t fallback, uint64_t limit) {
    const char *text = variable(name);
    return text ? parse_number(name, text, limit) : fallback;
}

static treering_sim_vmm vmm_mode(void) {
    static const char *const names[] = {
        [TREERING_SIM_VMM_WORKS] = "works",
        [TREERING_SIM_VMM_MISSING] = "missing",
        [TREERING_SIM_VMM_BROKEN] = "broken",
        [TREERING_SIM_VMM_RDMA_FAILS] = "rdma-fails",
    };
    const char *text = variable("TREERING_SIM_VMM");
    for (size_t mode = 0; mode < SIM_COUNT(names); mode++) {
        if (!text || strcmp(text, names[mode]) == 0) {
            return (treering_sim_vmm)mode;
        }
    }
    sim_die("TREERING_SIM_VMM needs works, missing, broken or rdma-fails, not \"%s\"", text);
}

treering_sim_config treering_sim_default_config(void) {
    return (treering_sim_config){
        .capacity_bytes = number("TREERING_SIM_CAPACITY", SIM_MIB * 1024 * 80, SIM_MAX_CAPACITY),
        .context_bytes = number("TREERING_SIM_CONTEXT", SIM_MIB * 400, SIM_MAX_CAPACITY),
        .address_space_bytes = number("TREERING_SIM_ADDRESS_SPACE", 0, UINT64_MAX),
        .seed = number("TREERING_SIM_SEED", 0, UINT64_MAX),
        .queue_depth = (uint32_t)number("TREERING_SIM_QUEUE_DEPTH", 1000, 1 << 20),
        .device_count = (int)number("TREERING_SIM_DEVICES", 1, TREERING_SIM_MAX_DEVICES),
        .vmm = vmm_mode(),
        .peer_access = number("TREERING_SIM_PEER_ACCESS", 1, 1),
    };
}

/* NAME:NTH[:COUNT[:ERROR]], where a NAME of * matches every call. */
static void inject_described_fault(const char *description) {
    char text[128];
    snprintf(text, sizeof text, "%s", description);
    char *rest = text;
    const char *name = strsep(&rest, ":");
    uint64_t fields[] = {0, 1, CUDA_ERROR_OUT_OF_MEMORY};
    for (size_t index = 0; index < SIM_COUNT(fields) && rest; index++) {
        fields[index] = parse_number("each field after the name in TREERING_SIM_FAIL",
                                     strsep(&rest, ":"), UINT64_MAX);
    }
    if (!*name || rest || fields[0] == 0 || fields[2] == 0 || fields[2] > CUDA_ERROR_UNKNOWN) {
        sim_die("TREERING_SIM_FAIL needs NAME:NTH[:COUNT[:ERROR]], not \"%s\"", description);
    }
    sim_inject_fault(strcmp(name, "*") == 0 ? NULL : name, fields[0], fields[1], (int)fields[2]);
}

void sim_faults_from_environment(void) {
    const char *description = variable("TREERING_SIM_FAIL");
    if (description) {
        inject_described_fault(description);
    }
    uint64_t foreign_bytes = number("TREERING_SIM_FOREIGN", 0, SIM_MAX_CAPACITY);
    for (int device = 0; foreign_bytes > 0 && device < sim.config.device_count; device++) {
        sim_capacity_set_foreign(device, foreign_bytes);
    }
}
