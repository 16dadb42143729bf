/* The table of instruction sets, and what each needs of the CPU. */
#include "dispatch.h"

#include <string.h>

#if defined(__x86_64__) || defined(__i386__)
/* The builtin also checks that the operating system saves the wide registers. */
#define HAS(feature) __builtin_cpu_supports(feature)
#define FOR_EACH_ISA(X)              \
  X(scalar, true)                    \
  X(sse2, true)                      \
  X(avx2, HAS("avx2") && HAS("fma")) \
  X(avx512, HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"))
#elif defined(__aarch64__)
#define FOR_EACH_ISA(X) X(scalar, true) X(neon, true)
#else
#define FOR_EACH_ISA(X) X(scalar, true)
#endif

#define DECLARE(isa, condition)                                            \
  extern const named_kernel primitives_f32_##isa[], operators_f32_##isa[]; \
  extern const named_kernel primitives_f64_##isa[], operators_f64_##isa[]; \
  extern const slice_kernels slices_f64_##isa;                             \
  extern const subnormal_kernels subnormals_f64_##isa;                     \
  static bool runs_##isa(void) {                                           \
    return condition;                                                      \
  }
FOR_EACH_ISA(DECLARE)

#define ROW(isa, condition)                     \
  {#isa,                                        \
   runs_##isa,                                  \
   {primitives_f32_##isa, operators_f32_##isa}, \
   {primitives_f64_##isa, operators_f64_##isa}, \
   &slices_f64_##isa,                           \
   &subnormals_f64_##isa},

static const struct {
  const char *name;
  bool (*runs)(void);
  const named_kernel *f32[2], *f64[2];
  const slice_kernels *slices;
  const subnormal_kernels *subnormals;
} isas[] = {FOR_EACH_ISA(ROW)};

int oc_isa_count(void) {
  return (int)(sizeof isas / sizeof isas[0]);
}

const char *oc_isa_name(int isa) {
  return isas[isa].name;
}

bool oc_isa_runs(int isa) {
  return isa >= 0 && isa < oc_isa_count() && isas[isa].runs();
}

oc_kernel oc_find_kernel(const char *name, oc_dtype dtype, int isa) {
  if (!oc_isa_runs(isa) || (dtype != OC_FLOAT32 && dtype != OC_FLOAT64)) {
    return NULL;
  }
  const named_kernel *const *lists = dtype == OC_FLOAT32 ? isas[isa].f32 : isas[isa].f64;
  for (int list = 0; list < 2; list++) {
    for (const named_kernel *kernel = lists[list]; kernel->name != NULL; kernel++) {
      if (strcmp(kernel->name, name) == 0) {
        return kernel->run;
      }
    }
  }
  return NULL;
}

const slice_kernels *slice_kernels_for(int isa) {
  return isas[isa].slices;
}

void oc_take_census(const void *data, size_t count, oc_dtype dtype, int isa, oc_census *census) {
  isas[isa].subnormals->census(data, count, dtype, census);
}

void oc_flush_subnormals(void *data, size_t count, oc_dtype dtype, int isa) {
  isas[isa].subnormals->flush(data, count, dtype);
}
