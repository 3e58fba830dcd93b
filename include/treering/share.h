/* Sharing a block with another process. Legacy IPC does not cover mapped memory, so a block
 * travels as one file descriptor for each of its pages, which a Unix socket can carry. */
#ifndef TREERING_SHARE_H
#define TREERING_SHARE_H

#include "treering.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct treering_shared_page {
    int descriptor;
    size_t size_bytes;
} treering_shared_page;

typedef struct treering_import treering_import;

/* Exports the pages under a live block, in order; it begins `offset_bytes` into the first. Always
 * sets `page_count`, and opens descriptors only if they all fit in `capacity`. The caller closes
 * them. A block in a pool with a backing or a spilled one is TREERING_UNSUPPORTED, and a paused
 * one TREERING_PAUSED. After any successful call, the block's tag cannot be paused until it is
 * freed. */
TREERING_API treering_status treering_export(treering_allocator *allocator, const void *pointer,
                                             treering_shared_page *pages, size_t capacity,
                                             size_t *page_count, size_t *offset_bytes);

/* Maps exported pages side by side for `device`. The caller still closes the descriptors. */
TREERING_API treering_status treering_import_open(int device, const treering_shared_page *pages,
                                                  size_t page_count, treering_import **import,
                                                  void **base);
/* Lets kernels on another device reach the import too. */
TREERING_API treering_status treering_import_enable_peer_access(treering_import *import, int peer);
/* Waits for the device, since queued work may use the range, and unmaps it. After a failure
 * the import is still open. The wait would invalidate a capture on the device. */
TREERING_API treering_status treering_import_close(treering_import *import);

#ifdef __cplusplus
}
#endif
#endif
