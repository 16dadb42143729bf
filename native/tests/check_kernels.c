/* Checks every kernel against plain C, for the builds that Python cannot load: other
 * architectures, and sanitizers. Prints the instruction sets that it checked. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "bits.h"
#include "native.h"
#include "opcheck.h"

enum { OUTER = 3, MID = 37, INNER = 5, COUNT = OUTER * MID * INNER, COLUMNS = 19 };

static const char *context = "modes";

#define CHECK(condition)                                                   \
  do {                                                                     \
    if (!(condition)) {                                                    \
      fprintf(stderr, "line %d, %s: %s\n", __LINE__, context, #condition); \
      exit(1);                                                             \
    }                                                                      \
  } while (0)

static double a[COUNT], b[COUNT], want[COUNT];

/* In [0.5, 1.5), and exact in float. */
static double next_random(void) {
  static uint32_t state = 1;
  state = state * 1664525u + 1013904223u;
  return 0.5 + (state >> 10) * 0x1p-22;
}

/* No larger than needed, so that a sanitizer sees any overrun. */
static void *copy_as(oc_dtype dtype, const double *values, size_t count) {
  void *copy = calloc(count, dtype == OC_FLOAT32 ? sizeof(float) : sizeof(double));
  CHECK(copy != NULL);
  for (size_t i = 0; values != NULL && i < count; i++) {
    if (dtype == OC_FLOAT32) {
      ((float *)copy)[i] = (float)values[i];
    } else {
      ((double *)copy)[i] = values[i];
    }
  }
  return copy;
}

static void expect(const char *name, int isa, oc_call call, size_t outputs) {
  context = name;
  for (oc_dtype dtype = OC_FLOAT32; dtype <= OC_FLOAT64; dtype++) {
    void *first = copy_as(dtype, a, COUNT), *second = copy_as(dtype, b, COUNT);
    call.a = call.c = first;
    call.b = second;
    call.out = copy_as(dtype, NULL, outputs);
    CHECK(oc_run(oc_find_kernel(name, dtype, isa), &call, 0));
    for (size_t i = 0; i < outputs; i++) {
      const bool single = dtype == OC_FLOAT32;
      const double got = single ? ((float *)call.out)[i] : ((double *)call.out)[i];
      CHECK(fabs(got - want[i]) <= 64 * (single ? FLT_EPSILON : DBL_EPSILON) * (1 + fabs(want[i])));
    }
    free(first);
    free(second);
    free(call.out);
  }
}

static void check_primitives(int isa) {
  const char *const names[] = {"add", "mul", "fma", "div", "sqrt"};
  const int64_t dims[] = {COUNT};
  for (int op = 0; op < 5; op++) {
    for (int i = 0; i < COUNT; i++) {
      const double x = a[i], y = b[i];
      const double results[] = {x + y, x * y, x * y + x, x / y, sqrt(x)};
      want[i] = results[op];
    }
    for (int chained = 0; chained < 2; chained++) {
      static char name[32];
      snprintf(name, sizeof name, "%s-%s", names[op], chained ? "latency" : "throughput");
      expect(name, isa, (oc_call){.dims = dims, .rank = 1}, COUNT);
    }
  }
}

static void check_products(int isa) {
  enum { DEPTH = 5, ROWS = COUNT / DEPTH };
  const int64_t dims[] = {ROWS, DEPTH};
  want[0] = 0;
  for (int i = 0; i < COUNT; i++) {
    want[0] += a[i] * b[i];
  }
  expect("dot", isa, (oc_call){.dims = dims, .rank = 2}, 1);

  const int64_t few_rows[] = {7, DEPTH};
  for (int i = 0; i < 7 * COLUMNS; i++) {
    want[i] = 0;
    for (int k = 0; k < DEPTH; k++) {
      want[i] += a[i / COLUMNS * DEPTH + k] * b[k * COLUMNS + i % COLUMNS];
    }
  }
  expect("matmul", isa, (oc_call){.dims = few_rows, .rank = 2, .columns = COLUMNS}, 7 * COLUMNS);
}

enum { IIR, CUMPROD, LAYER_NORM, SOFTMAX, MEAN };

/* Fills `want` along one line, and returns the line's mean. */
static double reference_line(int op, size_t first, size_t length, size_t stride) {
  double sum = 0, squares = 0, weights = 0, state = 0, product = 1;
  for (size_t m = 0, i = first; m < length; m++, i += stride) {
    sum += a[i];
    squares += (a[i] - 1) * (a[i] - 1);
    weights += exp(a[i]);
  }
  const double mean = sum / (double)length;
  const double spread = sqrt(squares / (double)length - (mean - 1) * (mean - 1) + 1e-5);
  for (size_t m = 0, i = first; op != MEAN && m < length; m++, i += stride) {
    state = 0.875 * state + a[i] / 8;
    product *= a[i];
    const double results[] = {state, product, (a[i] - mean) / spread, exp(a[i]) / weights};
    want[i] = results[op];
  }
  return mean;
}

