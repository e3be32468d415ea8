#include <optional>

#include "gemm/float_arithmetic.h"
#include "linear/layer.h"
#include "rows/table_format.h"

namespace dispatch::gemm {
namespace {

_object* const kData = Value::intern("data");
_object* const kShape = Value::intern("shape");
_object* const kScales = Value::intern("scales");
_object* const kSums = Value::intern("sums");

enum class Weight { kTable, kFloats, kBfloat16, kInt8 };

Weight weight_of(Value settings) {
  if (settings.at("layout").text() != "packed") return Weight::kTable;
  const std::string dtype = settings.at("dtype").text();
  return dtype == "int8"       ? Weight::kInt8
         : dtype == "bfloat16" ? Weight::kBfloat16
                               : Weight::kFloats;
}

// Reads `x` and makes the result, each as one matrix.
Product product_of(Call& call, int64_t n, int64_t k, Matrix weight) {
  constexpr int kMaxAxes = 64;
  const Array x = call["x"].array();
  require(x.ndim > 0 && x.ndim <= kMaxAxes && x.shape[x.ndim - 1] == k && x.kind == 'f' &&
              x.itemsize == 4 && (x.contiguous || x.has_direct_rows()),
          "contiguous float32 rows of the weight's width");
  std::intptr_t shape[kMaxAxes];
  int64_t m = 1;
  for (int axis = 0; axis < x.ndim - 1; ++axis) m *= shape[axis] = x.shape[axis];
  shape[x.ndim - 1] = n;
  const Array c = call.result(Dtype::kFloat32, shape, x.ndim);
  const Matrix rows{x.data, x.contiguous ? 4 * k : x.strides[0], 4, 4};
  return Product({rows, weight, c.data, c.contiguous ? 4 * n : c.strides[0]}, m, n, k);
}

const uint8_t* column_values(Value given, int64_t n) {
  const Array array = given.array();
  require(array.contiguous && array.itemsize == 4 && array.size() == round_up(n, kPanelColumns),
          "a scale and a sum for each column of the panels");
  return array.data;
}

class Linear : public Runner {
 public:
  explicit Linear(Value settings)
      : weight_(weight_of(settings)),
        blocking_(settings),
        activation_(activation_of(settings)),
        k_(settings.at("dim").integer()),
        by_dots_(settings.at("by_dots").integer()),
        has_dot_product_(settings.at("dot_product").integer()) {
    if (weight_ == Weight::kTable) format_.emplace(settings);
  }

  void run(Call& call) const override {
    const Value weight = call["weight"];
    if (format_) {
      const Rows table = format_->rows_of_table(weight);
      const Product product = product_of(call, table.count, k_, {});
      return (by_dots_ ? multiply_by_dots : multiply_by_table)(layer_of(call, product), table);
    }
    const int64_t n = weight.member(kShape)[1].integer();
    const Product product = product_of(call, n, k_, panels_of(weight.member(kData).array(), n));
    const Layer layer = layer_of(call, product);
    if (weight_ == Weight::kInt8) {
      const ColumnScales columns{column_values(weight.member(kScales), n),
                                 column_values(weight.member(kSums), n)};
      multiply_by_int8(layer, columns, has_dot_product_);
    } else if (weight_ == Weight::kBfloat16) {
      multiply_by_bfloat16(layer, has_dot_product_);
    } else {
      multiply(product, blocking_,
               FloatArithmetic(product, blocking_, true, layer.bias, activation_));
    }
  }

 private:
  Layer layer_of(Call& call, const Product& product) const {
    const auto* bias = static_cast<const uint8_t*>(call["bias"].floats(product.n));
    return {product, blocking_, bias, activation_};
  }

  Matrix panels_of(const Array& data, int64_t n) const {
    if (weight_ == Weight::kInt8)
      return packed_panels(data, n, round_up(k_, kScaledGroup), kInt8Group);
    return packed_panels(data, n, k_, weight_ == Weight::kBfloat16 ? kBfloat16Group : 1);
  }

  Weight weight_;
  Blocking blocking_;
  Activation activation_;
  int64_t k_;
  bool by_dots_, has_dot_product_;
  std::optional<TableFormat> format_;
};

[[maybe_unused]] const bool registered = register_runner<Linear>("linear");

}  // namespace
}  // namespace dispatch::gemm
