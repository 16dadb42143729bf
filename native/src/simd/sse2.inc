#include <emmintrin.h>

#define VEC_BYTES 16
#include "packed.inc"

/* SSE2 has no fused form. */
INLINE vec vec_fma(vec a, vec b, vec c) {
  return a * b + c;
}

INLINE vec vec_sqrt(vec a) {
  return BY_WIDTH(_mm_sqrt_ps, _mm_sqrt_pd)(a);
}
