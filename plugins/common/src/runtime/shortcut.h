// Running a call like an earlier one, with no Python in between. It knows no op.
#pragma once

#include <pybind11/pybind11.h>

namespace dispatch {

// A `dispatch.plugin.Shortcut` for what `earlier` serves, and for calls like a
// `dispatch.plugin.Sample` with that trace.
pybind11::object extend_shortcut(pybind11::handle earlier, pybind11::handle sample,
                                 pybind11::handle trace);

}  // namespace dispatch
