// The `_dispatch_kernels` module. A bound kernel is a plain vectorcall function: pybind11's own
// argument handling would cost more than a small call's arithmetic.
#include "runtime/binding.h"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "guard/guard.h"
#include "guard/python_calls.h"
#include "runtime/pool.h"
#include "runtime/whole_rows.h"

namespace py = pybind11;

namespace dispatch {
namespace {

using NumPy = py::detail::npy_api;

static_assert(sizeof(long) == 8, "Dtype::kInt64 is NumPy's long");

PyObject* invalid_input_class;
const NumPy* numpy;  // `NumPy::get()` would check its lock on every use.

std::map<std::string, RunnerFactory>& factories() {
  static std::map<std::string, RunnerFactory> by_name;
  return by_name;
}

template <class T>
T checked(T value, T failure) {
  if (value == failure && PyErr_Occurred()) throw py::error_already_set();
  return value;
}

// In a catch block: sets the Python error for what was caught, and returns null.
PyObject* raise_in_python() {
  try {
    throw;
  } catch (const InvalidInput&) {
    PyErr_SetNone(invalid_input_class);
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::length_error&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  }
  return nullptr;
}

PyObject* run_kernel(PyObject* capsule, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  try {
    // The only keyword is `out`.
    const bool has_out = names && PyTuple_GET_SIZE(names) && args[count] != Py_None;
    const auto* runner = static_cast<const Runner*>(PyCapsule_GetPointer(capsule, nullptr));
    require(count <= runner->operand_names.count(), "fewer operands");
    Call call(runner->operand_names, args, count, has_out ? args[count] : nullptr);
    runner->run(call);
    return call.release_results();
  } catch (...) {
    return raise_in_python();
  }
}

PyMethodDef kernel_definition = {
    "native_kernel", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run_kernel)),
    METH_FASTCALL | METH_KEYWORDS, nullptr};

py::object bind(const std::string& name, const py::tuple& operands, const py::dict& settings) {
  const auto factory = factories().find(name);
  if (factory == factories().end()) throw py::key_error("no native kernel is named " + name);
  std::unique_ptr<Runner> made = factory->second(Value(settings.ptr()));
  for (const py::handle operand : operands) made->operand_names.add(operand.cast<std::string>());
  const py::capsule runner(made.release(), [](void* owned) { delete static_cast<Runner*>(owned); });
  PyObject* function = PyCFunction_New(&kernel_definition, runner.ptr());
  return py::reinterpret_steal<py::object>(checked<PyObject*>(function, nullptr));
}

// The interpreter's dict keeps the first plugin's pool for the others to find.
void share_pool() {
  const auto state =
      py::reinterpret_borrow<py::dict>(PyInterpreterState_GetDict(PyInterpreterState_Get()));
  const py::capsule own(reinterpret_cast<void*>(pool_entry), kPoolEntryName);
  const py::capsule first = state.attr("setdefault")(kPoolEntryName, own);
  pool_entry = reinterpret_cast<PoolEntry>(first.get_pointer());
}

}  // namespace

void reject(const char* expectation) {
  throw std::invalid_argument(std::string("the native kernel expected ") + expectation);
}

bool register_runner(const char* name, RunnerFactory factory) {
  return factories().emplace(name, factory).second;
}

bool Value::is_none() const { return object_ == Py_None; }
int64_t Value::integer() const {
  return object_ == Py_False ? 0 : checked(PyLong_AsLong(object_), -1L);
}
double Value::real() const { return checked(PyFloat_AsDouble(object_), -1.0); }
std::string Value::text() const { return checked<const char*>(PyUnicode_AsUTF8(object_), nullptr); }

std::string Value::bytes() const {
  require(PyBytes_Check(object_), "bytes");
  return {PyBytes_AS_STRING(object_), static_cast<size_t>(PyBytes_GET_SIZE(object_))};
}

bool Value::is_array() const { return numpy->PyArray_Check_(object_); }

Array Value::array() const {
  require(is_array(), "a NumPy array");
  const auto* array = py::detail::array_proxy(object_);
  const auto* dtype = py::detail::array_descriptor2_proxy(array->descr);
  return {array->descr,   reinterpret_cast<uint8_t*>(array->data),
          array->nd,      array->dimensions,
          array->strides, dtype->elsize,
          dtype->kind,    (array->flags & NumPy::NPY_ARRAY_C_CONTIGUOUS_) != 0};
}

Integers Value::integers() const {
  const Array view = array();
  require(view.kind == 'i' && view.itemsize >= 4 && view.contiguous, "contiguous int32 or int64");
  return {view.data, view.size(), view.itemsize == 8};
}

