/* However a run ends badly (a broken promise, a crash or a hang), it says how to repeat it. */
#ifndef STRESS_FAILURE_H
#define STRESS_FAILURE_H

#include <stddef.h>

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

PRINTF_LIKE _Noreturn void fail(const char *format, ...);

#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* Sets the text that follows any failure. No other thread may be running. */
PRINTF_LIKE void failure_set_recipe(const char *format, ...);

/* Reports crashes, and a hang if failure_heartbeat is not called every few minutes. Without this a
 * failure aborts, which is what a fuzzer needs. */
void failure_watch_process(void);
void failure_heartbeat(void);

/* The harness's own host memory, which either arrives or fails the run. */
void *must_allocate(size_t count, size_t item_bytes);
/* Returns the array, with room for `count` items. */
void *must_reserve(void *items, size_t *capacity, size_t count, size_t item_bytes);

#endif
