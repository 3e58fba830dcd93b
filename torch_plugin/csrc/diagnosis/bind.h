// Diagnosis's part of the Python module.
#pragma once

#include <pybind11/pybind11.h>

namespace treering {

void bind_diagnosis(pybind11::module_ &module);

}  // namespace treering
