#include "runtime/whole_rows.h"

#include <algorithm>
#include <atomic>

#include "runtime/binding.h"

namespace py = pybind11;

namespace dispatch {
namespace {

constexpr int kMostValues = 32;
enum Count { kBegun, kEnded };

// A runner, and what it needs of `dispatch.plugin`.
struct Reading {
  py::object runner, rerun_if_torn;
  const int64_t* counts;

  int64_t writes(Count which) const { return __atomic_load_n(counts + which, __ATOMIC_ACQUIRE); }
};

PyObject* run_with_whole_rows(PyObject* capsule, PyObject* const* args, Py_ssize_t count,
                              PyObject* names) {
  const auto& self = *static_cast<const Reading*>(PyCapsule_GetPointer(capsule, nullptr));
  const int64_t ended = self.writes(kEnded);
  PyObject* result = PyObject_Vectorcall(self.runner.ptr(), args, count, names);
  std::atomic_thread_fence(std::memory_order_acquire);
  if (!unlikely(self.writes(kBegun) != ended) || !result) return result;
  // Plain references: at shutdown CPython ends a daemon thread by unwinding it, without the GIL.
  PyObject* seen = PyLong_FromLongLong(ended);
  PyObject* values[kMostValues] = {seen, result, self.runner.ptr()};
  const Py_ssize_t given = count + (names ? PyTuple_GET_SIZE(names) : 0);
  PyObject* whole = nullptr;
  if (3 + given > kMostValues) {
    PyErr_SetString(PyExc_TypeError, "the native kernel expected fewer operands");
  } else if (seen) {
    std::copy_n(args, given, values + 3);
    whole = PyObject_Vectorcall(self.rerun_if_torn.ptr(), values, 3 + count, names);
  }
  Py_XDECREF(seen);
  Py_DECREF(result);
  return whole;
}

PyMethodDef definition = {
    "kernel_with_whole_rows",
    reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run_with_whole_rows)),
    METH_FASTCALL | METH_KEYWORDS, nullptr};

}  // namespace

py::object with_whole_rows(py::object runner) {
  const py::module_ core = py::module_::import("dispatch.plugin");
  const py::object counts = core.attr("PATCH_COUNTS");
  const auto* first = static_cast<const int64_t*>(Value(counts.ptr()).integers().data);
  const py::capsule owner(new Reading{runner, core.attr("rerun_if_torn"), first},
                          [](void* owned) { delete static_cast<Reading*>(owned); });
  PyObject* function = PyCFunction_New(&definition, owner.ptr());
  if (!function) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(function);
}

}  // namespace dispatch
