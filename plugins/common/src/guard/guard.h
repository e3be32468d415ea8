// The guard: it runs a call whose form it has seen, without the op's `prepare`. It knows no op and
// no device. The CPU and CUDA plugins both build this folder, each with its own `Arrays`.
#pragma once

#include <pybind11/pybind11.h>

#include <memory>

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
  int64_t shape[kMostAxes];
  int64_t strides[kMostAxes];  // In bytes. Unread if it is contiguous.
};

// Of NumPy's other types, such as dates and records, the number does not say all.
constexpr bool is_numeric(uint64_t type_number) {
  constexpr uint64_t kLastComplex = 16, kHalf = 23, kFirstRegistered = 256;
  return type_number <= kLastComplex || type_number == kHalf || type_number >= kFirstRegistered;
}

inline pybind11::object interned(const char* name) {
  return pybind11::reinterpret_steal<pybind11::object>(PyUnicode_InternFromString(name));
}

// The arrays of one device. Neither function leaves a Python error set.
class Arrays {
 public:
  virtual ~Arrays() = default;
  // False for any other value. A subclass counts only as a part of a table or the like.
  virtual bool describe(PyObject* value, bool is_part, ArrayForm& form) const = 0;
  // A new reference to an array over a tensor, or null if it lies elsewhere.
  virtual PyObject* over(PyObject* tensor, const dlpack::View& view) const = 0;
};

// The functions `run` and `learn` of a `Guard` in dispatch/runtime/guards.py.
pybind11::tuple make_guard(std::unique_ptr<Arrays> arrays, pybind11::handle types);

}  // namespace dispatch::guard
