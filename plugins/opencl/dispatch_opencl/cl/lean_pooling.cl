// Summing one bag whose rows are whole, aligned pieces of VALUES values of type STORAGE.
//
// A work item owns one piece, and fetches IN_FLIGHT rows before it decodes any. It needs few
// registers, so a GPU keeps many in flight. The arithmetic is that of pooling.cl, and so are the
// bits.

#if STORAGE == FLOAT32
#define WORDS PASTE(float, VALUES)
#elif STORAGE == FLOAT16 || STORAGE == BFLOAT16
#define WORDS uint4
#elif STORAGE == UINT8 || STORAGE == INT8
#define WORDS uint2
#elif STORAGE == UINT4
#define WORDS uint
#else
#define WORDS ushort
#endif

#define HAS_PARAMS (STORAGE == UINT8 || STORAGE == UINT4 || STORAGE == UINT2)
#if HALF_PARAMS
#define PARAMS ushort2
#else
#define PARAMS float2
#endif

INLINE WORDS fetch_words(global const uchar* from) {
#if STORAGE == UINT8 && HALF_PARAMS  // The codes follow four bytes of scale and bias.
  return vload2(0, (global const uint*)from);
#else
  return *(global const WORDS*)from;
#endif
}

INLINE PARAMS fetch_params(global const uchar* from) {
#if STORAGE == UINT2
  return vload2(0, (global const ushort*)from);
#else
  return *(global const PARAMS*)from;
#endif
}

// Unlike scalars, vectors may be read as another type.
INLINE float8 decoded(WORDS words, PARAMS params) {
#if STORAGE == FLOAT32 && VALUES == 4
  return (float8)(words, (float4)0.0f);
#elif STORAGE == FLOAT32
  return words;
#elif STORAGE == FLOAT16
  return vloada_half8(0, (const half*)&words);
#elif STORAGE == BFLOAT16
  return as_float8(convert_uint8(as_ushort8(words)) << 16);
#elif STORAGE == INT8
  return convert_float8(as_char8(words));
#else
#if STORAGE == UINT8
  const uint8 codes = convert_uint8(as_uchar8(words));
#else
  const uint8 codes = narrow_codes(words, sizeof(WORDS));
#endif
#if HALF_PARAMS
  const float2 scale_bias = vloada_half2(0, (const half*)&params);
#else
  const float2 scale_bias = params;
#endif
  // A GPU converts integers slowly, so each code becomes the low bits of 2^23.
  const float8 values = as_float8(codes | as_uint(0x1p23f)) - 0x1p23f;
  return multiply_add(values, (float8)scale_bias.x, (float8)scale_bias.y);
#endif
}

// The host keeps positions and work items within 31 bits.
INLINE void pool_piece(const Call* call, const Table* table, const Bag* bag, uint piece,
                       global void* out, FAULT) {
  const RowPlaces* places = &table->places;
  global const uchar* first_words = table->data + places->codes_start + piece * sizeof(WORDS);
  global const uchar* first_params = table->params + places->params_start;
  const uint end = bag->end;
  uint used = 0, first_bad = end;
  float8 sum = 0.0f;
  for (uint position = bag->begin; position < end; position += IN_FLIGHT) {
    long rows[IN_FLIGHT];
    bool is_used[IN_FLIGHT];
    WORDS words[IN_FLIGHT];
    PARAMS params[IN_FLIGHT];
#pragma unroll
    for (uint i = 0; i < IN_FLIGHT; ++i) {
      rows[i] = position + i < end ? id_at(call, bag->indices, position + i, places->rows) : -1;
    }
#pragma unroll
    for (uint i = 0; i < IN_FLIGHT; ++i) {
      const bool is_known = (ulong)rows[i] < (ulong)places->rows;
      if (!is_known) first_bad = min(first_bad, position + i);
      is_used[i] = is_known && rows[i] != bag->padding;
      words[i] = 0;
      params[i] = 0;
      if (!is_used[i]) continue;
      words[i] = fetch_words(first_words + rows[i] * places->stride);
      if (HAS_PARAMS) params[i] = fetch_params(first_params + rows[i] * places->params_stride);
    }
#pragma unroll
    for (uint i = 0; i < IN_FLIGHT; ++i) {
      if (!is_used[i]) continue;
      float8 values = decoded(words[i], params[i]);
      if (bag->weights) values *= bag->weights[position + i];
      sum += values;
      ++used;
    }
  }
  if (first_bad < end && call->bounds != SKIP) {
    const long id = load_index(bag->indices, call->wide_indices, first_bad);
    report(BAD_INDEX, first_bad, id, places->rows, FAULT_GIVEN);
  }
  sum = finished(sum, bag->mode, used);
  const long at = bag->start + piece * VALUES;
  store_four(sum.lo, out, call->out_type, at);
  if (VALUES == 8) store_four(sum.hi, out, call->out_type, at + 4);
}
