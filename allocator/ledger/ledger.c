#include "ledger.h"

#include "host.h"

treering_status tr_ledger_of_device(treering_ledger *ledger, int device, tr_device_ledger **part) {
    if ((*part = ledger->parts[device])) {
        return TREERING_OK;
    }
    tr_device_ledger *created = tr_device_ledger_create();
    if (!created) {
        return TR_NO_HOST_MEMORY();
    }
    if (atomic_compare_exchange_strong(&ledger->parts[device], part, created)) {
        *part = created;
    } else {
        tr_device_ledger_destroy(created);
    }
    ledger->devices |= UINT64_C(1) << device;
    return TREERING_OK;
}

void tr_ledger_clear(treering_ledger *ledger) {
    for (int device = 0; device < TREERING_MAX_DEVICES; device++) {
        tr_device_ledger *part = ledger->parts[device];
        if (part && part->process_token == tr_process_token) {
            tr_device_ledger_destroy(part);
        }
    }
}

/* The device's ledger, locked until `*peek` is released, or NULL if there is none that this process
 * can read. */
static tr_device_ledger *peek_at_device(treering_ledger *ledger, int device, tr_lock **peek) {
    tr_device_ledger *part = ledger && tr_is_device(device) ? ledger->parts[device] : NULL;
    *peek = part ? tr_device_ledger_peek(part) : NULL;
    return *peek ? part : NULL;
}

treering_status treering_ledger_create(treering_ledger **ledger) {
    if (!ledger) {
        return TR_NULL_ARGUMENT();
    }
    *ledger = tr_host_alloc(sizeof **ledger);
    return *ledger ? TREERING_OK : TR_NO_HOST_MEMORY();
}

void treering_ledger_destroy(treering_ledger *ledger) {
    if (ledger) {
        tr_ledger_clear(ledger);
        tr_host_free(ledger, sizeof *ledger);
    }
}

treering_status treering_ledger_add(treering_ledger *ledger, int device, void *pointer,
                                    size_t size_bytes, uint32_t site) {
    if (!ledger || !pointer) {
        return TR_NULL_ARGUMENT();
    }
    tr_device_ledger *part = NULL;
    treering_status status =
        tr_is_device(device) ? tr_ledger_of_device(ledger, device, &part) : tr_bad_device(device);
    if (status || !part || !tr_device_ledger_enter(part)) {
        return status ? status : tr_forked();
    }
    if (tr_device_ledger_find(part, (uintptr_t)pointer)) {
        status = TR_FAIL(TREERING_INVALID_POINTER, "%p is in the ledger already", pointer);
    } else if (!(status = tr_device_ledger_reserve(part, site))) {
        tr_device_ledger_add(
            part, (treering_block){(uintptr_t)pointer, size_bytes, ledger->generation, site}, NULL);
    }
    tr_device_ledger_leave(part);
    return status;
}

treering_status treering_ledger_remove(treering_ledger *ledger, int device, void *pointer) {
    tr_lock *peek = NULL;
    tr_device_ledger *part = peek_at_device(ledger, device, &peek);
    tr_entry *entry = part ? tr_device_ledger_find(part, (uintptr_t)pointer) : NULL;
    if (entry) {
        tr_device_ledger_remove(part, entry);
    }
    if (part) {
        tr_lock_release(peek);
    }
    return entry ? TREERING_OK
                 : TR_FAIL(TREERING_INVALID_POINTER, "%p is not in the ledger", pointer);
}

uint32_t treering_ledger_tick(treering_ledger *ledger) {
    if (!ledger) {
        return 0;
    }
    uint32_t generation = ++ledger->generation;
    for (uint64_t rest = ledger->devices; rest; rest &= rest - 1) {
        tr_lock *peek = NULL;
        tr_device_ledger *part = peek_at_device(ledger, (int)tr_lowest_bit(rest), &peek);
        if (part) {
            treering_turn *totals = &part->totals;
            totals->all_time_peak_bytes = tr_max(totals->all_time_peak_bytes, totals->peak_bytes);
            totals->floor_bytes = totals->peak_bytes = totals->live_bytes;
            totals->allocation_count = 0;
            tr_lock_release(peek);
        }
    }
    return generation;
}

void treering_ledger_restart_peak(treering_ledger *ledger) {
    for (uint64_t rest = treering_ledger_devices(ledger); rest; rest &= rest - 1) {
        tr_lock *peek = NULL;
        tr_device_ledger *part = peek_at_device(ledger, (int)tr_lowest_bit(rest), &peek);
        if (part) {
            part->totals.all_time_peak_bytes = part->totals.peak_bytes = part->totals.live_bytes;
            tr_lock_release(peek);
        }
    }
}

uint32_t treering_ledger_generation(treering_ledger *ledger) {
    return ledger ? ledger->generation : 0;
}

uint64_t treering_ledger_devices(treering_ledger *ledger) {
    return ledger ? ledger->devices : 0;
}

void treering_ledger_turn(treering_ledger *ledger, int device, treering_turn *totals) {
    if (!totals) {
        return;
    }
    *totals = (treering_turn){0};
    tr_lock *peek = NULL;
    tr_device_ledger *part = peek_at_device(ledger, device, &peek);
    if (part) {
        *totals = part->totals;
        tr_lock_release(peek);
        totals->all_time_peak_bytes = tr_max(totals->all_time_peak_bytes, totals->peak_bytes);
    }
}

size_t treering_ledger_blocks(treering_ledger *ledger, int device, treering_block *blocks,
                              size_t capacity) {
    tr_lock *peek = NULL;
    tr_device_ledger *part = peek_at_device(ledger, device, &peek);
    if (!part) {
        return 0;
    }
    const tr_entry *entry = NULL;
    for (size_t i = 0; blocks && i < capacity && (entry = tr_device_ledger_next(part, entry));
         i++) {
        blocks[i] = entry->block;
    }
    size_t count = part->totals.live_count;
    tr_lock_release(peek);
    return count;
}

size_t treering_ledger_sites(treering_ledger *ledger, int device, treering_site_usage *usage,
                             size_t capacity) {
    tr_lock *peek = NULL;
    tr_device_ledger *part = peek_at_device(ledger, device, &peek);
    if (!part) {
        return 0;
    }
    size_t count = 1;
    treering_site_usage *rest = &part->sites[0];
    *rest = (treering_site_usage){part->totals.live_bytes, part->totals.live_count};
    for (size_t site = 1; site < part->site_capacity; site++) {
        rest->live_bytes -= part->sites[site].live_bytes;
        rest->live_count -= part->sites[site].live_count;
        count = part->sites[site].live_count ? site + 1 : count;
    }
    for (size_t site = 0; usage && site < count && site < capacity; site++) {
        usage[site] = part->sites[site];
    }
    tr_lock_release(peek);
    return count;
}
