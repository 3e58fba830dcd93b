/* A hash table between 64-bit numbers, with linear probing. All zeros is an empty table. */
#ifndef TREERING_TRACE_TABLE_H
#define TREERING_TRACE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct trace_table_entry {
    uint64_t key; /* never 0, which marks an empty entry */
    uint64_t value;
} trace_table_entry;

typedef struct trace_table {
    trace_table_entry *entries;
    size_t capacity; /* 0 or a power of two */
    size_t count;
} trace_table;

/* NULL if the key is absent. The entry is valid until the table next changes. */
trace_table_entry *trace_table_find(const trace_table *table, uint64_t key);
/* The key must be absent. False when out of memory. */
bool trace_table_add(trace_table *table, uint64_t key, uint64_t value);
void trace_table_remove(trace_table *table, trace_table_entry *entry);
void trace_table_clear(trace_table *table);

#endif
