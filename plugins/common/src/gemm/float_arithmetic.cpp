#include "gemm/float_arithmetic.h"

#include "gemm/packing.h"

namespace dispatch::gemm {

FloatArithmetic::FloatArithmetic(const Product& product, const Blocking& blocking, bool packed,
                                 const void* bias, Activation finish)
    : k_(product.k), packed_(packed), bias_(static_cast<const uint8_t*>(bias)) {
  const Matrices first = product.matrices(0);
  copies_left = blocking.packs_left || first.a.itemsize != 4 || first.a.column_stride != 4;
  copies_right = !packed && (blocking.packs_right || first.b.column_stride != first.b.itemsize);
  tiles = first.b.itemsize == 2 && !copies_right ? &float16_tiles() : &float32_tiles();
  group = 1;
  activation = finish;
}

Left FloatArithmetic::left(const Matrices& of, Span rows, Span depth, Scratch& scratch) const {
  const Matrix block = of.a.from(rows.first, depth.first);
  if (!copies_left) return {block.data, block.row_stride, nullptr};
  const int64_t stride = padded_row(depth.count * 4);
  uint8_t* target = scratch.take(rows.count * stride);
  pack_float_rows(block, rows.count, depth.count, target, stride);
  return {target, stride, nullptr};
}

RightBlock FloatArithmetic::right(const Matrices& of, Span depth, Span columns,
                                  Scratch& scratch) const {
  const Matrix& b = of.b;
  const uint8_t* bias = bias_for(depth, columns);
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

}  // namespace dispatch::gemm
