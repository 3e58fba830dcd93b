/* Stands in front of the functions through which PyTorch's kernels get their tensors' addresses, to
 * learn what the next launch touches. A script's own data_ptr() is inline, and does not come here.
 */
#include <dlfcn.h>

#include "device/labels.h"

/* The second argument is there only for an iterator. Passing on an unused register is harmless. */
typedef void *getter(const void *object, int64_t index);

/* Python loads PyTorch's libraries locally, so RTLD_NEXT would not find them. */
static getter *find_original(const char *symbol, getter *stand_in) {
    static const char *const libraries[] = {"libtorch_cpu.so", "libtorch_cuda.so",
                                            "libtorch_python.so"};
    for (size_t index = 0; index < SIM_COUNT(libraries); index++) {
        void *library = dlopen(libraries[index], RTLD_LAZY | RTLD_NOLOAD);
        getter *found = library ? (getter *)dlsym(library, symbol) : NULL;
        if (found && found != stand_in) {
            return found;
        }
    }
    sim_die("cannot find %s in PyTorch", symbol);
}

#define NOTES_ADDRESS(name, symbol)                 \
    SIM_EXPORT getter name __asm__(symbol);         \
    void *name(const void *object, int64_t index) { \
        static _Atomic(getter *) original;          \
        if (!original) {                            \
            original = find_original(symbol, name); \
        }                                           \
        void *address = original(object, index);    \
        sim_note_operand((uintptr_t)address);       \
        return address;                             \
    }

NOTES_ADDRESS(iterator_operand, "_ZNK2at18TensorIteratorBase8data_ptrEl")

#define OF_TENSOR "_ZNK2at10TensorBase"
#define FOR_TYPE(name, type)                                                           \
    NOTES_ADDRESS(name##_data, OF_TENSOR "8data_ptrI" type "EEPT_v")                   \
    NOTES_ADDRESS(name##_mutable_data, OF_TENSOR "16mutable_data_ptrI" type "EEPT_v")  \
    NOTES_ADDRESS(name##_const_data, OF_TENSOR "14const_data_ptrI" type "Li0EEEPKT_v") \
    NOTES_ADDRESS(const_##name##_data,                                                 \
                  OF_TENSOR "14const_data_ptrIK" type "Li0EEEPKNSt12remove_constIT_E4typeEv")

FOR_TYPE(uint8, "h")
FOR_TYPE(int8, "a")
FOR_TYPE(int32, "i")
FOR_TYPE(int64, "l")
FOR_TYPE(float16, "N3c104HalfE")
FOR_TYPE(bfloat16, "N3c108BFloat16E")
FOR_TYPE(float32, "f")
FOR_TYPE(float64, "d")
