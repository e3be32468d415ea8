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

INLINE float8 load_halves(global const ushort* from, int count) {
  const ushort8 bits = load_ushorts(from, count);
  return vload_half8(0, (const half*)&bits);
}

INLINE float8 load_bfloats(global const ushort* from, int count) {
  return as_float8(convert_uint8(load_ushorts(from, count)) << 16);
}
