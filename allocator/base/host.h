/* Host memory for bookkeeping.
 *
 * Where the process runs on jemalloc this is an arena of its own, so that the growth of the host
 * heap can be reported without treering's share. jemalloc is bound weakly, because it cannot be
 * loaded into a process that is already running.
 */
#ifndef TR_HOST_H
#define TR_HOST_H

#include "common.h"

/* Zeroed, or NULL. */
void *tr_host_alloc(size_t size_bytes);
void tr_host_free(void *memory, size_t size_bytes);
uint64_t tr_host_bytes(void);

#endif
