// Running a call like an earlier one, with no Python in between. It knows no op.
#pragma once

#include <pybind11/pybind11.h>

namespace dispatch {

// A `dispatch.plugin.Kernel.shortcut`. `sample` is a `dispatch.plugin.Sample`.
pybind11::object extend_shortcut(pybind11::handle earlier, pybind11::handle sample);

}  // namespace dispatch
