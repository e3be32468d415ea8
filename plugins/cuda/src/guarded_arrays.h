// The guard's view of CudaArrays, and of PyTorch's tensors on our GPU.
#pragma once

#include "common/src/guard/guard.h"
#include "common/src/guard/python_calls.h"
#include "python/tensors.h"
#include "runtime/context.h"

namespace dispatch::guard {

class Arrays {
 public:
  // `own` is CudaArray and the function that makes one over a tensor.
  Arrays(py::handle own, py::handle)
      : array_type_(own[py::int_(0)]), array_over_(own[py::int_(1)]) {}

  bool describe(PyObject* value, bool, ArrayForm& form) const {
    if (!PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(array_type_.ptr())))
      return false;
    const py::handle array(value);
    const py::tuple shape = array.attr(shape_);
    const py::object dtype = array.attr(dtype_), row_stride = array.attr(row_stride_);
    const auto number = dtype.attr(number_).cast<uint64_t>();
    if (!is_numeric(number) || shape.size() > kMostAxes) return false;
    form.kind = number << 1 | array.attr(is_read_only_).cast<bool>();
    form.address = array.attr(address_).cast<uintptr_t>();
    form.itemsize = dtype.attr(itemsize_).cast<int64_t>();
    form.ndim = static_cast<int>(shape.size());
    form.is_contiguous = row_stride.is_none();
    form.room[0] = form.is_contiguous ? 0 : row_stride.cast<intptr_t>();
    form.room[1] = form.itemsize;
    for (int axis = 0; axis < form.ndim; ++axis) form.room[2 + axis] = shape[axis].cast<intptr_t>();
    form.strides = form.room;
    form.shape = form.room + 2;
    return true;
  }

  PyObject* over(PyObject* tensor, const dlpack::View& view) const {
    // Until the long path has seen a tensor, calls do not run on PyTorch's stream.
    if (view.device_type != dlpack::kCuda || !follows_pytorch()) return nullptr;
    if (view.device_id != current_gpu().ordinal) return nullptr;
    const py::tuple form = described(view);
    const auto make = [&] {
      return PyObject_CallFunctionObjArgs(array_over_.ptr(), tensor, form.ptr(), nullptr);
    };
    return tried(make).release().ptr();
  }

 private:
  py::object array_type_, array_over_;
  const py::object address_ = interned("address"), dtype_ = interned("dtype"),
                   is_read_only_ = interned("is_read_only"), itemsize_ = interned("itemsize"),
                   number_ = interned("num"), row_stride_ = interned("row_stride"),
                   shape_ = interned("shape");
};

}  // namespace dispatch::guard
