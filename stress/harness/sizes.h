/* The sizes that a phase asks for: some like a training job's, some chosen to hurt. */
#ifndef STRESS_SIZES_H
#define STRESS_SIZES_H

#include "choices.h"

enum size_mix {
    SIZES_TINY,        /* scalars and biases, many to a page */
    SIZES_TENSORS,     /* every order of magnitude alike */
    SIZES_ACTIVATIONS, /* all large, and no two alike: what stitching is for */
    SIZES_LOOP,        /* the same few shapes again and again, as cached views like */
    SIZES_VARYING,     /* those shapes, scaled by a sequence length */
    SIZES_EDGES,       /* just around powers of two and multiples of a granule */
    SIZES_HOLES, /* three quarters of a granule, and now and then a block that needs the holes */
    SIZES_HUGE,  /* up to the whole device, and a little more */
    SIZE_MIX_COUNT
};

struct sizes {
    enum size_mix mix;
    uint64_t capacity_bytes;
    uint64_t shapes[12];
};

void sizes_init(struct sizes *sizes, enum size_mix mix, uint64_t capacity_bytes,
                struct choices *choices);
uint64_t sizes_draw(const struct sizes *sizes, struct choices *choices);

#endif
