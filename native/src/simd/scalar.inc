typedef real vec;
typedef real_bits uvec;

INLINE vec vec_fma(vec a, vec b, vec c) {
#ifdef __aarch64__
  return BY_WIDTH(__builtin_fmaf, __builtin_fma)(a, b, c);
#else
  return a * b + c;
#endif
}

INLINE vec vec_sqrt(vec a) {
  return BY_WIDTH(__builtin_sqrtf, __builtin_sqrt)(a);
}

INLINE uvec vec_less(vec a, vec b) {
  return a < b ? ~(uvec)0 : 0;
}

/* As in packed.inc. In C the bits would go through integer registers, which would be timed too. */
INLINE vec vec_after(vec fresh, vec earlier, vec zero) {
#if defined(__x86_64__) || defined(__i386__)
  __asm__("andps %1, %0\n\torps %2, %0" : "+&x"(earlier) : "x"(zero), "x"(fresh));
  return earlier;
#elif defined(__aarch64__)
  __asm__("bit %0.8b, %1.8b, %2.8b" : "+w"(fresh) : "w"(earlier), "w"(zero));
  return fresh;
#else
  const uvec nothing = BY_WIDTH(f32_bits, f64_bits)(earlier) & BY_WIDTH(f32_bits, f64_bits)(zero);
  return BY_WIDTH(f32_from_bits, f64_from_bits)(BY_WIDTH(f32_bits, f64_bits)(fresh) | nothing);
#endif
}
