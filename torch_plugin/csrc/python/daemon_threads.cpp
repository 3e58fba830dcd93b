// Keeps the script's exit status when it ends while a daemon thread is inside PyTorch.
//
// Before 3.14, Python ends a thread that asks for the GIL during shutdown, by unwinding its stack.
// PyTorch asks in a destructor, which cannot be unwound, so the process aborts: on any allocator,
// and on the CPU too. Such a thread is left to sleep instead, as later Pythons do themselves.
#include <Python.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <exception>

#include "python/daemon_threads.h"

namespace treering {
namespace {

std::terminate_handler earlier_terminate_handler = nullptr;

bool python_is_ending() {
#if PY_VERSION_HEX >= 0x030D0000
    return Py_IsFinalizing() != 0;
#else
    return _Py_IsFinalizing() != 0;
#endif
}

void sleep_if_ended_by_python() {
    const bool is_main_thread = syscall(SYS_gettid) == getpid();
    if (python_is_ending() && !is_main_thread && !std::current_exception()) {
        for (;;) {
            pause();
        }
    }
    earlier_terminate_handler();
}

}  // namespace

void spare_daemon_threads() {
    if (earlier_terminate_handler == nullptr) {
        earlier_terminate_handler = std::set_terminate(&sleep_if_ended_by_python);
    }
}

}  // namespace treering
