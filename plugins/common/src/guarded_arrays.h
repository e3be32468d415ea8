// The guard's view of NumPy's arrays and PyTorch's CPU tensors.
#pragma once

#include <pybind11/numpy.h>

#include "guard/guard.h"

namespace dispatch::guard {

class Arrays {
  using NumPy = pybind11::detail::npy_api;

 public:
  Arrays(pybind11::handle, pybind11::handle tensors)
      : bfloat16_(pybind11::getattr(tensors, "bfloat16", pybind11::none())) {}

  bool describe(PyObject* value, bool may_be_subclass, ArrayForm& form) const {
    if (Py_TYPE(value) != numpy_.PyArray_Type_ &&
        !(may_be_subclass && numpy_.PyArray_Check_(value)))
      return false;
    const auto* array = pybind11::detail::array_proxy(value);
    const auto* dtype = pybind11::detail::array_descriptor2_proxy(array->descr);
    if (!is_numeric(dtype->type_num) || array->nd > kMostAxes) return false;
    const uint64_t flags = array->flags & (NumPy::NPY_ARRAY_ALIGNED_ | NumPy::NPY_ARRAY_WRITEABLE_);
    form.kind = (flags << 8 | static_cast<uint8_t>(dtype->byteorder)) << 16 | dtype->type_num;
    form.address = reinterpret_cast<uintptr_t>(array->data);
    form.itemsize = dtype->elsize;
    form.ndim = array->nd;
    form.is_contiguous = array->flags & NumPy::NPY_ARRAY_C_CONTIGUOUS_;
    form.shape = array->dimensions;
    form.strides = array->strides;
    return true;
  }

  PyObject* over(PyObject* tensor, const dlpack::View& view) const {
    const bool on_host = view.device_type == dlpack::kCpu || view.device_type == dlpack::kPinned;
    PyObject* dtype = on_host ? new_dtype(view) : nullptr;
    if (!dtype) return nullptr;
    Py_intptr_t shape[kMostAxes], strides[kMostAxes];
    for (int axis = 0; axis < view.ndim; ++axis) {
      shape[axis] = view.shape[axis];
      strides[axis] = view.strides[axis] * (view.bits / 8);
    }
    PyObject* array = numpy_.PyArray_NewFromDescr_(
        numpy_.PyArray_Type_, dtype, view.ndim, shape, strides,
        static_cast<char*>(view.data) + view.byte_offset, NumPy::NPY_ARRAY_WRITEABLE_, nullptr);
    if (array) {
      pybind11::detail::array_proxy(array)->base = Py_NewRef(tensor);
    } else {
      PyErr_Clear();
    }
    return array;
  }

 private:
  PyObject* new_dtype(const dlpack::View& view) const {
    constexpr int kNone = -1, kHalf = 23;
    constexpr int kNumbers[][4] = {
        {NumPy::NPY_BYTE_, NumPy::NPY_SHORT_, NumPy::NPY_INT_, NumPy::NPY_LONG_},
        {NumPy::NPY_UBYTE_, NumPy::NPY_USHORT_, NumPy::NPY_UINT_, NumPy::NPY_ULONG_},
        {kNone, kHalf, NumPy::NPY_FLOAT_, NumPy::NPY_DOUBLE_}};
    if (view.type_code == dlpack::kBfloat) return bfloat16_.inc_ref().ptr();
    if (view.type_code == dlpack::kBool) return numpy_.PyArray_DescrFromType_(NumPy::NPY_BOOL_);
    for (int size = 0; size < 4 && view.type_code <= dlpack::kFloat; ++size) {
      const int number = kNumbers[view.type_code][size];
      if (view.bits == 8 << size && number != kNone) return numpy_.PyArray_DescrFromType_(number);
    }
    return nullptr;
  }

  const NumPy& numpy_ = NumPy::get();  // That would check its lock on every use.
  pybind11::object bfloat16_;
};

}  // namespace dispatch::guard
