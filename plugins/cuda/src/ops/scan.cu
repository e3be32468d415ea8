// Running sums, and checking offsets.
#include "device/offsets.cuh"
#include "ops/scan.h"
#include "runtime/memory.h"

namespace dispatch {
namespace {

constexpr int kValuesPerThread = 8;
constexpr int kTile = kBlock * kValuesPerThread;

// Unsigned, so that an overflow wraps and shows as a negative sum.
struct WarpTotals {
  uint64_t of[kBlock / kWarp];
};

// The first pass gives each tile's total. The second, given their running sums, gives the result.
struct ScanJob {
  Array lengths;
  int64_t tiles;
  int64_t* tile_totals;
  const int64_t* tile_starts;
  int64_t* sums;
  Faults faults;
};

DISPATCH_DEVICE uint64_t sum_of_earlier_threads(uint64_t own) {
  WarpTotals& totals = shared<WarpTotals>();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  uint64_t sum = own;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const uint64_t earlier = __shfl_up_sync(kWholeWarp, sum, distance);
    if (lane >= distance) sum += earlier;
  }
  if (lane == kWarp - 1) totals.of[warp] = sum;
  __syncthreads();
  for (int earlier = 0; earlier < warp; ++earlier) sum += totals.of[earlier];
  __syncthreads();
  return sum - own;
}

DISPATCH_KERNEL(kBlock) scan_tiles(const ScanJob job) {
  for (int64_t tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
    const int64_t first = tile * kTile + threadIdx.x * kValuesPerThread;
    int64_t lengths[kValuesPerThread];
    uint64_t own = 0;
#pragma unroll
    for (int i = 0; i < kValuesPerThread; ++i) {
      lengths[i] = first + i < job.lengths.size ? integer_at(job.lengths, first + i) : 0;
      own += lengths[i];
    }
    uint64_t sum = sum_of_earlier_threads(own);
    if (job.tile_totals) {
      if (threadIdx.x == kBlock - 1) job.tile_totals[tile] = static_cast<int64_t>(sum + own);
      continue;
    }
    if (job.tile_starts) sum += load<int64_t>(job.tile_starts, tile);
#pragma unroll
    for (int i = 0; i < kValuesPerThread; ++i) {
      if (first + i > job.lengths.size) continue;
      job.sums[first + i] = static_cast<int64_t>(sum);
      if (lengths[i] < 0 ||
          (static_cast<int64_t>(sum) >= 0 && static_cast<int64_t>(sum + lengths[i]) < 0)) {
        report(job.faults, FaultKind::kLength, first + i, lengths[i]);
      }
      sum += lengths[i];
    }
  }
}

DISPATCH_KERNEL(kBlock) visit_spans(const Offsets offsets) {
  if (!offsets.count) {
    const int64_t only = offsets.starts.size ? integer_at(offsets.starts, 0) : 0;
    if (only || offsets.total) report(offsets.faults, FaultKind::kOffset, 0, only, offsets.total);
  }
  for (int64_t index = grid_thread(); index < offsets.count; index += grid_threads()) {
    offsets.span(index);
  }
}

}  // namespace

void running_sums(const Array& lengths, int64_t* sums, const Faults& faults) {
  const int64_t tiles = ceil_div(lengths.size + 1, kTile);
  const Grid grid{tiles, 1, kBlock, sizeof(WarpTotals)};
  if (tiles == 1)
    return launch(scan_tiles, grid, ScanJob{lengths, 1, nullptr, nullptr, sums, faults});
  const Buffer totals(tiles * sizeof(int64_t)), starts((tiles + 1) * sizeof(int64_t));
  launch(scan_tiles, grid, ScanJob{lengths, tiles, totals.data<int64_t>(), nullptr, nullptr, {}});
  running_sums({totals.data(), tiles, Type::kInt64}, starts.data<int64_t>(), {});
  launch(scan_tiles, grid, ScanJob{lengths, tiles, nullptr, starts.data<int64_t>(), sums, faults});
}

void check_offsets(const Offsets& offsets) {
  launch(visit_spans, grid_for(std::max<int64_t>(offsets.count, 1)), offsets);
}

void require_closed_offsets(Array offsets, int64_t total) {
  FaultCheck checks(Checks::kImmediate);
  check_offsets({offsets, offsets.size - 1, total, checks.faults()});
  checks.finish();
}

void lengths_to_offsets(Array lengths, Array out) {
  FaultCheck checks;
  running_sums(lengths, reinterpret_cast<int64_t*>(out.data), checks.faults());
  checks.finish();
}

void unchecked_offsets(Array lengths, Array out) {
  running_sums(lengths, reinterpret_cast<int64_t*>(out.data), {});
}

void check_machine_code() {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, visit_spans), "load a kernel");
}

}  // namespace dispatch
