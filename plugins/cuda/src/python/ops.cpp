// The ops. The Python package has checked shapes and types, and allocates the results.
#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "ops/affine.h"
#include "ops/gemm.h"
#include "ops/layout.h"
#include "ops/rowwise.h"
#include "ops/scan.h"
#include "ops/sparse_features.h"
#include "ops/training.h"
#include "python/binding.h"
#include "runtime/cublas.h"

namespace dispatch {
namespace {

Rows rows_of(uintptr_t values, uintptr_t params, int64_t count, int64_t dim, int64_t stride,
             int64_t param_stride, Storage storage, bool has_half_params) {
  return {reinterpret_cast<uint8_t*>(values),
          reinterpret_cast<uint8_t*>(params),
          count,
          dim,
          stride,
          param_stride,
          storage,
          has_half_params};
}

Gradient gradient_of(uintptr_t address, int64_t rows, int64_t columns, int64_t stride) {
  return {reinterpret_cast<const float*>(address), stride,
          rows ? (rows - 1) * stride + columns : 0};
}

Product product_of(Array a, Array b, int a_order, int b_order, int64_t m, int64_t n, int64_t k,
                   int64_t batches, Array out) {
  return {a, b, static_cast<Order>(a_order), static_cast<Order>(b_order), m, n, k, batches, out};
}

}  // namespace

void define_ops(py::module_& module) {
  py::enum_<Storage>(module, "Storage", py::module_local())
      .value("float32", Storage::kFloat32)
      .value("float16", Storage::kFloat16)
      .value("bfloat16", Storage::kBfloat16)
      .value("uint8", Storage::kUint8)
      .value("uint4", Storage::kUint4)
      .value("uint2", Storage::kUint2)
      .value("int8", Storage::kInt8);
  py::enum_<Mode>(module, "Mode", py::module_local())
      .value("sum", Mode::kSum)
      .value("mean", Mode::kMean)
      .value("max", Mode::kMax)
      .value("none", Mode::kNone);
  py::register_local_exception<CublasRefusal>(module, "CublasRefusal");
  py::class_<Pooling>(module, "Pooling", py::module_local())
      .def(py::init<std::vector<Mode>, bool, bool>());
  py::class_<Gradient>(module, "Gradient", py::module_local()).def(py::init(&gradient_of));
  py::class_<Runs>(module, "Runs", py::module_local())
      .def(py::init<decltype(Runs::starts), int64_t, int64_t, int64_t>());
  py::class_<Rows>(module, "Rows", py::module_local()).def(py::init(&rows_of));
  py::class_<Features>(module, "Features", py::module_local())
      .def(py::init<std::vector<std::tuple<Rows, Array, int>>>());
  py::class_<Product>(module, "Product", py::module_local()).def(py::init(&product_of));
  py::class_<Step>(module, "Step", py::module_local()).def(py::init(&step_of));
  py::class_<Affine>(module, "Affine", py::module_local())
      .def_static("per_tensor", &per_tensor)
      .def_static("per_channel", &per_channel);
#define DEFINE(name) module.def(#name, &name, OnGpuWithoutGil())
  DEFINE(block_bucketize);
  DEFINE(choose_qparams);
  DEFINE(convert_floats);
  DEFINE(copy_rows);
  DEFINE(cublas_gemm);
  DEFINE(cublas_gemm_int8);
  DEFINE(dense_to_jagged);
  DEFINE(dequantize_affine);
  DEFINE(dequantize_rowwise);
  DEFINE(embedding_bag);
  DEFINE(embedding_bag_backward);
  DEFINE(gemm);
  DEFINE(gemm_int8);
  DEFINE(jagged_to_padded_dense);
  DEFINE(lengths_to_offsets);
  DEFINE(load_cublas);
  DEFINE(per_sample_weights_backward);
  DEFINE(permute_pooled_embeddings);
  DEFINE(permute_sparse_features);
  DEFINE(put_rows);
  DEFINE(quantize_affine);
  DEFINE(quantize_rowwise);
  DEFINE(require_closed_offsets);
  DEFINE(table_batched_embedding_bag);
  DEFINE(table_batched_update);
  DEFINE(unchecked_offsets);
#undef DEFINE
}

}  // namespace dispatch