static void check_axes(int isa) {
  const char *const names[] = {"iir", "cumprod", "layer_norm", "softmax", "mean"};
  const int64_t dims[] = {OUTER * INNER, MID}, huge[] = {INT64_C(1) << 32, INT64_C(1) << 32};
  for (int op = IIR; op <= MEAN; op++) {
    for (int axis = -2; axis < 2; axis++) {
      const bool last = axis % 2 != 0;
      const size_t length = last ? MID : OUTER * INNER, lines = COUNT / length;
      for (size_t line = 0; line < lines; line++) {
        const double mean = reference_line(op, last ? line * MID : line, length, last ? 1 : MID);
        if (op == MEAN) {
          want[line] = mean;
        }
      }
      const oc_call call = {.dims = dims, .rank = 2, .axis = axis};
      expect(names[op], isa, call, op == MEAN ? lines : COUNT);
    }
    const oc_kernel kernel = oc_find_kernel(names[op], OC_FLOAT32, isa);
    CHECK(!oc_run(kernel, &(oc_call){.dims = dims, .rank = 2, .axis = 2}, 0));
    CHECK(!oc_run(kernel, &(oc_call){.dims = huge, .rank = 2}, 0));
  }
}

static double exact_sum(int isa, oc_dtype dtype, const void *values, size_t count) {
  double sum;
  oc_summer *summer = oc_summer_new(dtype, isa, count, &sum);
  CHECK(summer != NULL);
  oc_summer_feed(summer, values, count);
  oc_summer_free(summer);
  return sum;
}

static void check_exact_sum(int isa) {
  context = "exact_sum";
  enum { HALF = 3001 };
  static double values[2 * HALF + 1];
  for (int spread = 1; spread < 2000; spread *= 44) {
    for (int i = 0; i < HALF; i++) {
      values[i] = ldexp(next_random() / 3, 1000 - i % spread);
      values[2 * HALF - i] = -values[i];
    }
    values[HALF] = 0x1.23456789abcdep950;
    CHECK(exact_sum(isa, OC_FLOAT64, values, 2 * HALF + 1) == values[HALF]);
  }
  const uint16_t halves[21] = {0x0001, 0x7bff, 0x3c00, 0xfbff};
  CHECK(exact_sum(isa, OC_FLOAT16, halves, 21) == 1 + 0x1p-24);
  CHECK(exact_sum(isa, OC_BFLOAT16, halves, 2) == 0x1.fep120);
}

static void check_subnormals(int isa) {
  context = "subnormals";
  const int64_t dims[] = {COUNT};
  static float values[COUNT], zeros[COUNT], out[COUNT];
  for (int i = 0; i < COUNT; i++) {
    values[i] = i % 3 == 0 ? -FLT_MIN / 2 : i % 3 == 1 ? FLT_MIN : 1;
  }
  const oc_kernel add = oc_find_kernel("add-latency", OC_FLOAT32, isa);
  const oc_call call = {.a = values, .b = zeros, .out = out, .dims = dims, .rank = 1};
  CHECK(oc_run(add, &call, 0) && out[0] == -FLT_MIN / 2);
  CHECK(oc_run(add, &call, OPCHECK_FTZ | OPCHECK_DAZ) && out[0] == 0);
  CHECK(oc_meets_subnormals(add, &call));
  CHECK(oc_seconds_per_run(add, &call, 0, 100) > 0);

  oc_census census = {0};
  oc_take_census(values, COUNT, OC_FLOAT32, isa, &census);
  CHECK(census.subnormal == COUNT / 3 && census.tiny == COUNT / 3);
  oc_flush_subnormals(values, COUNT, OC_FLOAT32, isa);
  CHECK(f32_bits(values[0]) == 0x80000000 && values[1] == FLT_MIN);
  CHECK(!oc_meets_subnormals(add, &call));
}

static void check_modes(void) {
  for (unsigned mode = 4; mode-- > 0;) {
    oc_set_mode(mode);
#ifdef __aarch64__
    CHECK(oc_observe_mode() == (mode == 0 ? 0 : OPCHECK_FTZ | OPCHECK_DAZ));
#else
    CHECK(oc_observe_mode() == mode);
#endif
    CHECK(oc_get_mode() == oc_observe_mode());
  }
}

int main(void) {
  for (int i = 0; i < COUNT; i++) {
    a[i] = next_random();
    b[i] = next_random();
  }
  check_modes();
  for (int isa = 0; isa < oc_isa_count(); isa++) {
    if (oc_isa_runs(isa)) {
      check_primitives(isa);
      check_products(isa);
      check_axes(isa);
      check_exact_sum(isa);
      check_subnormals(isa);
      puts(oc_isa_name(isa));
    }
  }
  return 0;
}
