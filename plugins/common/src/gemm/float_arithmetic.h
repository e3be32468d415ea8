// Products that are summed in float32.
#pragma once

#include "gemm/driver.h"

namespace dispatch::gemm {

// Whatever the strategy, a block is copied if the microkernels cannot read it where it lies.
class FloatArithmetic : public Arithmetic {
 public:
  FloatArithmetic(const Product& product, const Blocking& blocking, bool packed, const void* bias,
                  Activation finish);

  Left left(const Matrices& of, Span rows, Span depth, Scratch& scratch) const override;
  RightBlock right(const Matrices& of, Span depth, Span columns, Scratch& scratch) const override;

 protected:
  // It joins the last part of K.
  const uint8_t* bias_for(Span depth, Span columns) const {
    return bias_ && depth.end() == k_ ? bias_ + columns.first * kSumBytes : nullptr;
  }

 private:
  int64_t k_;
  bool packed_;
  const uint8_t* bias_;
};

}  // namespace dispatch::gemm
