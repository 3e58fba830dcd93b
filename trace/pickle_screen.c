#include "pickle_screen.h"

#include <stdlib.h>
#include <string.h>

typedef treering_pickle_verdict verdict;
#define GO_ON TREERING_PICKLE_WANTS_MORE

/* All that the screen knows of a value: how deep it nests, or that it may be a dictionary's key. */
typedef uint8_t shape;
enum { SCALAR = 0, MAX_DEPTH = 127, KEY = 128 };

typedef enum effect {
    UNKNOWN,
    NOTHING,
    FRAME,
    PUSH_KEY,
    PUSH_SCALAR,
    MARK,
    BUILD,      /* replaces values by a new container of them */
    BUILD_DICT, /* the same, of keys and values */
    FILL,       /* moves values into the container below them */
    FILL_DICT,
    MEMOIZE,
    PUT,
    GET,
    STOP,
    GLOBAL,
    NOT_PLAIN
} effect;

/* An instruction's argument is this many bytes, or one of these. */
enum { LINE = -100, COUNTED_BY_1 = -1, COUNTED_BY_4 = -4, COUNTED_BY_8 = -8 };
/* It takes this many values, or all since the last mark. */
enum { MARKED = -1 };

typedef struct instruction {
    effect effect;
    int argument;
    int takes;
    unsigned object_bytes; /* what CPython allocates for it, apart from a counted argument */
} instruction;

/* Protocols 0 to 5, as pickletools describes them. Fields that are left out are 0. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
static const instruction instructions[256] = {
    [0x80] = {NOTHING, 1},
    [0x95] = {FRAME, 8},
    ['.'] = {STOP},
    ['('] = {MARK},
    ['N'] = {PUSH_KEY},
    [0x88] = {PUSH_KEY},
    [0x89] = {PUSH_KEY},
    ['K'] = {PUSH_KEY, 1},
    ['M'] = {PUSH_KEY, 2, 0, 32},
    ['J'] = {PUSH_KEY, 4, 0, 32},
    ['I'] = {PUSH_SCALAR, LINE, 0, 32},
    ['L'] = {PUSH_SCALAR, LINE, 0, 32},
    [0x8a] = {PUSH_SCALAR, COUNTED_BY_1, 0, 32},
    [0x8b] = {PUSH_SCALAR, COUNTED_BY_4, 0, 32},
    ['F'] = {PUSH_SCALAR, LINE, 0, 32},
    ['G'] = {PUSH_SCALAR, 8, 0, 32},
    ['S'] = {PUSH_KEY, LINE, 0, 56},
    ['V'] = {PUSH_KEY, LINE, 0, 56},
    ['U'] = {PUSH_KEY, COUNTED_BY_1, 0, 56},
    ['T'] = {PUSH_KEY, COUNTED_BY_4, 0, 56},
    ['C'] = {PUSH_KEY, COUNTED_BY_1, 0, 56},
    ['B'] = {PUSH_KEY, COUNTED_BY_4, 0, 56},
    [0x8e] = {PUSH_KEY, COUNTED_BY_8, 0, 56},
    [0x8c] = {PUSH_KEY, COUNTED_BY_1, 0, 56},
    ['X'] = {PUSH_KEY, COUNTED_BY_4, 0, 56},
    [0x8d] = {PUSH_KEY, COUNTED_BY_8, 0, 56},
    [']'] = {BUILD, 0, 0, 64},
    ['l'] = {BUILD, 0, MARKED, 64},
    [')'] = {BUILD, 0, 0, 0},
    [0x85] = {BUILD, 0, 1, 48},
    [0x86] = {BUILD, 0, 2, 48},
    [0x87] = {BUILD, 0, 3, 48},
    ['t'] = {BUILD, 0, MARKED, 48},
    ['}'] = {BUILD_DICT, 0, 0, 208},
    ['d'] = {BUILD_DICT, 0, MARKED, 208},
    ['a'] = {FILL, 0, 1},
    ['e'] = {FILL, 0, MARKED},
    ['s'] = {FILL_DICT, 0, 2},
    ['u'] = {FILL_DICT, 0, MARKED},
    [0x94] = {MEMOIZE, 0, 0, 16},
    ['p'] = {PUT, LINE, 0, 16},
    ['q'] = {PUT, 1, 0, 16},
    ['r'] = {PUT, 4, 0, 16},
    ['g'] = {GET, LINE},
    ['h'] = {GET, 1},
    ['j'] = {GET, 4},
    /* Those that name a global, call one, or ask the loader for an object. */
    ['c'] = {GLOBAL},
    [0x93] = {GLOBAL},
    ['i'] = {GLOBAL},
    ['o'] = {GLOBAL},
    ['R'] = {GLOBAL},
    ['b'] = {GLOBAL},
    [0x81] = {GLOBAL},
    [0x92] = {GLOBAL},
    [0x82] = {GLOBAL},
    [0x83] = {GLOBAL},
    [0x84] = {GLOBAL},
    ['P'] = {GLOBAL},
    ['Q'] = {GLOBAL},
    /* Sets, buffers, and the stack shuffling that only a tuple which contains itself needs. */
    [0x8f] = {NOT_PLAIN},
    [0x90] = {NOT_PLAIN},
    [0x91] = {NOT_PLAIN},
    [0x96] = {NOT_PLAIN},
    [0x97] = {NOT_PLAIN},
    [0x98] = {NOT_PLAIN},
    ['0'] = {NOT_PLAIN},
    ['1'] = {NOT_PLAIN},
    ['2'] = {NOT_PLAIN},
};

