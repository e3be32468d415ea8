#include "gemm/product.h"

#include <algorithm>

namespace dispatch::gemm {
namespace {

_object* const kData = Value::intern("data");
_object* const kShape = Value::intern("shape");

struct Shaped {
  Matrix matrix;
  int64_t rows, columns;
};

// The last two axes. A vector is one row, or one column if `transposed`.
Shaped last_axes(const Array& array, bool transposed) {
  require(array.ndim > 0, "a matrix or a vector");
  const int last = array.ndim - 1;
  Shaped view{{array.data, 0, array.strides[last], array.itemsize}, 1, array.shape[last]};
  if (last > 0) {
    view.rows = array.shape[last - 1];
    view.matrix.row_stride = array.strides[last - 1];
  }
  if (transposed) {
    std::swap(view.rows, view.columns);
    std::swap(view.matrix.row_stride, view.matrix.column_stride);
  }
  // NumPy leaves the stride of an axis of one arbitrary.
  if (view.columns == 1) view.matrix.column_stride = array.itemsize;
  return view;
}

// Zero points that broadcast to [rows, columns]. A vector is a column if `is_column`.
Matrix broadcast_zeros(const Array& array, bool is_column, int64_t rows, int64_t columns) {
  Shaped view = last_axes(array, is_column && array.ndim == 1);
  require(array.itemsize == 1 && (view.rows == rows || view.rows == 1) &&
              (view.columns == columns || view.columns == 1),
          "a zero point for each row of a or column of b");
  if (view.rows == 1) view.matrix.row_stride = 0;
  if (view.columns == 1) view.matrix.column_stride = 0;
  return view.matrix;
}

}  // namespace

Layout::Layout(Value settings)
    : a_transposed(settings.at("a_transposed").integer()),
      b_transposed(settings.at("b_transposed").integer()),
      packed(settings.at("packed").integer()) {}

Product::Product(Call& call, const Layout& layout, Dtype result, const Array* a_zeros,
                 const Array* b_zeros) {
  const Array a = call["a"].array();
  const Shaped left = last_axes(a, layout.a_transposed);
  first_.a = left.matrix;
  m = left.rows;
  k = left.columns;
  Array b{};
  if (layout.packed) {
    n = call["b"].member(kShape)[1].integer();
    first_.b = packed_panels(call["b"].member(kData).array(), n, k,
                             result == Dtype::kInt32 ? kInt8Group : 1);
    b.ndim = 2;
  } else {
    b = call["b"].array();
    const Shaped right = last_axes(b, layout.b_transposed || b.ndim == 1);
    require(right.rows == k, "the same K in both matrices");
    first_.b = right.matrix;
    n = right.columns;
  }
  for (const int64_t size : {first_.a.itemsize, first_.b.itemsize}) {
    require(result == Dtype::kInt32 ? size == 1 : size == 2 || size == 4, "the op's types");
  }
  if (a_zeros) first_.a_zeros = broadcast_zeros(*a_zeros, true, m, 1);
  if (b_zeros) first_.b_zeros = broadcast_zeros(*b_zeros, false, 1, n);

  axis_count_ = std::max({a.ndim, b.ndim, 2}) - 2;
  require(axis_count_ + 2 <= kMaxAxes, "fewer axes");
  std::intptr_t shape[kMaxAxes];
  for (int axis = 0; axis < axis_count_; ++axis) {
    int64_t length = 1;
    const auto stride_of = [&](const Array& array) -> int64_t {
      const int own = axis - (axis_count_ + 2 - array.ndim);
      if (own < 0 || array.shape[own] == 1) return 0;
      require(length == 1 || length == array.shape[own], "batches that broadcast");
      length = array.shape[own];
      return array.strides[own];
    };
    const int64_t a_stride = stride_of(a), b_stride = stride_of(b);
    const int64_t a_zeros_stride = a_zeros ? stride_of(*a_zeros) : 0;
    const int64_t b_zeros_stride = b_zeros ? stride_of(*b_zeros) : 0;
    axes_[axis] = {length, a_stride, b_stride, 0, a_zeros_stride, b_zeros_stride};
    shape[axis] = length;
  }
  int ndim = axis_count_;
  if (a.ndim > 1) shape[ndim++] = m;
  if (b.ndim > 1) shape[ndim++] = n;

  const Array c = call.result(result, shape, ndim);
  first_.c = c.data;
  first_.c_stride = a.ndim > 1 ? c.strides[axis_count_] : 0;
  for (int axis = 0; axis < axis_count_; ++axis) axes_[axis].c_stride = c.strides[axis];
  fold_batch_into_rows();
  for (int axis = 0; axis < axis_count_; ++axis) batches *= axes_[axis].length;
}

Matrices Product::matrices(int64_t position) const {
  Matrices found = first_;
  for (int axis = axis_count_ - 1; axis >= 0 && position > 0; --axis) {
    const Axis& along = axes_[axis];
    const int64_t index = position % along.length;
    position /= along.length;
    found.a.data += index * along.a_stride;
    found.b.data += index * along.b_stride;
    found.c += index * along.c_stride;
    found.a_zeros.data += index * along.a_zeros_stride;
    found.b_zeros.data += index * along.b_zeros_stride;
  }
  return found;
}

Matrix packed_panels(const Array& data, int64_t n, int64_t k, int64_t group) {
  require(data.itemsize * group == 4 || (group == 1 && data.itemsize == 2), "the panels' type");
  const int64_t steps = ceil_div(k, group), step = kPanelColumns * group;
  require(n >= 0 && data.contiguous && data.size() == ceil_div(n, kPanelColumns) * steps * step,
          "panels that match the matrix's shape");
  return {data.data, step * data.itemsize, steps * step * data.itemsize, data.itemsize};
}

// Products that share `b`, and whose rows are evenly spaced, are one taller product.
void Product::fold_batch_into_rows() {
  for (; axis_count_ > 0; --axis_count_) {
    const Axis& last = axes_[axis_count_ - 1];
    if (last.length == 1) continue;
    if (last.b_stride != 0 || last.b_zeros_stride != 0) return;
    if (m == 1) {
      first_.a.row_stride = last.a_stride;
      first_.c_stride = last.c_stride;
      first_.a_zeros.row_stride = last.a_zeros_stride;
    } else if (last.a_stride != m * first_.a.row_stride || last.c_stride != m * first_.c_stride ||
               last.a_zeros_stride != m * first_.a_zeros.row_stride) {
      return;
    }
    m *= last.length;
  }
}

}  // namespace dispatch::gemm
