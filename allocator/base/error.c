#include "error.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local tr_message message;

void tr_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message.text, sizeof message.text, format, arguments);
    va_end(arguments);
}

const char *treering_last_error(void) {
    return message.text;
}

tr_message tr_copy_error(void) {
    return message;
}
