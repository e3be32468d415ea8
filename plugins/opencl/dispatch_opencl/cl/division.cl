// Correctly rounded division. OpenCL's own may be 2.5 ulp off, which would change quantized bytes.

#ifdef EXACT_DIVISION

#define divide(a, b) ((a) / (b))
#define divide8(a, b) ((a) / (b))

#else

// The 24 significant bits of a positive number, and the exponent of their last one.
static uint significand(uint bits, int* exponent) {
  const uint digits = (bits & 0x7fffff) | (bits >> 23 ? 0x800000 : 0);
  const int shift = clz(digits) - 8;
  *exponent = max((int)(bits >> 23), 1) - 150 - shift;
  return digits << shift;
}

static float divide(float a, float b) {
  const uint top = as_uint(a) & 0x7fffffff, bottom = as_uint(b) & 0x7fffffff;
  if (!top || !bottom || top >= 0x7f800000 || bottom >= 0x7f800000) return a / b;
  int top_exponent, bottom_exponent;
  const ulong dividend = (ulong)significand(top, &top_exponent) << 32;
  const ulong divisor = significand(bottom, &bottom_exponent);
  // 32 or 33 bits, the last of which also says whether anything remains.
  const ulong quotient = (dividend / divisor) | (dividend % divisor != 0);
  const int exponent = top_exponent - bottom_exponent - 32;
  const int dropped = min(max(8 + (int)(quotient >> 32), -149 - exponent), 40);
  const ulong tie_to_even = (1ul << (dropped - 1)) - 1 + ((quotient >> dropped) & 1);
  const ulong digits = (quotient + tie_to_even) >> dropped;
  // The leading digit, if there is one, carries into the exponent's field.
  const ulong bits = ((ulong)max(exponent + dropped + 149, 0) << 23) + digits;
  return as_float((uint)min(bits, 0x7f800000ul) | ((as_uint(a) ^ as_uint(b)) & 0x80000000));
}

static float8 divide8(float8 a, float8 b) {
  float tops[CHUNK], bottoms[CHUNK];
  vstore8(a, 0, tops);
  vstore8(b, 0, bottoms);
  for (int lane = 0; lane < CHUNK; ++lane) tops[lane] = divide(tops[lane], bottoms[lane]);
  return vload8(0, tops);
}

#endif
