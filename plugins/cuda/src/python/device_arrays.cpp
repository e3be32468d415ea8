// The guard's view of CudaArrays, and of PyTorch's tensors on our GPU.
#include "common/src/guard/guard.h"
#include "common/src/guard/python_calls.h"
#include "python/tensors.h"
#include "runtime/context.h"

namespace dispatch {
namespace {

class DeviceArrays final : public guard::Arrays {
 public:
  DeviceArrays(py::type array_type, py::function array_over)
      : array_type_(std::move(array_type)), array_over_(std::move(array_over)) {}

  bool describe(PyObject* value, bool, guard::ArrayForm& form) const override {
    if (!PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(array_type_.ptr())))
      return false;
    const py::handle array(value);
    const py::tuple shape = array.attr(shape_);
    const py::object dtype = array.attr(dtype_), row_stride = array.attr(row_stride_);
    const auto number = dtype.attr(number_).cast<uint64_t>();
    if (!guard::is_numeric(number) || shape.size() > guard::kMostAxes) return false;
    form.kind = number << 1 | array.attr(is_read_only_).is(py::bool_(true));
    form.address = array.attr(address_).cast<uintptr_t>();
    form.itemsize = dtype.attr(itemsize_).cast<int64_t>();
    form.ndim = static_cast<int>(shape.size());
    for (int axis = 0; axis < form.ndim; ++axis) form.shape[axis] = shape[axis].cast<int64_t>();
    form.is_contiguous = row_stride.is_none();
    form.strides[0] = form.is_contiguous ? 0 : row_stride.cast<int64_t>();
    form.strides[1] = form.itemsize;
    return true;
  }

  PyObject* over(PyObject* tensor, const dlpack::View& view) const override {
    // Until the long path has seen a tensor, calls do not run on PyTorch's stream.
    if (view.device_type != dlpack::kCuda || !follows_pytorch()) return nullptr;
    if (view.device_id != current_gpu().ordinal) return nullptr;
    const py::tuple form = described(view);
    PyObject* array = into_python([&] {
      return PyObject_CallFunctionObjArgs(array_over_.ptr(), tensor, form.ptr(), nullptr);
    });
    if (!array) PyErr_Clear();
    return array;
  }

 private:
  py::object array_type_, array_over_;
  const py::object address_ = guard::interned("address"), dtype_ = guard::interned("dtype"),
                   is_read_only_ = guard::interned("is_read_only"),
                   itemsize_ = guard::interned("itemsize"), number_ = guard::interned("num"),
                   row_stride_ = guard::interned("row_stride"), shape_ = guard::interned("shape");
};

}  // namespace

void define_guard(py::module_& module) {
  module.def("make_guard", [](py::type array_type, py::function array_over, py::handle types) {
    return guard::make_guard(std::make_unique<DeviceArrays>(array_type, array_over), types);
  });
}

}  // namespace dispatch
