// Loading up to eight neighbouring numbers. Lanes past `count` repeat the last, which they may
// read: nothing past it is touched.

#define GATHER(type, from, count)                                                                  \
  (type##8)((from)[0], (from)[min(1, (count) - 1)], (from)[min(2, (count) - 1)],                   \
            (from)[min(3, (count) - 1)], (from)[min(4, (count) - 1)], (from)[min(5, (count) - 1)], \
            (from)[min(6, (count) - 1)], (from)[(count) - 1])

// GPUs load a whole vector at once only where they know that it is aligned.
#define DEFINE_LOAD(type)                                                        \
  INLINE type##8 load_##type##s(global const type* from, int count) {            \
    if (count < CHUNK) return GATHER(type, from, count);                         \
    if (IS_ALIGNED(from, sizeof(type##8))) return *(global const type##8 *)from; \
    return vload8(0, from);                                                      \
  }

DEFINE_LOAD(float)
DEFINE_LOAD(ushort)
DEFINE_LOAD(uchar)

// By hand, since vload_half on the address of an integer variable breaks the aliasing rules.
INLINE float half_value(ushort bits) {
  const uint size = bits & 0x7fff;
  const uint normal = (size << 13) + (size < 0x7c00 ? 112u << 23 : 224u << 23);
  return as_float((size < 0x400 ? as_uint(size * 0x1p-24f) : normal) | (uint)(bits & 0x8000) << 16);
}

INLINE float8 load_halves(global const ushort* from, int count) {
  global const half* halves = (global const half*)from;
  if (count == CHUNK)
    return IS_ALIGNED(from, 16) ? vloada_half8(0, halves) : vload_half8(0, halves);
  float lanes[CHUNK];
#pragma unroll
  for (int lane = 0; lane < CHUNK; ++lane) lanes[lane] = vload_half(min(lane, count - 1), halves);
  return vload8(0, lanes);
}

INLINE float8 load_bfloats(global const ushort* from, int count) {
  return as_float8(convert_uint8(load_ushorts(from, count)) << 16);
}
