#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

namespace dispatch {

// Calls into Python. At shutdown CPython ends a daemon thread by unwinding it, and our destructors
// would then run without the GIL. Park the thread instead, as newer versions do themselves.
template <class Function>
auto into_python(Function function) {
  struct ParkIfUnwinding {
    bool is_unwinding = true;
    ~ParkIfUnwinding() {
      while (is_unwinding) pause();
    }
  } park;
  const auto result = function();
  park.is_unwinding = false;
  return result;
}

// Null where the long path should meet the error again and word it. Ctrl-C is not held back.
template <class Function>
pybind11::object tried(Function function) {
  PyObject* result = into_python(function);
  if (!result && PyErr_Occurred()) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw pybind11::error_already_set();
    PyErr_Clear();
  }
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

}  // namespace dispatch
