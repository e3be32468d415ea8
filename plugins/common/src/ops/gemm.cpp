#include "gemm/float_arithmetic.h"

namespace dispatch::gemm {
namespace {

class Gemm : public Runner {
 public:
  explicit Gemm(Value settings)
      : layout_(settings), blocking_(settings), activation_(activation_of(settings)) {}

  void run(Call& call) const override {
    const Product product(call, layout_, Dtype::kFloat32);
    const void* bias = call["bias"].floats(product.n);
    multiply(product, blocking_,
             FloatArithmetic(product, blocking_, layout_.packed, bias, activation_));
  }

 private:
  Layout layout_;
  Blocking blocking_;
  Activation activation_;
};

[[maybe_unused]] const bool registered = register_runner<Gemm>("gemm");

}  // namespace
}  // namespace dispatch::gemm
