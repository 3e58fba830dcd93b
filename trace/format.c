#include "format.h"

#include <stdbool.h>

static bool has_value(trace_operation operation) {
    return operation == TRACE_STREAM || operation == TRACE_ALLOC || operation == TRACE_RESERVED ||
           operation == TRACE_REFUSED || operation == TRACE_EXTENDED;
}

static size_t put_varint(uint64_t number, uint8_t *bytes) {
    size_t length = 0;
    for (; number >= 0x80; number >>= 7) {
        bytes[length++] = (uint8_t)(number | 0x80);
    }
    bytes[length++] = (uint8_t)number;
    return length;
}

static int get_varint(const uint8_t *bytes, size_t size_bytes, uint64_t *number) {
    *number = 0;
    for (unsigned index = 0; index < size_bytes; index++) {
        if (index == 9 && bytes[index] > 1) {
            return TRACE_MALFORMED; /* more than 64 bits */
        }
        *number |= (uint64_t)(bytes[index] & 0x7f) << (7 * index);
        if (bytes[index] < 0x80) {
            return (int)index + 1;
        }
    }
    return TRACE_INCOMPLETE;
}

size_t trace_encode(trace_record record, uint8_t *bytes) {
    size_t length = put_varint(record.subject << TRACE_OPERATION_BITS | record.operation, bytes);
    return has_value(record.operation) ? length + put_varint(record.value, bytes + length) : length;
}

int trace_decode(const uint8_t *bytes, size_t size_bytes, trace_record *record) {
    uint64_t head = 0;
    int head_length = get_varint(bytes, size_bytes, &head);
    if (head_length <= 0) {
        return head_length;
    }
    uint64_t operation = head & ((1U << TRACE_OPERATION_BITS) - 1);
    *record = (trace_record){(trace_operation)operation, head >> TRACE_OPERATION_BITS, 0};
    if (!has_value(record->operation)) {
        return head_length;
    }
    int value_length = get_varint(bytes + head_length, size_bytes - head_length, &record->value);
    return value_length <= 0 ? value_length : head_length + value_length;
}
