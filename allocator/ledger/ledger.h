/* A ledger is a generation counter, and one part for each device. */
#ifndef TR_LEDGER_H
#define TR_LEDGER_H

#include "device_ledger.h"

struct treering_ledger {
    _Atomic uint32_t generation;
    _Atomic uint64_t devices;
    tr_device_ledger *_Atomic parts[TREERING_MAX_DEVICES];
};

/* Finds or adds the ledger of a valid device. */
treering_status tr_ledger_of_device(treering_ledger *ledger, int device, tr_device_ledger **part);
void tr_ledger_clear(treering_ledger *ledger);

#endif
