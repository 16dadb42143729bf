/* Floating-point values as integers, and back. */
#ifndef OC_BITS_H
#define OC_BITS_H

#include <stdint.h>
#include <string.h>

#define F64_FRACTION_BITS 52
#define F64_BIAS 1023
#define F64_TOP_EXPONENT 0x7ffu
#define F64_SIGN (UINT64_C(1) << 63)
#define F64_ONE (UINT64_C(1) << F64_FRACTION_BITS) /* The implicit leading bit. */
#define F64_INFINITY (F64_TOP_EXPONENT * F64_ONE)

#define DEFINE_BIT_CAST(name, To, From)     \
  static inline To name(From value) {       \
    To result;                              \
    memcpy(&result, &value, sizeof result); \
    return result;                          \
  }

DEFINE_BIT_CAST(f32_bits, uint32_t, float)
DEFINE_BIT_CAST(f32_from_bits, float, uint32_t)
DEFINE_BIT_CAST(f64_bits, uint64_t, double)
DEFINE_BIT_CAST(f64_from_bits, double, uint64_t)

#endif
