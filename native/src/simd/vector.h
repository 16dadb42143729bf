/* `vec` holds LANES values of `real`. With these names a kernel is written once, and compiled for
 * each instruction set and each of float32 and float64. */
#ifndef OC_VECTOR_H
#define OC_VECTOR_H

#include "bits.h"
#include "dispatch.h"

/* The build sets these. A tool that reads the file alone gets the plainest variant. */
#ifndef ISA
#define ISA scalar
#define ISA_HEADER "simd/scalar.inc"
#define REAL_BITS 64
#endif

#if REAL_BITS == 32
typedef float real;
typedef uint32_t real_bits;
#define BY_WIDTH(f32, f64) f32
#else
typedef double real;
typedef uint64_t real_bits;
#define BY_WIDTH(f32, f64) f64
#endif

/* EXPORTED(operators) is operators_f32_avx2, and so on. */
#define JOIN_(name, bits, isa) name##_f##bits##_##isa
#define JOIN(name, bits, isa) JOIN_(name, bits, isa)
#define EXPORTED(name) JOIN(name, REAL_BITS, ISA)

#define INLINE static inline __attribute__((always_inline))

/* The instruction set's header defines vec, uvec, vec_fma, vec_sqrt, vec_less and vec_after. */
#include ISA_HEADER

#define LANES (sizeof(vec) / sizeof(real))

DEFINE_BIT_CAST(vec_bits, uvec, vec)
DEFINE_BIT_CAST(vec_from_bits, vec, uvec)

INLINE vec splat(real value) {
  return value - (vec){0};
}

INLINE vec load(const real *source) {
  vec value;
  memcpy(&value, source, sizeof value);
  return value;
}

INLINE void store(real *target, vec value) {
  memcpy(target, &value, sizeof value);
}

/* The first `width` lanes from memory, and the others from `rest`. */
INLINE vec load_part(const real *source, size_t width, vec rest) {
  if (__builtin_expect(width == LANES, 1)) {
    return load(source);
  }
  real lanes[LANES];
  store(lanes, rest);
  memcpy(lanes, source, width * sizeof(real));
  return load(lanes);
}

INLINE void store_part(real *target, size_t width, vec value) {
  if (__builtin_expect(width == LANES, 1)) {
    store(target, value);
    return;
  }
  real lanes[LANES];
  store(lanes, value);
  memcpy(target, lanes, width * sizeof(real));
}

/* How many lanes the next vector takes when `left` elements remain. */
INLINE size_t lanes_for(size_t left) {
  return left < LANES ? left : LANES;
}

INLINE vec vec_select(uvec mask, vec chosen, vec otherwise) {
  return vec_from_bits((mask & vec_bits(chosen)) | (~mask & vec_bits(otherwise)));
}

INLINE real lane_sum(vec value) {
  real lanes[LANES];
  store(lanes, value);
  for (size_t half = LANES / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; i++) {
      lanes[i] += lanes[i + half];
    }
  }
  return lanes[0];
}

INLINE real lane_max(vec value) {
  real lanes[LANES];
  store(lanes, value);
  real most = lanes[0];
  for (size_t i = 1; i < LANES; i++) {
    most = most < lanes[i] ? lanes[i] : most;
  }
  return most;
}

#endif
