// A call's form finds a `Pattern`, which says what sizes are free. The classes of those, and the
// other sizes exactly, then find an `Action`. `dispatch/runtime/recipes.py` writes both.
#include "guard.h"

#include <pybind11/stl.h>

#include "call_form.h"
#include "python_calls.h"

namespace py = pybind11;

namespace dispatch::guard {
namespace {

// It is (the product of the axes from `first` up to `last`, + `plus`) / `per`, which must be whole
// and not negative, and equal to an earlier size unless `equals` is -1.
struct Size {
  explicit Size(py::handle given) {
    std::tie(first, last, plus, per, equals) =
        given.cast<std::tuple<size_t, size_t, int64_t, int64_t, int64_t>>();
  }
  size_t first, last;
  int64_t plus, per, equals;
};

struct Pattern {
  // False if the call breaks a rule, and so is not valid.
  bool measure(const Words& axes, Words& values, Words& key) const {
    key.push(this);
    for (const size_t axis : fixed_axes) key.push(axes[axis]);
    for (const Size& size : sizes) {
      int64_t value = 1;
      for (size_t axis = size.first; axis < size.last; ++axis) value *= axes[axis];
      if ((value += size.plus) < 0) return false;
      if (size.per != 1) {
        if (value % size.per) return false;
        value /= size.per;
      }
      if (size.equals >= 0 && static_cast<uint64_t>(value) != values[size.equals]) return false;
      values.push(value);
      key.push(__builtin_clzll(2 * static_cast<uint64_t>(value) + 1));
    }
    return true;
  }

  py::object rules;  // None if calls of this form need converting.
  std::vector<Size> sizes;
  std::vector<size_t> fixed_axes;
  std::vector<py::object> kept;
};

// How to make one value. The kinds are numbered as in Python.
struct Step {
  enum Kind { kConstant, kArgument, kSize, kCall };

  explicit Step(py::handle given)
      : kind(static_cast<Kind>(given.attr("kind").cast<int>())), value(given.attr("value")) {
    if (kind == kArgument || kind == kSize) place = value.cast<size_t>();
    for (const py::handle input : given.attr("inputs")) inputs.emplace_back(input);
    if (inputs.size() > kMostArguments) throw py::value_error("a step has too many inputs");
  }

  // A new reference, or null with an error set.
  PyObject* run(const CallForm& call, const Words& sizes, PyObject* out = nullptr) const {
    PyObject *operands[kMostArguments + 1], *made[kMostArguments], *result = nullptr;
    size_t count = 0, made_count = 0;
    for (const Step& input : inputs) {
      PyObject* operand = input.kind == kArgument ? call.values[input.place] : input.value.ptr();
      if (input.kind >= kSize) {
        operand =
            input.kind == kSize ? PyLong_FromLongLong(sizes[input.place]) : input.run(call, sizes);
        if (!operand) break;
        made[made_count++] = operand;
      }
      operands[count++] = operand;
    }
    if (count == inputs.size()) {
      operands[count] = out;
      PyObject* names = out ? call.reader.out_names.ptr() : nullptr;
      result =
          into_python([&] { return PyObject_Vectorcall(value.ptr(), operands, count, names); });
    }
    while (made_count > 0) Py_DECREF(made[--made_count]);
    return result;
  }

  Kind kind;
  py::object value;
  size_t place = 0;
  std::vector<Step> inputs;
};

// Calls to make in turn, the last of which is the kernel's. There are none for the long path.
using Action = std::vector<Step>;

class Guard {
 public:
  Guard(py::handle own, py::handle types) : reader_(own, types) {}

  // A new reference to the result or to NotImplemented, or null with an error set.
  PyObject* run(PyObject* args, PyObject* kwargs, PyObject* out) const {
    CallForm call(reader_);
    Words sizes, key;
    const Pattern* pattern = call.read(args, kwargs, out) ? patterns_.find(call.key) : nullptr;
    const Action* action =
        pattern && pattern->measure(call.axes, sizes, key) ? actions_.find(key) : nullptr;
    if (!action || action->empty()) Py_RETURN_NOTIMPLEMENTED;
    py::object written;
    if (out != Py_None) {
      // Autograd must hear that a tensor changes, and the caller may keep its array.
      written = py::reinterpret_steal<py::object>(into_python([&] {
        return reader_.is_tensor(out) ? PyObject_CallOneArg(reader_.for_writing.ptr(), out)
                                      : Py_NewRef(out);
      }));
      if (!written) return nullptr;
    }
    py::object result;
    for (const Step& step : *action) {
      PyObject* own_out = &step == &action->back() ? written.ptr() : nullptr;
      result = py::reinterpret_steal<py::object>(step.run(call, sizes, own_out));
      if (result) continue;
      if (!PyErr_ExceptionMatches(reader_.invalid_input.ptr())) return nullptr;
      PyErr_Clear();  // The long path words the error.
      Py_RETURN_NOTIMPLEMENTED;
    }
    return (written ? written : result).release().ptr();
  }

