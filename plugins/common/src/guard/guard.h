// The guard: it runs a call whose form it has seen, without the op's `prepare`. It knows no op and
// no device. The CPU and CUDA plugins both build this folder. Each supplies a guarded_arrays.h
// with a class `Arrays`, whose functions leave no Python error set:
//
//   Arrays(handle own, handle tensor_access)
//   bool describe(value, bool may_be_subclass, ArrayForm&)   false for any other value
//   PyObject* over(tensor, const dlpack::View&)              a new array, or null if it lies
//   elsewhere
#pragma once

#include <pybind11/pybind11.h>

#include "dlpack.h"

namespace dispatch::guard {

constexpr int kMostAxes = 8;

// All that an op's `prepare` can see of an array.
struct ArrayForm {
  uint64_t kind;  // Its element type and flags, in any encoding.
  uintptr_t address;
  int64_t itemsize;
  int ndim;
  bool is_contiguous;
  const intptr_t *shape, *strides;  // Strides count bytes, and are unread if it is contiguous.
  intptr_t room[kMostAxes + 2];     // For those two, if the array does not hold them as C does.
};

// Of NumPy's other types, such as dates and records, the number does not say all.
constexpr bool is_numeric(uint64_t type_number) {
  constexpr uint64_t kLastComplex = 16, kHalf = 23, kFirstRegistered = 256;
  return type_number <= kLastComplex || type_number == kHalf || type_number >= kFirstRegistered;
}

inline pybind11::object interned(const char* name) {
  return pybind11::reinterpret_steal<pybind11::object>(PyUnicode_InternFromString(name));
}

// The functions `run`, `is_new` and `learn` of a `Guard` in dispatch/runtime/guards.py. `types` is
// its `GuardTypes`, and `own` goes to the plugin's `Arrays`.
pybind11::tuple make_guard(pybind11::handle own, pybind11::handle types);

}  // namespace dispatch::guard
