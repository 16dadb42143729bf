#include <immintrin.h>

#define VEC_BYTES 32
#include "packed.inc"

INLINE vec vec_fma(vec a, vec b, vec c) {
  return BY_WIDTH(_mm256_fmadd_ps, _mm256_fmadd_pd)(a, b, c);
}

INLINE vec vec_sqrt(vec a) {
  return BY_WIDTH(_mm256_sqrt_ps, _mm256_sqrt_pd)(a);
}
