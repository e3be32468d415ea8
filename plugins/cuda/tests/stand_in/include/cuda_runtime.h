// The part of the CUDA runtime and of the device language that the plugin uses, on a CPU.
// Where CUDA leaves something undefined, this stops the process with a message.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define CUDART_VERSION 13000
#define __global__
#define __device__
#define __host__
#define __shared__  // Only `extern __shared__` works.
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __maxnreg__(...)

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInitializationError = 3,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorInvalidResourceHandle = 400,
  cudaErrorNotReady = 600,
  cudaErrorIllegalAddress = 700,
  cudaErrorAssert = 710,
  cudaErrorMisalignedAddress = 716,
  cudaErrorLaunchFailure = 719,
  cudaErrorStreamCaptureUnsupported = 900,
  cudaErrorStreamCaptureImplicit = 906,
};
enum cudaMemcpyKind {
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice
};
enum cudaMemoryType { cudaMemoryTypeUnregistered = 0, cudaMemoryTypeDevice = 2 };
constexpr unsigned cudaEventDefault = 0, cudaEventDisableTiming = 2, cudaHostAllocMapped = 2;

enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal = 0, cudaStreamCaptureModeRelaxed = 2 };
enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone,
  cudaStreamCaptureStatusActive,
  cudaStreamCaptureStatusInvalidated
};
constexpr unsigned cudaUserObjectNoDestructorSync = 1, cudaGraphUserObjectMove = 1;

using cudaHostFn_t = void (*)(void*);
using cudaGraph_t = struct CUgraph_st*;
using cudaUserObject_t = struct CUuserObject_st*;
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
#define cudaStreamLegacy (reinterpret_cast<cudaStream_t>(1))
#define cudaStreamPerThread (reinterpret_cast<cudaStream_t>(2))

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

struct cudaDeviceProp {
  char name[256];
  size_t totalGlobalMem;
  int major, minor, multiProcessorCount;
};
struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
};
struct cudaFuncAttributes {};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

const char* cudaGetErrorName(cudaError_t status);
const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal);
cudaError_t cudaGetDevice(int* ordinal);
cudaError_t cudaSetDevice(int ordinal);
cudaError_t cudaMalloc(void** address, size_t bytes);
cudaError_t cudaFree(void* address);
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned flags);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address);
cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaDeviceSynchronize();
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph);
cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* value, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags);
cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object,
                                      unsigned references, unsigned flags);

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace stand_in {

[[noreturn]] void stop(const char* fault);
// Whether STAND_IN_PLANTED names this way to misbehave, each like some mistake in the plugin.
bool is_planted(const char* fault);
cudaError_t load_kernel();
cudaError_t enqueue_kernel(const cudaLaunchConfig_t& config, std::function<void()> thread);
void note_launch(void* kernel);
void check_load(const void* address, size_t bytes);
void barrier(int line);
// Waits for the lanes in `mask` to reach the same line, and gives what each of them brought.
const uint64_t* exchange(unsigned mask, uint64_t value, int line);

inline int lane() { return threadIdx.x % 32; }

template <class To, class From>
To same_bits(From value) {
  To result{};
  std::memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

template <class T>
T shuffle(unsigned mask, T value, int source, int line) {
  if (!(mask >> source & 1)) stop("a shuffle reads a lane outside its mask");
  return same_bits<T>(exchange(mask, same_bits<uint64_t>(value), line)[source]);
}

}  // namespace stand_in

template <class Job>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Job),
                               const Job& job) {
  static_assert(sizeof(Job) <= 4096 && std::is_trivially_copyable_v<Job>);
  stand_in::note_launch(reinterpret_cast<void*>(kernel));
  return stand_in::enqueue_kernel(*config, [kernel, job] { kernel(job); });
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel*) {
  return stand_in::load_kernel();
}

inline void __syncthreads(int line = __builtin_LINE()) { stand_in::barrier(line); }

inline void __syncwarp(unsigned mask = ~0u, int line = __builtin_LINE()) {
  stand_in::exchange(mask, 0, line);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  return stand_in::shuffle(mask, value, stand_in::lane() ^ distance, line);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  const int lane = stand_in::lane();
  return stand_in::shuffle(mask, value, lane < distance ? lane : lane - distance, line);
}

template <class T>
T __ldg(const T* address) {
  stand_in::check_load(address, sizeof(T));
  return *address;
}

// Threads take turns, so these need no locking.
inline unsigned long long atomicExch(unsigned long long* address, unsigned long long value) {
  const unsigned long long old = __ldg(address);
  *address = value;
  return stand_in::is_planted("forgetful") ? 0 : old;
}

inline unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value) {
  const unsigned old = __ldg(address);
  if (old == expected) *address = value;
  return old;
}

inline void __threadfence_system() {}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }
inline float __uint_as_float(unsigned bits) { return stand_in::same_bits<float>(bits); }
inline unsigned __float_as_uint(float value) { return stand_in::same_bits<unsigned>(value); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline int __dp4a(int a, int b, int sum) {
  unsigned total = sum;
  for (int shift = 0; shift < 32; shift += 8) total += int8_t(a >> shift) * int8_t(b >> shift);
  return static_cast<int>(total);
}
