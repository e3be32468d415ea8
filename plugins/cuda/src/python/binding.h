// Python's values as the kernels' operands.
#pragma once

#include <pybind11/pybind11.h>

#include "runtime/array.h"
#include "runtime/context.h"

namespace py = pybind11;

// None, or an object whose `native` is (address, size, type).
template <>
struct pybind11::detail::type_caster<dispatch::Array> {
  PYBIND11_TYPE_CASTER(dispatch::Array, const_name("CudaArray | None"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    const auto [address, size, type] =
        source.attr("native").cast<std::tuple<uintptr_t, int64_t, int>>();
    value = {reinterpret_cast<uint8_t*>(address), size, static_cast<dispatch::Type>(type)};
    return true;
  }
};

namespace dispatch {

// For functions that call the CUDA runtime, any call of which may block.
using OnGpuWithoutGil = py::call_guard<py::gil_scoped_release, OnGpu>;

void define_dlpack(py::module_& module);
void define_ops(py::module_& module);

}  // namespace dispatch
