// Watch mode's part of the Python module.
#pragma once

#include <pybind11/pybind11.h>

namespace treering {

void bind_watch(pybind11::module_ &module);

}  // namespace treering
