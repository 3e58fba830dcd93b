#include "table.h"

#include <stdlib.h>

static size_t home_of(const trace_table *table, uint64_t key) {
    return (size_t)((key * UINT64_C(0x9e3779b97f4a7c15)) >> __builtin_clzll(table->capacity - 1));
}

/* The key's entry, or the empty one where it belongs. */
static trace_table_entry *probe(const trace_table *table, uint64_t key) {
    size_t index = home_of(table, key);
    while (table->entries[index].key && table->entries[index].key != key) {
        index = (index + 1) & (table->capacity - 1);
    }
    return &table->entries[index];
}

static bool grow(trace_table *table) {
    size_t capacity = table->capacity ? 2 * table->capacity : 16;
    trace_table larger = {calloc(capacity, sizeof(trace_table_entry)), capacity, table->count};
    if (!larger.entries) {
        return false;
    }
    for (size_t index = 0; index < table->capacity; index++) {
        if (table->entries[index].key) {
            *probe(&larger, table->entries[index].key) = table->entries[index];
        }
    }
    free(table->entries);
    *table = larger;
    return true;
}

trace_table_entry *trace_table_find(const trace_table *table, uint64_t key) {
    trace_table_entry *entry = table->count ? probe(table, key) : NULL;
    return entry && entry->key ? entry : NULL;
}

bool trace_table_add(trace_table *table, uint64_t key, uint64_t value) {
    if (2 * table->count >= table->capacity && !grow(table)) {
        return false;
    }
    *probe(table, key) = (trace_table_entry){key, value};
    table->count++;
    return true;
}

/* Moves later entries back into the hole, so that no search has to step over a removed one. */
void trace_table_remove(trace_table *table, trace_table_entry *entry) {
    size_t mask = table->capacity - 1;
    size_t hole = (size_t)(entry - table->entries);
    for (size_t next = (hole + 1) & mask; table->entries[next].key; next = (next + 1) & mask) {
        size_t displacement = (next - home_of(table, table->entries[next].key)) & mask;
        if (displacement >= ((next - hole) & mask)) {
            table->entries[hole] = table->entries[next];
            hole = next;
        }
    }
    table->entries[hole].key = 0;
    table->count--;
}

void trace_table_clear(trace_table *table) {
    free(table->entries);
    *table = (trace_table){0};
}
