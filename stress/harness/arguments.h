/* What the command lines of the stress programs have in common. */
#ifndef STRESS_ARGUMENTS_H
#define STRESS_ARGUMENTS_H

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The exit status of a run that could not start. One that found a fault exits with 1. */
enum { EXIT_CANNOT_RUN = 2 };

static inline uint64_t parse_number(const char *option, const char *text) {
    char *end = NULL;
    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end != '\0' || errno != 0) {
        fprintf(stderr, "--%s takes a whole number, such as 60, and not '%s'.\n", option, text);
        exit(EXIT_CANNOT_RUN);
    }
    return number;
}

#endif
