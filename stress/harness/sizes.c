#include "sizes.h"

#include <treering/treering.h>

#include "gpu.h"

static uint64_t power_of_two_up_to(struct choices *choices, uint64_t most) {
    return (uint64_t)1 << choose(choices, 64 - __builtin_clzll(most));
}

static uint64_t log_uniform(struct choices *choices, uint64_t most) {
    uint64_t power = power_of_two_up_to(choices, most);
    return smaller(power + choose(choices, power), most);
}

static uint64_t near_an_edge(struct choices *choices, uint64_t most) {
    static const int64_t offsets[] = {0, -1, 1, -TREERING_ALIGNMENT, TREERING_ALIGNMENT};
    uint64_t edge =
        one_in(choices, 2) ? power_of_two_up_to(choices, most) : (1 + choose(choices, 16)) * MIB;
    int64_t size_bytes = (int64_t)edge + CHOOSE_FROM(choices, offsets);
    return size_bytes > 0 ? (uint64_t)size_bytes : 1;
}

void sizes_init(struct sizes *sizes, enum size_mix mix, uint64_t capacity_bytes,
                struct choices *choices) {
    *sizes = (struct sizes){.mix = mix, .capacity_bytes = capacity_bytes};
    struct choices own = {.state = choose(choices, 1 << 16)};
    for (size_t i = 0; i < COUNT_OF(sizes->shapes); i++) {
        uint64_t unit_bytes = i % 3 == 0 ? 1 : 256 << 10;
        sizes->shapes[i] = unit_bytes * log_uniform(&own, capacity_bytes / 8 / unit_bytes);
    }
}

uint64_t sizes_draw(const struct sizes *sizes, struct choices *choices) {
    uint64_t capacity_bytes = sizes->capacity_bytes;
    switch (sizes->mix) {
        case SIZES_TINY:
            return log_uniform(choices, 16 << 10);
        case SIZES_TENSORS:
            return log_uniform(choices, capacity_bytes / 8);
        case SIZES_ACTIVATIONS:
            return MIB + choose(choices, capacity_bytes / 16);
        case SIZES_LOOP:
            return CHOOSE_FROM(choices, sizes->shapes);
        case SIZES_VARYING: {
            uint64_t shape_bytes = CHOOSE_FROM(choices, sizes->shapes);
            return 1 + shape_bytes * (1 + choose(choices, 128)) / 128;
        }
        case SIZES_EDGES:
            return near_an_edge(choices, capacity_bytes / 4);
        case SIZES_HOLES:
            return one_in(choices, 16) ? 1 + choose(choices, capacity_bytes / 4)
                                       : GRANULE_BYTES * 3 / 4;
        default:
            if (one_in(choices, 8)) {
                return capacity_bytes + choose(choices, 2);
            }
            return one_in(choices, 2) ? 1 + choose(choices, capacity_bytes / 2)
                                      : log_uniform(choices, capacity_bytes);
    }
}
