// Tags, pausing and spills, as Python sees them.
#pragma once

#include <pybind11/pybind11.h>

namespace treering {

void bind_off_device(pybind11::module_ &module);

}  // namespace treering
