// How a table's rows are stored.
#pragma once

#include "runtime/basics.h"
#include "storages.h"  // Storage and kStorages, which generate_kernels.py writes.

namespace dispatch {

constexpr int bits_of(Storage storage) { return kStorages[static_cast<int>(storage)].bits; }
constexpr int param_bytes(Storage storage) {
  return kStorages[static_cast<int>(storage)].param_bytes;
}
constexpr bool is_quantized(Storage storage) { return param_bytes(storage) > 0; }
constexpr bool is_float(Storage storage) { return bits_of(storage) > 8; }

constexpr int vector_bytes(Storage storage) { return bits_of(storage) * kLanes / 8; }
constexpr int64_t value_bytes(Storage storage, int64_t dim) {
  return (dim * bits_of(storage) + 7) / 8;
}

// Where a row's last vector lies. In a row that is not a whole number of vectors it overlaps its
// neighbour, so nothing past the row is read.
struct LastVector {
  int64_t offset;  // In bytes.
  int64_t column;
  int lanes;  // How many of its values exist.
  int bytes;  // Fewer than a vector's only if the whole row is that short.

  constexpr LastVector(Storage storage, int64_t dim)
      : LastVector(storage, dim, vector_bytes(storage)) {}

  // The last piece of at most `size` bytes.
  constexpr LastVector(Storage storage, int64_t dim, int size)
      : offset(0), column(0), lanes(0), bytes(0) {
    const int64_t total = value_bytes(storage, dim);
    bytes = static_cast<int>(total < size ? total : size);
    offset = total - bytes;
    column = offset * 8 >> __builtin_ctz(bits_of(storage));
    lanes = static_cast<int>(dim - column);
  }
};

// A table of any layout. Row r has its values at `values + r * stride` and, if it is quantized,
// its scale and then its bias at `params + r * params_stride`.
struct Rows {
  Storage storage;
  Cache cache;  // That its rows are prefetched to.
  int64_t count;
  int64_t dim;
  const uint8_t* values;
  int64_t stride;
  const uint8_t* params;
  int64_t params_stride;
};

// A guess, when `other_bytes` of other tables compete for the cache.
inline bool is_cached(const Rows& rows, int64_t other_bytes = 0) {
  return 1.0 * rows.count * value_bytes(rows.storage, rows.dim) + other_bytes <= 4 << 20;
}

// Calls body(constant) with `storage` as a compile-time constant.
template <class Body>
DISPATCH_INLINE void with_storage(Storage storage, Body&& body) {
  unroll<kStorageCount>([&](auto index) DISPATCH_LAMBDA {
    constexpr auto kCandidate = static_cast<Storage>(decltype(index)::value);
    if (storage == kCandidate) body(std::integral_constant<Storage, kCandidate>{});
  });
}

}  // namespace dispatch
