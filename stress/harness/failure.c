#include "failure.h"

#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "choices.h"

enum { HANG_SECONDS = 300 };

static char recipe[1024];
static bool watching;

static void say(const char *text) {
    ssize_t written = write(STDERR_FILENO, text, strlen(text));
    (void)written; /* There is nowhere left to report that. */
}

void fail(const char *format, ...) {
    /* Later failures on other threads are only consequences of the first. */
    static atomic_flag failing = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&failing)) {
        pause();
    }
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fflush(stdout);
    fprintf(stderr, "\nFAILED: %s\n%s", message, recipe);
    if (!watching) {
        abort();
    }
    _exit(EXIT_FAILURE);
}

void failure_set_recipe(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(recipe, sizeof recipe, format, arguments);
    va_end(arguments);
}

static void report_signal(int number) {
    say(number == SIGALRM ? "\nFAILED: the run hangs\n" : "\nFAILED: the run crashed\n");
    say(recipe);
    raise(number);
}

void failure_watch_process(void) {
    static const int signals[] = {SIGALRM, SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction action;
        sigaction(signals[i], NULL, &action);
        if (action.sa_handler == SIG_DFL) { /* A sanitizer's handler says more. */
            action = (struct sigaction){.sa_handler = report_signal, .sa_flags = SA_RESETHAND};
            sigaction(signals[i], &action, NULL);
        }
    }
    watching = true;
    failure_heartbeat();
}

void failure_heartbeat(void) {
    if (watching) {
        alarm(HANG_SECONDS);
    }
}

void *must_allocate(size_t count, size_t item_bytes) {
    void *items = calloc(count ? count : 1, item_bytes);
    REQUIRE(items, "the harness itself ran out of host memory");
    return items;
}

void *must_reserve(void *items, size_t *capacity, size_t count, size_t item_bytes) {
    if (count <= *capacity) {
        return items;
    }
    *capacity = 2 * count;
    items = reallocarray(items, *capacity, item_bytes);
    REQUIRE(items, "the harness itself ran out of host memory");
    return items;
}
