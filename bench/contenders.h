/* The allocators that the C benchmarks compare, behind one interface. A failure ends the program.
 */
#ifndef TREERING_BENCH_CONTENDERS_H
#define TREERING_BENCH_CONTENDERS_H

#include <stddef.h>
#include <stdint.h>

enum { BENCH_MAX_STREAMS = 16 };

typedef struct bench_contender {
    void *(*allocate)(size_t size_bytes, uint32_t stream);
    void (*release)(void *pointer, uint32_t stream);
} bench_contender;

/* Sets up "treering", "jemalloc" or "jemalloc_tcache", once in a process.
 *
 * jemalloc gets an arena for each stream, whose extent hooks hand out inaccessible address space,
 * as a device's is to the host. It never purges. With its thread cache it has one for each stream.
 */
bench_contender bench_contender_named(const char *name);

_Noreturn void bench_fail(const char *cause);

#endif
