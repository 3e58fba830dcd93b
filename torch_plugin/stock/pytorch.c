#include "pytorch.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define STD_STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE"

/* Several times the size of a c10::Error, which is about 150 bytes. */
enum { EXCEPTION_BYTES = 1024, MESSAGE_BYTES = 2048 };

typedef void destructor(void *object);

struct source_location {
    const char *function;
    const char *file;
    uint32_t line;
};

/* Calls follow the Itanium C++ ABI, where an argument of class type is passed by address. */
static struct {
    void *library;
    void (*construct_string)(void *string, const char *text, const void *allocator);
    destructor *destroy_string;
    void (*construct_error)(void *error, struct source_location location, void *string);
    void *error_types[2]; /* by pytorch_error; the second adds no member to the first */
    void *(*allocate_exception)(size_t size_bytes);
    void (*throw_exception)(void *exception, void *type, destructor *destroy);
    int8_t (*device_count)(void);
} pytorch;

void *pytorch_symbol(const char *name) {
    void *preloaded = dlsym(RTLD_DEFAULT, name);
    return preloaded != NULL ? preloaded : dlsym(pytorch.library, name);
}

#define BIND(member, name) ((*(void **)&pytorch.member = pytorch_symbol(name)) != NULL)

bool pytorch_bind(void) {
    if (pytorch.library == NULL) {
        pytorch.library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    }
    return pytorch.library != NULL && BIND(construct_string, "_Z" STD_STRING "C1EPKcRKS3_") &&
           BIND(destroy_string, "_Z" STD_STRING "D1Ev") &&
           BIND(construct_error, "_ZN3c105ErrorC1ENS_14SourceLocationE" STD_STRING "E") &&
           BIND(error_types[PYTORCH_RUNTIME_ERROR], "_ZTIN3c105ErrorE") &&
           BIND(error_types[PYTORCH_OUT_OF_MEMORY_ERROR], "_ZTIN3c1016OutOfMemoryErrorE") &&
           BIND(allocate_exception, "__cxa_allocate_exception") &&
           BIND(throw_exception, "__cxa_throw") &&
           BIND(device_count, "_ZN3c104cuda12device_countEv");
}

int pytorch_device_count(void) {
    return pytorch.device_count();
}

void pytorch_throw(enum pytorch_error kind, const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    void *string[4];
    const char stateless_allocator = 0;
    pytorch.construct_string((void *)string, message, &stateless_allocator);
    void *error = pytorch.allocate_exception(EXCEPTION_BYTES);
    pytorch.construct_error(error, (struct source_location){__func__, __FILE__, __LINE__},
                            (void *)string);
    pytorch.destroy_string((void *)string);
    destructor *const *virtual_table = *(destructor *const **)error;
    pytorch.throw_exception(error, pytorch.error_types[kind], virtual_table[0]);
    abort();
}
