/* Where every decision of a run comes from: a seed, or a fuzzer's bytes. */
#ifndef STRESS_CHOICES_H
#define STRESS_CHOICES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct choices {
    uint64_t state;
    const uint8_t *script; /* used up before the generator is */
    size_t script_bytes;
};

/* SplitMix64. */
static inline uint64_t choose_seed(struct choices *choices) {
    uint64_t bits = (choices->state += 0x9e3779b97f4a7c15u);
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return bits ^ (bits >> 31);
}

/* A number below `count`. It takes as few bytes of a script as it can, so that changing one byte
 * changes one decision. */
static inline uint64_t choose(struct choices *choices, uint64_t count) {
    if (choices->script_bytes == 0) {
        return choose_seed(choices) % count;
    }
    uint64_t bits = 0;
    for (uint64_t rest = count - 1; rest != 0 && choices->script_bytes != 0; rest >>= 8) {
        bits = bits << 8 | *choices->script++;
        choices->script_bytes--;
    }
    return bits % count;
}

static inline bool one_in(struct choices *choices, uint64_t count) {
    return choose(choices, count) == count - 1;
}

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CHOOSE_FROM(choices, array) ((array)[choose(choices, COUNT_OF(array))])

#endif
