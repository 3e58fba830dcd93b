/* Finds out, by trying, which kind of page a device can map at two addresses. */
#ifndef TR_PROBE_H
#define TR_PROBE_H

#include "vmm.h"

/* Chooses the page properties by trying them, since a device may advertise what it cannot do. */
treering_status tr_vmm_probe(tr_vmm *vmm);

/* The same for pages of the host. Only a success is remembered. */
treering_status tr_vmm_probe_host(tr_vmm *vmm);

#endif
