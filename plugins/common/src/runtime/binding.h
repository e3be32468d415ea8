// What an op's binding sees of Python. It leaves out pybind11, which is slow to compile.
#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/basics.h"

struct _object;
struct _ts;

namespace dispatch {

// Thrown on a bad value inside an array. The core then finds it and words the error.
struct InvalidInput {};

// Guards memory against operands that the core should never send. Raises TypeError.
[[noreturn]] void reject(const char* expectation);
DISPATCH_INLINE void require(bool holds, const char* expectation) {
  if (unlikely(!holds)) reject(expectation);
}

// A view of a NumPy array, valid for the length of the call.
struct Array {
  _object* dtype;
  uint8_t* data;
  int ndim;
  const std::intptr_t* shape;
  const std::intptr_t* strides;
  int64_t itemsize;
  char kind;
  bool contiguous;

  int64_t size() const {
    int64_t count = 1;
    for (int axis = 0; axis < ndim; ++axis) count *= shape[axis];
    return count;
  }
  bool has_direct_rows() const {
    return ndim == 2 && (strides[1] == itemsize || shape[1] < 2 || shape[0] == 0);
  }
};

// A borrowed Python object.
class Value {
 public:
  explicit Value(_object* object) : object_(object) {}

  bool is_none() const;
  bool is_array() const;
  int64_t integer() const;
  double real() const;
  std::string text() const;
  std::string bytes() const;
  Array array() const;
  Integers integers() const;
  // A contiguous float32 array of at least `count` elements, perhaps unaligned. Null for None.
  const void* floats(int64_t count) const;
  // Of a function without arguments. What it raises is thrown.
  void call() const;
  // Of a tuple.
  int64_t length() const;
  Value operator[](int64_t position) const;
  // Of a dict.
  Value at(const char* key) const;
  // An attribute that the object itself keeps alive. `name` comes from `intern`.
  Value member(_object* name) const;
  // Call it at namespace scope. Without a GIL, a thread that waits for a local static while
  // another interns can block the collector, and with it that other thread.
  static _object* intern(const char* name);

 private:
  _object* object_;
};

// An entry of `dispatch.plugin.ROW_FORMATS`, which keeps it alive.
Value row_format(const std::string& dtype, const std::string& layout);

// NumPy's type numbers.
enum class Dtype { kInt8 = 1, kUint8 = 2, kInt32 = 5, kInt64 = 7, kFloat32 = 11, kFloat64 = 12 };

// An operand's name in its op's spec, as the first eight letters, which compare in one instruction.
constexpr uint64_t operand_key(std::string_view name) {
  uint64_t key = 0;
#pragma GCC unroll 8
  for (size_t at = 0; at < 8; ++at) key = key << 8 | (at < name.size() ? uint8_t(name[at]) : 0);
  return key;
}

// Finds an operand by its name. The name's hash is a constant, so that takes about one load.
class OperandNames {
 public:
  void add(std::string_view name);
  int count() const { return count_; }

  // Past any operand, if there is no such name.
  DISPATCH_INLINE int position(const char* name) const {
    const uint64_t key = operand_key(name);
    for (size_t slot = first_slot(key); keys_[slot]; slot = (slot + 1) % kSlots) {
      if (keys_[slot] == key) return positions_[slot];
    }
    return kSlots;
  }

 private:
  static constexpr size_t kSlots = 64;
  static constexpr size_t first_slot(uint64_t key) { return key * 0x9E3779B97F4A7C15 >> 58; }

  uint64_t keys_[kSlots] = {};
  uint8_t positions_[kSlots] = {};
  int count_ = 0;
};

// One call: its operands, and the results that it makes. Several are returned as a tuple, and
// none as None.
class Call {
 public:
  Call(const OperandNames& names, _object* const* operands, int64_t count, _object* out)
      : names_(names), operands_(operands), count_(count), out_(out) {}
  Call(const Call&) = delete;
  ~Call();

  DISPATCH_INLINE Value operator[](const char* name) const {
    const int at = names_.position(name);
    require(at < count_, name);
    return Value(operands_[at]);
  }

  // A new array, or the caller's `out`, which is contiguous or is a matrix with contiguous rows.
  Array result(Dtype dtype, std::initializer_list<std::intptr_t> shape) {
    return result(dtype, shape.begin(), static_cast<int>(shape.size()));
  }
  Array result(Dtype dtype, const std::intptr_t* shape, int ndim);
  // The same, in the dtype of another array.
  Array result_like(const Array& model, const std::intptr_t* shape, int ndim);
  void none_result();

  template <class T>
  Output<T> matrix_result(Dtype dtype, int64_t rows, int64_t columns) {
    const Array array = result(dtype, {rows, columns});
    return {reinterpret_cast<T*>(array.data), array.strides[0] / int64_t{sizeof(T)}};
  }

  _object* release_results();

 private:
  static constexpr int kMaxResults = 4;

  Array add_result(_object* dtype, const std::intptr_t* shape, int ndim);

  const OperandNames& names_;
  _object* const* operands_;
  int64_t count_;
  _object* out_;
  _object* results_[kMaxResults];
  int result_count_ = 0;
};

// A kernel bound to one signature. Several threads may run it at once.
class Runner {
 public:
  virtual ~Runner() = default;
  virtual void run(Call& call) const = 0;

  OperandNames operand_names;
};

// `settings` is a dict of the signature's facts and sizes, the configuration and "threads".
using RunnerFactory = std::unique_ptr<Runner> (*)(Value settings);
bool register_runner(const char* name, RunnerFactory factory);

// Makes `_dispatch_kernels.bind(name, operands, settings)` build an OpRunner. Use it to initialise
// a constant.
template <class OpRunner>
bool register_runner(const char* name) {
  return register_runner(name, [](Value settings) -> std::unique_ptr<Runner> {
    return std::make_unique<OpRunner>(settings);
  });
}

// Releases the GIL for its lifetime, if asked to.
class WithoutGil {
 public:
  explicit WithoutGil(bool release) : state_(release ? save() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    if (state_) restore(state_);
  }

 private:
  static _ts* save();
  static void restore(_ts* state);

  _ts* state_;
};

}  // namespace dispatch
