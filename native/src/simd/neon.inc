#include <arm_neon.h>

#define VEC_BYTES 16
#include "packed.inc"

INLINE vec vec_fma(vec a, vec b, vec c) {
  return BY_WIDTH(vfmaq_f32, vfmaq_f64)(c, a, b);
}

INLINE vec vec_sqrt(vec a) {
  return BY_WIDTH(vsqrtq_f32, vsqrtq_f64)(a);
}
