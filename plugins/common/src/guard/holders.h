// The parts of a table or the like that its class lists in `guard_parts`.
#pragma once

#include <pybind11/pybind11.h>
#include <structmember.h>

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

namespace dispatch::guard {

// A slot is read where it lies, since finding it by name would add a tenth to a small call.
class Part {
 public:
  Part(pybind11::handle type, pybind11::handle name)
      : name_(pybind11::reinterpret_borrow<pybind11::object>(name)) {
    const pybind11::object found = pybind11::getattr(type, name, pybind11::none());
    if (!Py_IS_TYPE(found.ptr(), &PyMemberDescr_Type)) return;
    const PyMemberDef& member = *reinterpret_cast<PyMemberDescrObject*>(found.ptr())->d_member;
    if (member.type == T_OBJECT_EX) offset_ = member.offset;
  }

  // A new reference, or null, perhaps with an error set.
  PyObject* of(PyObject* holder) const {
#ifndef Py_GIL_DISABLED  // There another thread may be replacing it.
    char* const slot = reinterpret_cast<char*>(holder) + offset_;
    if (offset_) return Py_XNewRef(*reinterpret_cast<PyObject**>(slot));
#endif
    return PyObject_GetAttr(holder, name_.ptr());
  }

 private:
  pybind11::object name_;
  Py_ssize_t offset_ = 0;
};

// A holder's class, or that of a part which is compared by its identity.
struct KnownType {
  pybind11::object type;
  bool is_holder;
  std::vector<Part> parts;
  const KnownType* next;
};

// Those that have been met. Any thread may add one.
class KnownTypes {
 public:
  ~KnownTypes() {
    for (const KnownType* known = first_; known;) delete std::exchange(known, known->next);
  }

  const KnownType* find(PyObject* value) const {
    const KnownType* known = first_.load(std::memory_order_acquire);
    while (known && known->type.ptr() != reinterpret_cast<PyObject*>(Py_TYPE(value)))
      known = known->next;
    return known;
  }

  const KnownType& add(PyObject* value, bool is_holder) {
    const pybind11::object type = pybind11::type::of(value);
    auto known = std::make_unique<KnownType>(KnownType{type, is_holder, {}, nullptr});
    if (is_holder) {
      for (const auto name : type.attr("guard_parts")) known->parts.emplace_back(type, name);
    }
    while (!first_.compare_exchange_weak(known->next, known.get())) {
    }
    return *known.release();
  }

 private:
  std::atomic<const KnownType*> first_ = nullptr;
};

}  // namespace dispatch::guard