  bool is_new(const py::tuple& args, const py::dict& kwargs, py::handle out) const {
    CallForm call(reader_);
    return call.read(args.ptr(), kwargs.ptr(), out.ptr()) && !is_known(call);
  }

  void learn(const py::tuple& args, const py::dict& kwargs, py::handle out,
             const py::function& write_recipe) {
    std::vector<py::object> kept;
    CallForm call(reader_, &kept);
    if (!call.read(args.ptr(), kwargs.ptr(), out.ptr()) || is_known(call)) return;
    py::list given;
    for (size_t at = 0; at < call.count; ++at)
      given.append(py::make_tuple(py::handle(call.values[at]), call.first_axis[at]));
    const py::tuple recipe = write_recipe(given, call.axes.size());
    const py::object rules = recipe[0];
    const Pattern* pattern = patterns_.find(call.key);
    if (!pattern) pattern = patterns_.add(call.key, pattern_of(rules, std::move(kept)));
    Words sizes, key;
    if (pattern->measure(call.axes, sizes, key)) {
      Action action;
      // Steps refer to sizes by number, so they need the very rules that they were written with.
      if (rules.equal(pattern->rules)) {
        for (const py::handle step : recipe[1]) action.emplace_back(step);
      }
      actions_.add(key, std::move(action));
    }
  }

 private:
  static Pattern pattern_of(const py::object& rules, std::vector<py::object> kept) {
    // A refusal keeps nothing alive. If an address is then used again, a call is only slower.
    if (rules.is_none()) return {rules, {}, {}, {}};
    Pattern pattern{
        rules, {}, rules.attr("fixed_axes").cast<std::vector<size_t>>(), std::move(kept)};
    for (const py::handle size : rules.attr("sizes")) pattern.sizes.emplace_back(size);
    return pattern;
  }

  bool is_known(const CallForm& call) const {
    const Pattern* pattern = patterns_.find(call.key);
    Words sizes, key;
    return pattern && (!pattern->measure(call.axes, sizes, key) || actions_.find(key));
  }

  Reader reader_;
  Index<Pattern> patterns_;
  Index<Action> actions_;
};

Guard& guard_in(PyObject* capsule) {
  return *static_cast<Guard*>(PyCapsule_GetPointer(capsule, nullptr));
}

// A plain vectorcall function: pybind11's own argument handling would double a small call's time.
PyObject* run_guard(PyObject* capsule, PyObject* const* args, Py_ssize_t count) {
  if (count != 3 || !PyTuple_Check(args[0]) || !PyDict_Check(args[1]))
    return PyErr_Format(PyExc_TypeError, "a guard takes (args, kwargs, out)");
  try {
    return guard_in(capsule).run(args[0], args[1], args[2]);
  } catch (py::error_already_set& error) {
    error.restore();
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_TypeError, "the guard cannot read an argument: %s", error.what());
  }
}

PyMethodDef definition = {"guard",
                          reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run_guard)),
                          METH_FASTCALL, nullptr};

}  // namespace

py::tuple make_guard(py::handle own, py::handle types) {
  const py::capsule owner(new Guard(own, types),
                          [](void* owned) { delete static_cast<Guard*>(owned); });
  const auto run = py::reinterpret_steal<py::object>(PyCFunction_New(&definition, owner.ptr()));
  if (!run) throw py::error_already_set();
  const py::cpp_function is_new([owner](py::tuple args, py::dict kwargs, py::handle out) {
    return guard_in(owner.ptr()).is_new(args, kwargs, out);
  });
  const py::cpp_function learn(
      [owner](py::tuple args, py::dict kwargs, py::handle out, py::function write_recipe) {
        guard_in(owner.ptr()).learn(args, kwargs, out, write_recipe);
      });
  return py::make_tuple(run, is_new, learn);
}

}  // namespace dispatch::guard
