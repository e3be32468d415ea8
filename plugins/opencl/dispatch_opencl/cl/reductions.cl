// Combining the values of the work items that share a row. The whole group must call it.

// Each item gets the result. The order is fixed, so the bits are too.
#define DEFINE_ROW_REDUCTION(name, type, combine)                                 \
  INLINE type name(local type* shared, type value, int lane_bits) {               \
    const int self = get_local_id(0), lane = self & ((1 << lane_bits) - 1);       \
    barrier(CLK_LOCAL_MEM_FENCE);                                                 \
    shared[self] = value;                                                         \
    barrier(CLK_LOCAL_MEM_FENCE);                                                 \
    for (int step = (1 << lane_bits) >> 1; step > 0; step >>= 1) {                \
      if (lane < step) shared[self] = combine(shared[self], shared[self + step]); \
      barrier(CLK_LOCAL_MEM_FENCE);                                               \
    }                                                                             \
    return shared[self - lane];                                                   \
  }

#define ADD(a, b) ((a) + (b))

INLINE float largest_of(float8 values) {
  const float4 four = LARGER(values.lo, values.hi);
  const float2 two = LARGER(four.lo, four.hi);
  return LARGER(two.x, two.y);
}
