#include "call_form.h"

#include <cstring>

#include "python_calls.h"

namespace py = pybind11;

namespace dispatch::guard {
namespace {

bool is_instance(PyObject* value, PyObject* type) {
  return PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(type));
}

bool is_any(PyObject* value, py::handle types) {
  for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(types.ptr()); ++at) {
    if (is_instance(value, PyTuple_GET_ITEM(types.ptr(), at))) return true;
  }
  return false;
}

uintptr_t word_of(uintptr_t holder, size_t place) {
  return holder ? reinterpret_cast<const uintptr_t*>(holder)[place] : 0;
}

}  // namespace

Reader::Reader(py::handle own, py::handle types)
    : arrays(own, types.attr("tensors")),
      holder(types.attr("holder")),
      numbers(py::tuple(types.attr("numbers"))),
      singletons(py::tuple(types.attr("singletons"))),
      invalid_input(types.attr("invalid_input")),
      arrays_name(interned("arrays")),
      out_names(py::make_tuple(interned("out"))) {
  const py::object access = types.attr("tensors");
  if (access.is_none()) return;
  const py::object type = access.attr("tensor");
  exchange = dlpack::exchange_of(type);
  if (!exchange) return;
  tensor = type;
  parameter = access.attr("parameter");
  is_negated = type.attr("is_neg");
  for_writing = access.attr("for_writing");
  ask_storage = access.attr("fits_storage");
  if (const py::object words = access.attr("storage_words"); !words.is_none()) {
    for (const py::handle place : words) storage_words.push_back(place.cast<size_t>());
  }
}

inline bool Reader::fits_storage(PyObject* value, const dlpack::View& view) const {
  if (storage_words.empty())
    return tried([&] { return PyObject_CallOneArg(ask_storage.ptr(), value); }).ptr() == Py_True;
  const uintptr_t storage =
      word_of(word_of(reinterpret_cast<uintptr_t>(value), storage_words[0]), storage_words[1]);
  const uintptr_t start = word_of(storage, storage_words[2]);
  uintptr_t last = view.address();
  for (int axis = 0; axis < view.ndim; ++axis) {
    if (!view.shape[axis]) return true;
    last += (view.shape[axis] - 1) * view.strides[axis] * (view.bits / 8);
  }
  return last - start < word_of(storage, storage_words[3]);
}

PyObject* Reader::array_over(PyObject* value) const {
  // The view does not show that a tensor is lazily negated.
  if (tried([&] { return PyObject_CallOneArg(is_negated.ptr(), value); }).ptr() != Py_False)
    return nullptr;
  dlpack::View view;
  if (exchange->view(value, &view) != 0) {
    PyErr_Clear();
    return nullptr;
  }
  if (!view.data || !view.strides || view.lanes != 1 || view.ndim > kMostAxes) return nullptr;
  // The tensor's own may move once Python code runs.
  int64_t shape[kMostAxes], strides[kMostAxes];
  view.shape = std::copy_n(view.shape, view.ndim, shape) - view.ndim;
  view.strides = std::copy_n(view.strides, view.ndim, strides) - view.ndim;
  return fits_storage(value, view) ? arrays.over(value, view) : nullptr;
}

CallForm::~CallForm() {
  while (view_count_ > 0) Py_DECREF(views_[--view_count_]);
}

bool CallForm::read(PyObject* args, PyObject* kwargs, PyObject* out) {
  const Py_ssize_t positional = PyTuple_GET_SIZE(args), named = PyDict_GET_SIZE(kwargs);
  if (static_cast<size_t>(positional + named) >= kMostArguments) return false;
  key.push(positional << 9 | named << 1 | (out == Py_None));
  if (out == Py_None) {
    first_axis[0] = 0;
    values[count++] = out;
  } else {
    ArrayForm array;
    if (!add_argument(out) || !reader.arrays.describe(values[0], false, array)) return false;
    out_ = extent_of(array);
  }
  for (Py_ssize_t at = 0; at < positional; ++at) {
    if (!add_argument(PyTuple_GET_ITEM(args, at))) return false;
  }
  Py_ssize_t cursor = 0;
  PyObject *name, *value;
  for (Py_ssize_t at = 0; at < named && PyDict_Next(kwargs, &cursor, &name, &value); ++at) {
    if (!add_text(name) || !add_argument(value)) return false;
  }
  return true;
}

inline bool CallForm::add_argument(PyObject* value) {
  if (reader.is_tensor(value)) {
    if (!(value = reader.array_over(value))) return false;
    views_[view_count_++] = value;
  }
  first_axis[count] = axes.size();
  return add(values[count++] = value, false);
}

inline bool CallForm::add(PyObject* value, bool is_part) {
  if (value == Py_None || PyBool_Check(value)) return add_identity(value);
  ArrayForm array;
  if (reader.arrays.describe(value, false, array)) return add_array(array);
  if (PyUnicode_CheckExact(value)) return add_text(value);
  const KnownType* known = reader.known_types.find(value);
  return known ? add_known(value, *known, is_part) : add_other(value, is_part);
}

