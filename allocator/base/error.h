/* The message behind treering_last_error(). */
#ifndef TR_ERROR_H
#define TR_ERROR_H

#include <treering/treering.h>

#include "common.h"

enum { TR_MESSAGE_BYTES = 512 };

/* A copy of the message, for building on it after later calls may have replaced it. */
typedef struct tr_message {
    char text[TR_MESSAGE_BYTES];
} tr_message;

tr_message tr_copy_error(void);

TR_RARE __attribute__((format(printf, 1, 2))) void tr_set_error(const char *format, ...);

/* Sets the calling thread's message, and yields the status. */
#define TR_FAIL(status, ...) (tr_set_error(__VA_ARGS__), (status))
#define TR_NO_HOST_MEMORY() \
    TR_FAIL(TREERING_OUT_OF_HOST_MEMORY, "the host has no memory left for treering's bookkeeping")
#define TR_NULL_ARGUMENT() TR_FAIL(TREERING_INVALID_ARGUMENT, "%s: an argument is NULL", __func__)

static inline bool tr_is_device(int device) {
    return device >= 0 && device < TREERING_MAX_DEVICES;
}

static inline treering_status tr_bad_device(int device) {
    return TR_FAIL(TREERING_INVALID_ARGUMENT, "device %d is not between 0 and %d", device,
                   TREERING_MAX_DEVICES - 1);
}

static inline treering_status tr_forked(void) {
    return TR_FAIL(TREERING_FORKED,
                   "CUDA was in use before this process was forked; start it by spawning instead");
}

#endif
