// An array of real numbers, whose elements are INPUT. HALF or BFLOAT says what a ushort holds.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

INLINE float8 load_input(global const INPUT* from, int count) {
#if defined(HALF)
  return load_halves(from, count);
#elif defined(BFLOAT)
  return load_bfloats(from, count);
#elif defined(FLOAT)
  return load_floats(from, count);
#else
#define GATHER_EXPANDED(type) GATHER(type, from, count)
  return convert_float8(GATHER_EXPANDED(INPUT));
#endif
}
