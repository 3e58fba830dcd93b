#include <pybind11/pybind11.h>

namespace treering {

void bind_sites(pybind11::module_ &) {}
void bind_watch(pybind11::module_ &) {}

}  // namespace treering
