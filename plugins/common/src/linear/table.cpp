#include "gemm/float_arithmetic.h"
#include "gemm/packing.h"
#include "linear/layer.h"
#include "rows/floats.h"

namespace dispatch::gemm {
namespace {

class TableArithmetic final : public FloatArithmetic {
 public:
  TableArithmetic(const Layer& layer, const Rows& table)
      : FloatArithmetic(layer.product, layer.blocking, false, layer.bias, layer.activation),
        table_(table) {
    tiles = &float32_tiles();
    copies_right = true;
  }

  RightBlock right(const Matrices&, Span depth, Span columns, Scratch& scratch) const override {
    const int64_t stride = padded_row(depth.count * 4);
    uint8_t* decoded =
        scratch.take(kPanelColumns * stride + panel_bytes(depth.count, columns.count));
    uint8_t* panels = decoded + kPanelColumns * stride;
    const int64_t panel = panel_bytes(depth.count, 1);
    Rows part = table_;
    part.values += value_bytes(part.storage, depth.first);
    part.dim = depth.count;
    for (int64_t done = 0; done < columns.count && depth.count > 0; done += kPanelColumns) {
      const Span rows{columns.first + done, std::min<int64_t>(kPanelColumns, columns.count - done)};
      decode(part, rows, decoded, stride);
      pack_float_panels({decoded, 4, stride, 4}, depth.count, rows.count,
                        panels + done / kPanelColumns * panel);
    }
    return {{panels, kPanelStep, panel}, columns.count, bias_for(depth, columns)};
  }

 private:
  static void decode(const Rows& table, Span rows, uint8_t* target, int64_t stride) {
    constexpr int kRowsAhead = 4;
    with_storage(table.storage, [&](auto constant) {
      constexpr Storage S = decltype(constant)::value;
      const LastVector last(S, table.dim);
      for (int64_t row = rows.first; row < rows.end(); ++row, target += stride) {
        prefetch_bytes(table.values + std::min(row + kRowsAhead, table.count - 1) * table.stride,
                       value_bytes(S, table.dim));
        decode_row<S>(table, last, row, reinterpret_cast<float*>(target));
      }
    });
  }

  const Rows& table_;
};

}  // namespace

void multiply_by_table(const Layer& layer, const Rows& table) {
  multiply(layer.product, layer.blocking, TableArithmetic(layer, table));
}

}  // namespace dispatch::gemm
