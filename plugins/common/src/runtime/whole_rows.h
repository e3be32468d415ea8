// A `Kernel.with_whole_rows` without a Python frame, which would add a quarter to a small call.
#pragma once

#include <pybind11/pybind11.h>

namespace dispatch {

pybind11::object with_whole_rows(pybind11::object runner);

}  // namespace dispatch
