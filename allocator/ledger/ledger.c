/* The calls on a ledger: a generation counter, and one book for each device. */
#include "device_ledger.h"
#include "host.h"

treering_status tr_ledger_book(treering_ledger *ledger, int device, tr_book **book) {
    if ((*book = ledger->books[device])) {
        return TREERING_OK;
    }
    tr_book *created = tr_book_create();
    if (!created) {
        return TR_NO_HOST_MEMORY();
    }
    if (atomic_compare_exchange_strong(&ledger->books[device], book, created)) {
        *book = created;
    } else {
        tr_book_destroy(created);
    }
    ledger->devices |= UINT64_C(1) << device;
    return TREERING_OK;
}

void tr_ledger_clear(treering_ledger *ledger) {
    for (int device = 0; device < TREERING_MAX_DEVICES; device++) {
        tr_book *book = ledger->books[device];
        if (book && book->process_token == tr_process_token) {
            tr_book_destroy(book);
        }
    }
}

/* The device's book, locked until `*visit` is released, or NULL if there is none that this process
 * can read. */
static tr_book *visit_book(treering_ledger *ledger, int device, tr_lock **visit) {
    tr_book *book = ledger && tr_is_device(device) ? ledger->books[device] : NULL;
    *visit = book ? tr_book_visit(book) : NULL;
    return *visit ? book : NULL;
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
    tr_book *book = NULL;
    treering_status status =
        tr_is_device(device) ? tr_ledger_book(ledger, device, &book) : tr_bad_device(device);
    if (status || !book || !tr_book_enter(book)) {
        return status ? status : tr_forked();
    }
    if (tr_book_find(book, (uintptr_t)pointer)) {
        status = TR_FAIL(TREERING_INVALID_POINTER, "%p is in the ledger already", pointer);
    } else if (!(status = tr_book_reserve(book, site))) {
        tr_book_add(
            book, (treering_block){(uintptr_t)pointer, size_bytes, ledger->generation, site}, NULL);
    }
    tr_book_leave(book);
    return status;
}

treering_status treering_ledger_remove(treering_ledger *ledger, int device, void *pointer) {
    tr_lock *visit = NULL;
    tr_book *book = visit_book(ledger, device, &visit);
    tr_entry *entry = book ? tr_book_find(book, (uintptr_t)pointer) : NULL;
    if (entry) {
        tr_book_remove(book, entry);
    }
    if (book) {
        tr_lock_release(visit);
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
        tr_lock *visit = NULL;
        tr_book *book = visit_book(ledger, (int)tr_lowest_bit(rest), &visit);
        if (book) {
            treering_turn *turn = &book->turn;
            turn->all_time_peak_bytes = tr_max(turn->all_time_peak_bytes, turn->peak_bytes);
            turn->floor_bytes = turn->peak_bytes = turn->live_bytes;
            turn->allocation_count = 0;
            tr_lock_release(visit);
        }
    }
    return generation;
}

void treering_ledger_restart_peak(treering_ledger *ledger) {
    for (uint64_t rest = treering_ledger_devices(ledger); rest; rest &= rest - 1) {
        tr_lock *visit = NULL;
        tr_book *book = visit_book(ledger, (int)tr_lowest_bit(rest), &visit);
        if (book) {
            book->turn.all_time_peak_bytes = book->turn.peak_bytes = book->turn.live_bytes;
            tr_lock_release(visit);
        }
    }
}

uint32_t treering_ledger_generation(treering_ledger *ledger) {
    return ledger ? ledger->generation : 0;
}

uint64_t treering_ledger_devices(treering_ledger *ledger) {
    return ledger ? ledger->devices : 0;
}

void treering_ledger_turn(treering_ledger *ledger, int device, treering_turn *turn) {
    if (!turn) {
        return;
    }
    *turn = (treering_turn){0};
    tr_lock *visit = NULL;
    tr_book *book = visit_book(ledger, device, &visit);
    if (book) {
        *turn = book->turn;
        tr_lock_release(visit);
        turn->all_time_peak_bytes = tr_max(turn->all_time_peak_bytes, turn->peak_bytes);
    }
}

size_t treering_ledger_blocks(treering_ledger *ledger, int device, treering_block *blocks,
                              size_t capacity) {
    tr_lock *visit = NULL;
    tr_book *book = visit_book(ledger, device, &visit);
    if (!book) {
        return 0;
    }
    const tr_entry *entry = NULL;
    for (size_t i = 0; blocks && i < capacity && (entry = tr_book_next(book, entry)); i++) {
        blocks[i] = entry->block;
    }
    size_t count = book->turn.live_count;
    tr_lock_release(visit);
    return count;
}

size_t treering_ledger_sites(treering_ledger *ledger, int device, treering_site_usage *usage,
                             size_t capacity) {
    tr_lock *visit = NULL;
    tr_book *book = visit_book(ledger, device, &visit);
    if (!book) {
        return 0;
    }
    size_t count = 1;
    treering_site_usage *rest = &book->sites[0];
    *rest = (treering_site_usage){book->turn.live_bytes, book->turn.live_count};
    for (size_t site = 1; site < book->site_capacity; site++) {
        rest->live_bytes -= book->sites[site].live_bytes;
        rest->live_count -= book->sites[site].live_count;
        count = book->sites[site].live_count ? site + 1 : count;
    }
    for (size_t site = 0; usage && site < count && site < capacity; site++) {
        usage[site] = book->sites[site];
    }
    tr_lock_release(visit);
    return count;
}
