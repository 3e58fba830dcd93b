#pragma once

#include <pybind11/pybind11.h>

namespace treering::peak {

// Adds the submodule `peak`.
void bind(pybind11::module_ &shim);

}  // namespace treering::peak
