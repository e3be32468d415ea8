// The guard's view of NumPy's arrays and PyTorch's CPU tensors.
#pragma once

#include <pybind11/pybind11.h>

namespace dispatch {

pybind11::tuple make_host_guard(pybind11::handle types);

}  // namespace dispatch
