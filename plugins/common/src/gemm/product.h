// A call's operands as a batch of matrix products.
#pragma once

#include "gemm/tile.h"
#include "runtime/binding.h"

namespace dispatch::gemm {

// Any strides, in bytes.
struct Matrix {
  const uint8_t* data;
  int64_t row_stride;
  int64_t column_stride;
  int64_t itemsize;

  const uint8_t* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix from(int64_t row, int64_t column) const {
    return {at(row, column), row_stride, column_stride, itemsize};
  }
};

// One product of the batch. A packed `b` has strides between its steps and between its panels.
struct Matrices {
  Matrix a;
  Matrix b;
  uint8_t* c;
  int64_t c_stride;
  Matrix a_zeros{}, b_zeros{};  // A column and a row of zero points, where the call has them.
};

// The signature's facts about the operands.
struct Layout {
  explicit Layout(Value settings);

  bool a_transposed;
  bool b_transposed;
  bool packed;
};

// The `data` of a PackedMatrix, with `group` values of K to a step.
Matrix packed_panels(const Array& data, int64_t n, int64_t k, int64_t group);

class Product {
 public:
  Product(const Matrices& only, int64_t m, int64_t n, int64_t k)
      : m(m), n(n), k(k), first_(only), axis_count_(0) {}
  // Reads the first two operands and makes the result.
  Product(Call& call, const Layout& layout, Dtype result, const Array* a_zeros = nullptr,
          const Array* b_zeros = nullptr);

  Matrices matrices(int64_t position) const;

  int64_t m, n, k;
  int64_t batches = 1;

 private:
  struct Axis {
    int64_t length, a_stride, b_stride, c_stride, a_zeros_stride, b_zeros_stride;
  };
  static constexpr int kMaxAxes = 64;

  void fold_batch_into_rows();

  Matrices first_;
  Axis axes_[kMaxAxes];
  int axis_count_;
};

}  // namespace dispatch::gemm
