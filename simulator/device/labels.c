#include "device/labels.h"

#include <inttypes.h>
#include <stdio.h>

#include "device/address_space.h"
#include "device/calls.h"

static sim_ranges labels; /* Each value is a text. */

static struct {
    CUresult error;
    char text[256];
} refusal;

static _Thread_local struct {
    uint64_t addresses[SIM_MAX_OPERANDS];
    unsigned count;
} noted;

void treering_sim_note_operand(uint64_t address) {
    if (address) {
        noted.addresses[noted.count++ % SIM_MAX_OPERANDS] = address;
    } else {
        noted.count = 0;
    }
}

void sim_take_operands(sim_work *work) {
    memcpy(work->operands, noted.addresses,
           sim_min(noted.count, SIM_MAX_OPERANDS) * sizeof *noted.addresses);
    noted.count = 0;
}

static void remove_label(const sim_range *label) {
    free(label->value);
    sim_ranges_remove(&labels, label->start);
}

void treering_sim_label(uint64_t address, uint64_t size_bytes, const char *text) {
    SIM_LOCKED();
    for (const sim_range *old;
         (old = sim_ranges_overlap(&labels, address, address + size_bytes));) {
        remove_label(old);
    }
    size_t text_bytes = strlen(text) + 1;
    sim_ranges_insert(&labels, address, address + size_bytes,
                      memcpy(sim_allocate_zeroed(text_bytes), text, text_bytes));
}

void treering_sim_remove_labels(const char *text) {
    SIM_LOCKED();
    for (size_t index = labels.count; index-- > 0;) {
        if (strcmp(labels.items[index].value, text) == 0) {
            remove_label(&labels.items[index]);
        }
    }
    refusal.error = sim.sticky_error ? refusal.error : CUDA_SUCCESS;
}

static CUresult check_address(uint64_t address, bool by_kernel) {
    const sim_range *label = sim_ranges_overlap(&labels, address, address + 1);
    if (!label || sim_mapping_at(address)) {
        return CUDA_SUCCESS;
    }
    refusal.error = by_kernel ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_INVALID_VALUE;
    snprintf(refusal.text, sizeof refusal.text, "%s touched %#" PRIx64 ", which is %s",
             by_kernel ? "an illegal memory access was encountered: a kernel"
                       : "invalid argument: a copy or fill",
             address, (const char *)label->value);
    if (by_kernel) {
        sim.sticky_error = refusal.error;
        sim_refresh_ordinary();
    }
    return sim_violation(refusal.error, "%s", refusal.text);
}

CUresult sim_check_labels(const sim_work *work) {
    if (labels.count == 0) {
        return CUDA_SUCCESS;
    }
    refusal.error = CUDA_SUCCESS;
    if (work->kind == SIM_FILL || work->kind == SIM_COPY) {
        SIM_TRY(check_address(work->source, work->on_device));
        SIM_TRY(check_address(work->destination, work->on_device));
    }
    for (size_t index = 0; index < SIM_MAX_OPERANDS; index++) {
        SIM_TRY(check_address(work->operands[index], true));
    }
    return CUDA_SUCCESS;
}

const char *sim_label_error(int code) {
    SIM_LOCKED();
    return code != CUDA_SUCCESS && code == (int)refusal.error ? refusal.text : NULL;
}

void sim_labels_reset(void) {
    while (labels.count > 0) {
        remove_label(&labels.items[labels.count - 1]);
    }
    sim_ranges_free(&labels);
    refusal.error = CUDA_SUCCESS;
}