const void* Value::floats(int64_t count) const {
  if (is_none()) return nullptr;
  const Array view = array();
  require(view.kind == 'f' && view.itemsize == 4 && view.contiguous && view.size() >= count,
          "enough contiguous float32");
  return view.data;
}

void Value::call() const {
  PyObject* result = into_python([&] { return PyObject_CallNoArgs(object_); });
  Py_DECREF(checked<PyObject*>(result, nullptr));
}

int64_t Value::length() const {
  require(PyTuple_Check(object_), "a tuple");
  return PyTuple_GET_SIZE(object_);
}

Value Value::operator[](int64_t position) const {
  require(position < length(), "a longer tuple");
  return Value(PyTuple_GET_ITEM(object_, position));
}

Value Value::at(const char* key) const {
  PyObject* item = PyDict_GetItemString(object_, key);
  require(item, key);
  return Value(item);
}

Value Value::member(PyObject* name) const {
  const auto held = py::reinterpret_steal<py::object>(PyObject_GetAttr(object_, name));
  if (!held) throw py::error_already_set();
  require(held.ref_count() > 1, "a stored attribute");
  return Value(held.ptr());
}

PyObject* Value::intern(const char* name) {
  return checked<PyObject*>(PyUnicode_InternFromString(name), nullptr);
}

Value row_format(const std::string& dtype, const std::string& layout) {
  return Value(py::module_::import("dispatch.plugin").attr("row_format")(dtype, layout).ptr());
}

void OperandNames::add(std::string_view name) {
  require(count_ < int{kSlots} / 2, "fewer operands");
  const uint64_t key = operand_key(name);
  size_t slot = first_slot(key);
  for (; keys_[slot]; slot = (slot + 1) % kSlots)
    require(keys_[slot] != key, "operands whose first 8 letters differ");
  keys_[slot] = key;
  positions_[slot] = static_cast<uint8_t>(count_++);
}

Call::~Call() {
  while (result_count_ > 0) Py_DECREF(results_[--result_count_]);
}

Array Call::result(Dtype dtype, const std::intptr_t* shape, int ndim) {
  return add_result(numpy->PyArray_DescrFromType_(static_cast<int>(dtype)), shape, ndim);
}

Array Call::result_like(const Array& model, const std::intptr_t* shape, int ndim) {
  return add_result(Py_NewRef(model.dtype), shape, ndim);
}

Array Call::add_result(PyObject* new_dtype, const std::intptr_t* shape, int ndim) {
  auto dtype = py::reinterpret_steal<py::dtype>(new_dtype);
  require(result_count_ < kMaxResults, "fewer results");
  PyObject* object;
  if (out_) {
    const Array out = Value(out_).array();
    require(out.itemsize == dtype.itemsize() && (out.contiguous || out.has_direct_rows()) &&
                std::equal(shape, shape + ndim, out.shape, out.shape + out.ndim),
            "an `out` like the result");
    object = Py_NewRef(std::exchange(out_, nullptr));
  } else {
    object = numpy->PyArray_NewFromDescr_(numpy->PyArray_Type_, dtype.release().ptr(), ndim, shape,
                                          nullptr, nullptr, 0, nullptr);
  }
  results_[result_count_] = checked<PyObject*>(object, nullptr);
  return Value(results_[result_count_++]).array();
}

void Call::none_result() {
  require(result_count_ < kMaxResults, "fewer results");
  results_[result_count_++] = Py_NewRef(Py_None);
}

PyObject* Call::release_results() {
  if (result_count_ == 0) Py_RETURN_NONE;
  if (result_count_ == 1) return results_[--result_count_];
  PyObject* tuple = checked<PyObject*>(PyTuple_New(result_count_), nullptr);
  while (result_count_ > 0) {
    --result_count_;
    PyTuple_SET_ITEM(tuple, result_count_, results_[result_count_]);
  }
  return tuple;
}

PyThreadState* WithoutGil::save() { return PyEval_SaveThread(); }

void WithoutGil::restore(PyThreadState* state) {
  into_python([&] {
    PyEval_RestoreThread(state);
    return true;
  });
}

}  // namespace dispatch

// Runners never change once they are bound, and the pool takes calls from any thread.
PYBIND11_MODULE(_dispatch_kernels, module, py::mod_gil_not_used()) {
  py::object error = py::module_::import("dispatch.plugin").attr("InvalidInput");
  dispatch::invalid_input_class = error.release().ptr();
  dispatch::numpy = &dispatch::NumPy::get();
  dispatch::share_pool();
  module.def("bind", &dispatch::bind, "The named kernel, bound to a dict of settings.");
  module.def(
      "make_guard", [](py::handle types) { return dispatch::guard::make_guard(py::none(), types); },
      "A guard for arrays on the host.");
  module.def("with_whole_rows", &dispatch::with_whole_rows,
             "A runner that sees patched rows whole.");
}
