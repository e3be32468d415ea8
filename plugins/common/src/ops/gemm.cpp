#include <algorithm>
#include <vector>

#include "gemm/driver.h"
#include "gemm/packing.h"

namespace dispatch::gemm {
namespace {

// Whatever the strategy, a block is copied if the microkernels cannot read it where it lies.
class FloatArithmetic final : public Arithmetic {
 public:
  FloatArithmetic(const Product& product, const Blocking& blocking, bool packed, const void* bias,
                  bool has_relu)
      : k_(product.k), packed_(packed), bias_(static_cast<const uint8_t*>(bias)) {
    const Matrices first = product.matrices(0);
    copies_left = blocking.packs_left || first.a.itemsize != 4 || first.a.column_stride != 4;
    copies_right = !packed && (blocking.packs_right || first.b.column_stride != first.b.itemsize);
    tiles = first.b.itemsize == 2 && !copies_right ? &float16_tiles() : &float32_tiles();
    group = 1;
    relu = has_relu;
  }

  Left left(const Matrix& a, Span rows, Span depth, Scratch& scratch) const override {
    const Matrix block = a.from(rows.first, depth.first);
    if (!copies_left) return {block.data, block.row_stride, nullptr};
    const int64_t stride = padded_row(depth.count * 4);
    uint8_t* target = scratch.take(rows.count * stride);
    pack_float_rows(block, rows.count, depth.count, target, stride);
    return {target, stride, nullptr};
  }

  RightBlock right(const Matrix& b, Span depth, Span columns, Scratch& scratch) const override {
    const uint8_t* bias = bias_ && depth.end() == k_ ? bias_ + columns.first * 4 : nullptr;
    if (packed_) return {packed_block(b, depth, columns), columns.count, bias};
    const Matrix block = b.from(depth.first, columns.first);
    if (copies_right) {
      uint8_t* target = scratch.take(panel_bytes(depth.count, columns.count));
      return {pack_float_panels(block, depth.count, columns.count, target), columns.count, bias};
    }
    const int64_t step = kPanelColumns * b.itemsize;
    // A whole vector at the end of a row would read past the matrix.
    const int64_t whole = columns.count / kVectorColumns * kVectorColumns;
    if (whole > 0) return {{block.data, block.row_stride, step}, whole, bias};
    uint8_t* target = scratch.take(panel_bytes(depth.count, columns.count));
    return {copy_last_columns(block, depth.count, columns.count, target), columns.count, bias};
  }

 private:
  int64_t k_;
  bool packed_;
  const uint8_t* bias_;
};

class Gemm : public Runner {
 public:
  explicit Gemm(Value settings)
      : layout_(settings), blocking_(settings), relu_(!settings.at("activation").is_none()) {}

  void run(Call& call) const override {
    const Product product(call, layout_, Dtype::kFloat32);
    compute(product, call[2].floats(product.n));
  }

 protected:
  void compute(const Product& product, const void* bias) const {
    multiply(product, blocking_, FloatArithmetic(product, blocking_, layout_.packed, bias, relu_));
  }

  Layout layout_;
  Blocking blocking_;
  bool relu_;
};

// What is remembered of an array: (type, dtype, shape + strides).
class Likeness {
 public:
  explicit Likeness(Value sample) : type_(sample[0]), dtype_(sample[1]) {
    for (int64_t at = 0; at < sample[2].length(); ++at) layout_.push_back(sample[2][at].integer());
  }

  // The first `free_axes` lengths may differ.
  bool matches(Value value, int free_axes) const {
    static _object* const kDtype = Value::intern("dtype");
    if (!has_type(value, type_) || !value.has_member(kDtype, dtype_.value())) return false;
    const Array array = value.array();
    return 2 * static_cast<size_t>(array.ndim) == layout_.size() &&
           std::equal(array.shape + free_axes, array.shape + array.ndim,
                      layout_.begin() + free_axes) &&
           std::equal(array.strides, array.strides + array.ndim, layout_.begin() + array.ndim);
  }

  static bool has_type(Value value, const Kept& type) {
    static _object* const kClass = Value::intern("__class__");
    return value.has_member(kClass, type.value());
  }

 private:
  Kept type_, dtype_;
  std::vector<std::intptr_t> layout_;
};

// The shortcut. It takes (a, b) as the user gave them, and returns None unless they are like those
// of the call that it was made from.
class GemmShortcut : public Gemm {
 public:
  explicit GemmShortcut(Value settings)
      : Gemm(settings),
        a_(settings.at("a_sample")),
        b_(settings.at("b_sample")),
        b_type_(settings.at("b_type")),
        m_(settings.at("m").integer()),
        rows_vary_(m_ > 0 && settings.at("a_sample")[2].length() == 4) {}

  void run(Call& call) const override {
    static _object* const kData = Value::intern("data");
    if (call.size() != 2 || !a_.matches(call[0], rows_vary_)) return;
    if (rows_vary_ && call[0].array().shape[0] / m_ != 1) return;
    if (!Likeness::has_type(call[1], b_type_)) return;
    if (!b_.matches(layout_.packed ? call[1].member(kData) : call[1], 0)) return;
    compute(Product(call, layout_, Dtype::kFloat32), nullptr);
  }

 private:
  Likeness a_, b_;
  Kept b_type_;
  int64_t m_;
  bool rows_vary_;  // A 2-D `a` may have any count of rows in the size class.
};

[[maybe_unused]] const bool registered =
    register_runner<Gemm>("gemm") && register_runner<GemmShortcut>("gemm_shortcut");

}  // namespace
}  // namespace dispatch::gemm