typedef struct shapes {
    shape *items;
    size_t count;
    size_t capacity;
} shapes;

struct treering_pickle_screen {
    unsigned max_depth;
    size_t max_value_bytes;
    uint64_t max_memory_bytes;
    uint64_t memory_bytes;
    uint64_t frame_left_bytes;
    shapes stack;
    shapes memo;
    size_t marks[MAX_DEPTH];
    unsigned mark_count;
};

static verdict append(shapes *list, shape item) {
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 256;
        shape *larger = realloc(list->items, capacity);
        if (!larger) {
            return TREERING_PICKLE_TOO_LARGE;
        }
        list->items = larger;
        list->capacity = capacity;
    }
    list->items[list->count++] = item;
    return GO_ON;
}

/* A memoized list that is filled later keeps its first depth. That is harmless: only hashing
 * recurses, and no container is a key. */
static verdict gather(treering_pickle_screen *screen, instruction step) {
    bool fills = step.effect == FILL || step.effect == FILL_DICT;
    bool has_keys = step.effect == BUILD_DICT || step.effect == FILL_DICT;
    shapes *stack = &screen->stack;
    if (step.takes == MARKED ? !screen->mark_count : (size_t)step.takes > stack->count) {
        return TREERING_PICKLE_MALFORMED;
    }
    size_t first =
        step.takes == MARKED ? screen->marks[--screen->mark_count] : stack->count - step.takes;
    size_t floor = screen->mark_count ? screen->marks[screen->mark_count - 1] : 0;
    if (first < floor + fills) {
        return TREERING_PICKLE_MALFORMED;
    }
    unsigned depth = fills ? stack->items[first - 1] & MAX_DEPTH : 1;
    for (size_t index = first; index < stack->count; index++) {
        if (has_keys && (index - first) % 2 == 0 && stack->items[index] != KEY) {
            return TREERING_PICKLE_NOT_PLAIN;
        }
        unsigned around = 1U + (stack->items[index] & MAX_DEPTH);
        depth = around > depth ? around : depth;
    }
    stack->count = first - fills;
    return depth > screen->max_depth ? TREERING_PICKLE_TOO_DEEP : append(stack, (shape)depth);
}

/* Picklers number the memo from 0 or 1 without gaps. The unpickler sizes it by the highest. */
static verdict put(treering_pickle_screen *screen, uint64_t index) {
    shapes *memo = &screen->memo;
    if (!screen->stack.count || index > (memo->count ? memo->count : 1)) {
        return TREERING_PICKLE_MALFORMED;
    }
    verdict result = GO_ON;
    while (result == GO_ON && memo->count <= index) {
        result = append(memo, SCALAR);
    }
    if (result == GO_ON) {
        memo->items[index] = screen->stack.items[screen->stack.count - 1];
    }
    return result;
}