bool CallForm::add_other(PyObject* value, bool is_part) {
  if (PyLong_CheckExact(value)) {
    int overflows;
    add_type(value);
    key.push(PyLong_AsLongLongAndOverflow(value, &overflows));
    return !overflows;
  }
  if (PyFloat_CheckExact(value)) {
    const double number = PyFloat_AS_DOUBLE(value);
    add_type(value);
    add_bytes(&number, sizeof number);  // By its bits, since 0.0 equals -0.0.
    return true;
  }
  if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) {
    // An argument that lists anything but words is data, and may be too long to copy for nothing.
    const auto is_word = [](py::handle item) { return item && PyUnicode_CheckExact(item.ptr()); };
    if (!is_part && !is_word(tried([&] { return PySequence_GetItem(value, 0); }))) return false;
    const py::tuple items(py::reinterpret_borrow<py::object>(value));
    add_type(value);
    key.push(items.size());
    return std::all_of(items.begin(), items.end(), [&](py::handle item) {
      return (is_part || is_word(item)) && add(item.ptr(), true);
    });
  }
  if (ArrayForm array; is_part && reader.arrays.describe(value, true, array))
    return add_array(array);
  const bool is_holder = is_instance(value, reader.holder.ptr());
  // Only the class of an object that never changes, and so of no array, may count as known.
  if (is_holder || (is_part && !PyObject_HasAttrString(value, "shape")))
    return add_known(value, reader.known_types.add(value, is_holder), is_part);
  if (is_any(value, reader.singletons)) return add_identity(value);
  if (!is_any(value, reader.numbers)) return false;
  Py_buffer buffer;
  if (PyObject_GetBuffer(value, &buffer, PyBUF_SIMPLE) != 0) throw py::error_already_set();
  add_type(value);
  add_bytes(buffer.buf, buffer.len);
  PyBuffer_Release(&buffer);
  return true;
}

inline bool CallForm::add_array(const ArrayForm& array) {
  bool is_empty = false;
  for (int axis = 0; axis < array.ndim; ++axis) {
    axes.push(array.shape[axis]);
    is_empty |= array.shape[axis] == 0;
  }
  // No address or type's tag ends in these bits.
  key.push(array.kind << 8 | array.ndim << 4 | is_empty << 3 | array.is_contiguous << 2 | 2);
  for (int axis = 0; axis < array.ndim && !array.is_contiguous; ++axis) {
    key.push(array.strides[axis]);
    // What strides mean depends on the inner lengths, so those are never free.
    if (axis) key.push(array.shape[axis]);
  }
  return misses_out(array);
}

bool CallForm::add_known(PyObject* holder, const KnownType& type, bool is_part) {
  if (!type.is_holder) return is_part && add_identity(holder);
  if (type.parts.empty()) return false;
  add_type(holder);
  const size_t earlier_axes = axes.size();
  for (const Part& each : type.parts) {
    const py::object part = tried([&] { return each.of(holder); });
    if (!part || !add(part.ptr(), true)) return false;
  }
  if (!out_.end || axes.size() > earlier_axes) return true;
  const py::object arrays =
      tried([&] { return PyObject_CallMethodNoArgs(holder, reader.arrays_name.ptr()); });
  if (!arrays || !PyTuple_Check(arrays.ptr())) return false;
  for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(arrays.ptr()); ++at) {
    ArrayForm array;
    if (!reader.arrays.describe(PyTuple_GET_ITEM(arrays.ptr(), at), true, array)) return false;
    if (!misses_out(array)) return false;
  }
  return true;
}

bool CallForm::add_text(PyObject* text) {
  if (PyUnicode_CheckExact(text) && PyUnicode_CHECK_INTERNED(text)) return add_identity(text);
  Py_ssize_t size;
  const char* bytes = PyUnicode_AsUTF8AndSize(text, &size);
  if (!bytes) {
    PyErr_Clear();
    return false;
  }
  key.push(size << 2 | 3);
  add_bytes(bytes, size);
  return true;
}

inline bool CallForm::add_identity(PyObject* value) {
  key.push(value);
  if (kept_) kept_->push_back(py::reinterpret_borrow<py::object>(value));
  return true;
}

inline void CallForm::add_type(PyObject* value) {
  key.push(reinterpret_cast<uintptr_t>(Py_TYPE(value)) | 1);
  if (kept_) kept_->push_back(py::type::of(value));
}

void CallForm::add_bytes(const void* bytes, size_t size) {
  const auto* next = static_cast<const unsigned char*>(bytes);
  uint64_t word = 0;
  for (; size >= 8; size -= 8, next += 8) {
    std::memcpy(&word, next, 8);
    key.push(word);
  }
  for (word = 0; size; --size) word = word << 8 | *next++;
  key.push(word);
}

CallForm::Extent CallForm::extent_of(const ArrayForm& array) {
  Extent extent{array.address, array.address + array.itemsize};
  int64_t dense_stride = array.itemsize;
  for (int axis = array.ndim - 1; axis >= 0; dense_stride *= array.shape[axis--]) {
    if (!array.shape[axis]) return {};
    const int64_t stride = array.is_contiguous ? dense_stride : array.strides[axis];
    (stride < 0 ? extent.begin : extent.end) += stride * (array.shape[axis] - 1);
  }
  return extent;
}

inline bool CallForm::misses_out(const ArrayForm& array) const {
  if (!out_.end) return true;
  const Extent own = extent_of(array);
  return own.end <= out_.begin || out_.end <= own.begin;
}

}  // namespace dispatch::guard
