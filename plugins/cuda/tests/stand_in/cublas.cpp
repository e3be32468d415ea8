// cuBLAS's one product that the plugin calls, by NVIDIA's documented rules for types, transposes,
// leading dimensions and alignment. The module carries cuBLAS's name, so the plugin finds this.
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>

#include "machine.h"

using namespace stand_in;

namespace {

enum Status { kSuccess = 0, kNotInitialized = 1, kInvalidValue = 7, kNotSupported = 15 };
enum DataType { kReal32F = 0, kReal16F = 2, kReal8I = 3, kReal32I = 10 };
enum Compute { k32F = 68, k32FPedantic = 69, k32I = 72, k32IPedantic = 73 };

struct Handle {
  cudaStream_t stream = nullptr;
};

long products = 0;

struct Operand {
  const void* data;
  int type, op, leading;
  long long stride;

  int itemsize() const { return type == kReal8I ? 1 : type == kReal16F ? 2 : 4; }

  // As a matrix of this shape once `op` has been applied.
  bool is_valid(int rows, int columns) const {
    return 0 <= op && op <= 2 && leading >= std::max(1, op ? columns : rows);
  }

  const char* at(long long batch, long long row, long long column) const {
    const long long place = op ? row * leading + column : column * leading + row;
    return static_cast<const char*>(data) + (batch * stride + place) * itemsize();
  }

  double read(int batch, int row, int column, bool is_tf32) const {
    const char* address = at(batch, row, column);
    if (type == kReal8I) return __ldg(reinterpret_cast<const int8_t*>(address));
    if (type == kReal16F) return __half2float(__ldg(reinterpret_cast<const __half*>(address)));
    const uint32_t bits = __ldg(reinterpret_cast<const uint32_t*>(address));
    return __uint_as_float(is_tf32 ? bits & 0xffffe000u : bits);
  }

  bool suits_int8() const { return reinterpret_cast<uintptr_t>(data) % 4 == 0 && leading % 4 == 0; }
};

// In float32 and from the far end, since no order is promised. Tensor cores, which take float16,
// cut each sum off where others round it.
template <class Term>
float float_sum(int depth, bool truncates, Term term) {
  float sum = 0;
  while (depth--) {
    const double exact = sum + term(depth);
    sum = static_cast<float>(exact);
    if (truncates && std::isfinite(sum) && std::abs(sum) > std::abs(exact))
      sum = std::nextafter(sum, 0.0f);
  }
  return sum;
}

bool is_supported(const Operand& a, const Operand& b, const Operand& c, int m, int k, int compute) {
  if (a.type != b.type) return false;
  if (compute == k32I || compute == k32IPedantic) {
    // Only these transposes and sizes are documented for the int8 tensor cores.
    return a.type == kReal8I && c.type == kReal32I && a.suits_int8() && b.suits_int8() &&
           c.suits_int8() && a.op && !b.op && m % 4 == 0 && k % 4 == 0;
  }
  return (compute == k32F || compute == k32FPedantic) && c.type == kReal32F &&
         (a.type == kReal32F || a.type == kReal16F);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

long cublas_products() { return products; }

const char* cublasGetStatusName(int status) {
  return status == kNotSupported   ? "CUBLAS_STATUS_NOT_SUPPORTED"
         : status == kInvalidValue ? "CUBLAS_STATUS_INVALID_VALUE"
                                   : "CUBLAS_STATUS_NOT_INITIALIZED";
}

int cublasCreate_v2(void** handle) {
  if (usable()) return kNotInitialized;
  *handle = new Handle;
  return kSuccess;
}

int cublasSetStream_v2(void* handle, cudaStream_t stream) {
  static_cast<Handle*>(handle)->stream = stream;
  return kSuccess;
}

int cublasGemmStridedBatchedEx(void* handle, int a_op, int b_op, int m, int n, int k,
                               const void* alpha, const void* a_data, int a_type, int lda,
                               long long a_stride, const void* b_data, int b_type, int ldb,
                               long long b_stride, const void* beta, void* c_data, int c_type,
                               int ldc, long long c_stride, int batches, int compute,
                               int algorithm) {
  const Operand a{a_data, a_type, a_op, lda, a_stride}, b{b_data, b_type, b_op, ldb, b_stride};
  const Operand c{c_data, c_type, 0, ldc, c_stride};
  if (std::min({m, n, k, batches}) < 0 || !a.is_valid(m, k) || !b.is_valid(k, n) ||
      !c.is_valid(m, n)) {
    return kInvalidValue;
  }
  if (!is_supported(a, b, c, m, k, compute) || algorithm != -1) return kNotSupported;
  if (is_planted("no float16") && a_type == kReal16F) return kNotSupported;
  if (is_planted("refuses odd rows") && n % 2) return kNotSupported;
  if (batches > 1 && c_stride < int64_t{ldc} * n) stop("cuBLAS's results overlap");
  const auto scalar = [&](const void* value) -> double {
    if (c_type == kReal32I) return *static_cast<const int32_t*>(value);
    return *static_cast<const float*>(value);
  };
  if (scalar(beta) != 0) stop("cuBLAS would read a result that nothing has written");
  // The environment may ask for TF32, unless the call is pedantic.
  const bool is_tf32 =
      is_planted("tf32") || (compute == k32F && setting("NVIDIA_TF32_OVERRIDE", 0));
  const int depth = k - (is_planted("short int8 sums") && a_type == kReal8I ? 16 : 0);
  const auto work = [=, factor = scalar(alpha)] {
    ++products;
    for (int64_t item = 0; item < int64_t{batches} * n * m; ++item) {
      const int batch = item / m / n, column = item / m % n, row = item % m;
      const auto term = [&](int i) {
        return a.read(batch, row, i, is_tf32) * b.read(batch, i, column, is_tf32);
      };
      void* place = const_cast<char*>(c.at(batch, row, column));
      if (c_type == kReal32F) {
        *static_cast<float*>(place) = factor * float_sum(depth, a_type == kReal16F, term);
      } else {
        uint32_t sum = 0;
        for (int i = 0; i < depth; ++i) sum += static_cast<int32_t>(factor * term(i));
        *static_cast<uint32_t*>(place) = sum;
      }
    }
  };
  return enqueue(static_cast<Handle*>(handle)->stream, work) ? kNotInitialized : kSuccess;
}
}
#pragma GCC visibility pop