static verdict apply(treering_pickle_screen *screen, instruction step, uint64_t number) {
    switch (step.effect) {
        case NOTHING:
            return GO_ON;
        case FRAME:
            screen->frame_left_bytes = number;
            return number > screen->max_value_bytes ? TREERING_PICKLE_VALUE_TOO_LONG : GO_ON;
        case PUSH_KEY:
            return append(&screen->stack, KEY);
        case PUSH_SCALAR:
            return append(&screen->stack, SCALAR);
        case MARK:
            if (screen->mark_count == screen->max_depth) {
                return TREERING_PICKLE_TOO_DEEP;
            }
            screen->marks[screen->mark_count++] = screen->stack.count;
            return GO_ON;
        case BUILD:
        case BUILD_DICT:
        case FILL:
        case FILL_DICT:
            return gather(screen, step);
        case MEMOIZE:
            return put(screen, screen->memo.count);
        case PUT:
            return put(screen, number);
        case GET:
            return number < screen->memo.count ? append(&screen->stack, screen->memo.items[number])
                                               : TREERING_PICKLE_MALFORMED;
        case STOP:
            return screen->stack.count ? TREERING_PICKLE_SAFE : TREERING_PICKLE_MALFORMED;
        case GLOBAL:
            return TREERING_PICKLE_HAS_GLOBAL;
        case NOT_PLAIN:
            return TREERING_PICKLE_NOT_PLAIN;
        default:
            return TREERING_PICKLE_MALFORMED;
    }
}

/* The unpickler drops the rest of a frame that an instruction overruns, and would then run other
 * instructions than were screened. */
static verdict admit(treering_pickle_screen *screen, instruction step, uint64_t argument_bytes,
                     uint64_t number) {
    if (screen->frame_left_bytes) {
        if (step.effect == FRAME || argument_bytes >= screen->frame_left_bytes) {
            return TREERING_PICKLE_MALFORMED;
        }
        screen->frame_left_bytes -= 1 + argument_bytes;
    }
    screen->memory_bytes += sizeof(void *) + step.object_bytes;
    screen->memory_bytes += step.argument < 0 ? argument_bytes : 0;
    return screen->memory_bytes > screen->max_memory_bytes ? TREERING_PICKLE_TOO_LARGE
                                                           : apply(screen, step, number);
}

/* UINT64_MAX unless the text is a short run of digits. */
static uint64_t decimal(const uint8_t *text, size_t length) {
    uint64_t number = 0;
    for (size_t index = 0; index < length; index++) {
        if (index > 16 || text[index] < '0' || text[index] > '9') {
            return UINT64_MAX;
        }
        number = 10 * number + (text[index] - '0');
    }
    return number;
}

/* The argument's length, which is more than `size_bytes` if it is not all there. `number` gets its
 * value as a memo index. */
static uint64_t measure(int argument, const uint8_t *bytes, size_t size_bytes, uint64_t *number) {
    if (argument == LINE) {
        const uint8_t *end = memchr(bytes, '\n', size_bytes);
        size_t length = end ? (size_t)(end - bytes) : size_bytes;
        *number = decimal(bytes, length);
        return length + 1;
    }
    size_t width = (size_t)abs(argument);
    if (width > size_bytes) {
        return width;
    }
    for (size_t index = 0; index < width; index++) {
        *number |= (uint64_t)bytes[index] << 8 * index;
    }
    if (argument >= 0) {
        return width;
    }
    return *number > UINT64_MAX - width ? UINT64_MAX : *number + width;
}

verdict treering_pickle_screen_feed(treering_pickle_screen *screen, const uint8_t *bytes,
                                    size_t size_bytes, size_t *used_bytes) {
    verdict result = GO_ON;
    size_t offset = 0;
    while (result == GO_ON && offset < size_bytes) {
        instruction step = instructions[bytes[offset]];
        size_t left_bytes = size_bytes - offset - 1;
        uint64_t number = 0;
        uint64_t length = measure(step.argument, bytes + offset + 1, left_bytes, &number);
        if (length > screen->max_value_bytes) {
            result = TREERING_PICKLE_VALUE_TOO_LONG;
        } else if (length > left_bytes) {
            break;
        } else {
            result = admit(screen, step, length, number);
            offset += result == GO_ON ? 1 + length : 0;
        }
    }
    *used_bytes = offset;
    return result;
}

treering_pickle_screen *treering_pickle_screen_create(unsigned max_depth, size_t max_value_bytes,
                                                      uint64_t max_memory_bytes) {
    treering_pickle_screen *screen = calloc(1, sizeof *screen);
    if (screen) {
        screen->max_depth = max_depth < MAX_DEPTH ? max_depth : MAX_DEPTH;
        screen->max_value_bytes = max_value_bytes;
        screen->max_memory_bytes = max_memory_bytes;
    }
    return screen;
}

void treering_pickle_screen_destroy(treering_pickle_screen *screen) {
    free(screen->stack.items);
    free(screen->memo.items);
    free(screen);
}
