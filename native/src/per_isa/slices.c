/* The vector part of the exact sum. It needs rounding to nearest, and no flushing.
 *
 * With anchor = 1.5 * 2^(unit + 52), x + anchor rounds x to a multiple of 2^unit and holds that
 * multiple in its low bits, where it can be added up as an integer. What the rounding left over is
 * exact, and is cut once more in the same way. */
#include "simd/vector.h"

#define READ_AHEAD 4096 /* Hardware prefetchers stop at the end of a page. */

static double anchor_for(int unit) {
  const uint64_t exponent = (uint64_t)(unit + F64_FRACTION_BITS + F64_BIAS);
  return f64_from_bits(exponent * F64_ONE + F64_ONE / 2);
}

typedef struct {
  uvec high, low; /* Sums of the bits, modulo 2^64. */
  uvec above;     /* Has a sign or exponent bit if some x + anchor left the anchor's binade. */
  uvec below;     /* The bits of all that the second cut left over. */
} slice_sums;

INLINE void cut(slice_sums *sums, vec x, vec high_anchor, vec low_anchor) {
  const vec high = x + high_anchor;
  const vec rest = x - (high - high_anchor);
  const vec low = rest + low_anchor;
  sums->high += vec_bits(high);
  sums->low += vec_bits(low);
  sums->above |= vec_bits(high) ^ vec_bits(high_anchor);
  sums->below |= vec_bits(rest - (low - low_anchor));
}

static bool slice(const double *x, size_t count, int unit, int64_t totals[2]) {
  const vec high_anchor = splat(anchor_for(unit));
  const vec low_anchor = splat(anchor_for(unit - SLICE_BITS));
  slice_sums sums = {0};
  size_t i = 0;
  for (; count - i >= LANES; i += LANES) {
    __builtin_prefetch((const void *)((uintptr_t)(x + i) + READ_AHEAD));
    cut(&sums, load(x + i), high_anchor, low_anchor);
  }
  if (i < count) {
    cut(&sums, load_part(x + i, count - i, splat(0)), high_anchor, low_anchor);
    i += LANES;
  }

  uint64_t lanes[4][LANES];
  const uint64_t steps = i / LANES;
  sums.high -= steps * vec_bits(high_anchor);
  sums.low -= steps * vec_bits(low_anchor);
  memcpy(lanes, &sums, sizeof lanes);
  uint64_t high = 0, low = 0, misfits = 0;
  for (size_t lane = 0; lane < LANES; lane++) {
    high += lanes[0][lane];
    low += lanes[1][lane];
    misfits |= (lanes[2][lane] >> F64_FRACTION_BITS) | (lanes[3][lane] & ~F64_SIGN);
  }
  totals[0] = (int64_t)high;
  totals[1] = (int64_t)low;
  return misfits == 0;
}

/* Without branches, so that the loop around it vectorises. */
INLINE float from_float16(uint32_t bits) {
  const uint32_t exponent = (bits >> 10) & 0x1f;
  const uint32_t normal = exponent != 0;
  const int32_t significand = (int32_t)((bits & 0x3ff) | (normal << 10));
  const float scale = f32_from_bits((exponent - normal + 127 - 24) << 23);
  /* Filling the exponent gives infinity if the fraction is zero, and otherwise NaN. */
  const uint32_t special = exponent == 0x1f ? 0x7f800000 : 0;
  return f32_from_bits(f32_bits((float)significand * scale) | special | ((bits & 0x8000) << 16));
}

static void widen(const void *data, size_t count, oc_dtype dtype, double *out) {
  const float *singles = data;
  const uint16_t *halves = data;
  if (dtype == OC_FLOAT32) {
    for (size_t i = 0; i < count; i++) {
      out[i] = singles[i];
    }
  } else if (dtype == OC_BFLOAT16) {
    for (size_t i = 0; i < count; i++) {
      out[i] = f32_from_bits((uint32_t)halves[i] << 16);
    }
  } else {
    for (size_t i = 0; i < count; i++) {
      out[i] = from_float16(halves[i]);
    }
  }
}

const slice_kernels EXPORTED(slices) = {widen, slice};
