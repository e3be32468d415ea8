// A call as `prepare` sees it: the types and options of its arguments, and their sizes apart.
#pragma once

#include "guard.h"
#include "guarded_arrays.h"
#include "holders.h"
#include "keys.h"

namespace dispatch::guard {

constexpr size_t kMostArguments = 16;

// How to read arguments. It is made from a `GuardTypes`.
struct Reader {
  Reader(pybind11::handle own, pybind11::handle types);

  // Exact types only: a subclass may keep its values anywhere.
  bool is_tensor(PyObject* value) const {
    const auto* type = reinterpret_cast<PyObject*>(Py_TYPE(value));
    return type == tensor.ptr() || type == parameter.ptr();
  }
  // A new reference, or null if the tensor's memory does not plainly hold its values.
  PyObject* array_over(PyObject* tensor) const;
  // A storage can be resized under its tensors, as FSDP does.
  bool fits_storage(PyObject* tensor, const dlpack::View& view) const;

  Arrays arrays;
  pybind11::object holder, numbers, singletons, invalid_input;
  pybind11::object tensor, parameter, is_negated, for_writing, ask_storage;
  std::vector<size_t> storage_words;
  pybind11::object arrays_name, out_names;
  mutable KnownTypes known_types;
  const dlpack::Exchange* exchange = nullptr;
};

class CallForm {
 public:
  // `kept` receives the objects whose addresses go into the key.
  explicit CallForm(const Reader& reader, std::vector<pybind11::object>* kept = nullptr)
      : reader(reader), kept_(kept) {}
  CallForm(const CallForm&) = delete;
  ~CallForm();

  // False, with no error set, unless every argument can be compared and none may overlap `out`.
  bool read(PyObject* args, PyObject* kwargs, PyObject* out);

  const Reader& reader;
  Words key;
  Words axes;  // The lengths of all the arrays' axes.
  // `out` or None, and then the arguments with keywords last. Arrays stand for tensors.
  size_t count = 0;
  PyObject* values[kMostArguments];
  size_t first_axis[kMostArguments];

 private:
  // The addresses from an array's first byte to just past its last.
  struct Extent {
    uintptr_t begin = 0, end = 0;
  };
  static Extent extent_of(const ArrayForm& array);

  bool add_argument(PyObject* value);
  bool add(PyObject* value, bool is_part);
  bool add_other(PyObject* value, bool is_part);
  bool add_array(const ArrayForm& array);
  bool add_known(PyObject* value, const KnownType& type, bool is_part);
  bool add_text(PyObject* text);
  bool add_identity(PyObject* value);
  void add_type(PyObject* value);
  void add_bytes(const void* bytes, size_t size);
  bool misses_out(const ArrayForm& array) const;

  std::vector<pybind11::object>* kept_;
  Extent out_;
  PyObject* views_[kMostArguments];
  size_t view_count_ = 0;
};

}  // namespace dispatch::guard
