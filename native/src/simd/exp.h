#ifndef OC_EXP_H
#define OC_EXP_H

#include "vector.h"

/* exp(x) for x <= 0 or NaN, within 2 ulp, underflowing gradually. */
INLINE vec vec_exp(vec x) {
  const int fraction_bits = BY_WIDTH(23, 52);
  const int degree = BY_WIDTH(7, 13);
  /* ln 2 in two parts. The first is short, so that its product with n is exact. */
  const real ln2_high = BY_WIDTH(0x1.62e4p-1f, 0x1.62e42feep-1);
  const real ln2_low = BY_WIDTH(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33);
  /* Adding this rounds to an integer, and leaves it in the low bits. */
  const real rounder = BY_WIDTH(0x1.8p23f, 0x1.8p52);

  const uvec vanishes = vec_less(x, splat(BY_WIDTH(-104, -746)));
  x = vec_select(vanishes, splat(0), x);
  const vec shifted = x * (real)1.4426950408889634 + rounder;
  const vec n = shifted - rounder;
  const vec r = (x - n * ln2_high) - n * ln2_low;

  /* Taylor's series, as 1 + r(1 + r/2(1 + r/3(...))), with |r| <= ln(2) / 2. */
  vec series = splat(1);
#pragma GCC unroll 13
  for (int k = degree; k >= 1; k--) {
    series = vec_fma(r * ((real)1 / (real)k), series, splat(1));
  }
  /* 2^n may be subnormal, so scale by the normal 2^(n + 64), then by 2^-64. */
  const vec scale = vec_from_bits((vec_bits(shifted) << fraction_bits) + vec_bits(splat(0x1p64)));
  return vec_select(vanishes, splat(0), series * scale * (real)0x1p-64);
}

#endif
