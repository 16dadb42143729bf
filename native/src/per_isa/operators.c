/* Small operators, written as a framework's CPU kernels are. */
#include <math.h>

#include "simd/exp.h"
#include "strips.h"

#define LAYER_NORM_EPS ((real)1e-5)
#define IIR_POLE ((real)0.875)
#define CHAINS 4 /* Independent accumulators, to hide the latency of an addition. */

/* out[0] = sum(a * b) */
static bool dot(const oc_call *call) {
  size_t count;
  if (!opcheck_shape_count(call->dims, call->rank, &count)) {
    return false;
  }
  const real *a = call->a, *b = call->b;
  const vec zero = splat(0);
  vec sums[CHAINS] = {zero, zero, zero, zero};
  size_t i = 0;
  for (; count - i >= CHAINS * LANES; i += CHAINS * LANES) {
    for (size_t k = 0; k < CHAINS; k++) {
      sums[k] = vec_fma(load(a + i + k * LANES), load(b + i + k * LANES), sums[k]);
    }
  }
  vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; i < count; i += LANES) {
    const size_t width = lanes_for(count - i);
    sum = vec_fma(load_part(a + i, width, zero), load_part(b + i, width, zero), sum);
  }
  *(real *)call->out = lane_sum(sum);
  return true;
}

/* `rows` rows of the product, at most CHAINS, which share each load of b. */
INLINE void multiply_rows(const real *a, const real *b, real *out, size_t rows, size_t depth,
                          size_t columns) {
  const vec zero = splat(0);
  for (size_t column = 0; column < columns; column += LANES) {
    const size_t width = lanes_for(columns - column);
    vec sums[CHAINS] = {zero, zero, zero, zero};
    for (size_t k = 0; k < depth; k++) {
      const vec right = load_part(b + k * columns + column, width, zero);
      for (size_t row = 0; row < rows; row++) {
        sums[row] = vec_fma(splat(a[row * depth + k]), right, sums[row]);
      }
    }
    for (size_t row = 0; row < rows; row++) {
      store_part(out + row * columns + column, width, sums[row]);
    }
  }
}

static bool matmul(const oc_call *call) {
  opcheck_split split;
  if (call->rank != 2 || !opcheck_split_axis(call->dims, call->rank, 1, &split)) {
    return false;
  }
  const size_t rows = split.outer, depth = split.mid, columns = call->columns;
  const real *a = call->a;
  real *out = call->out;
  size_t row = 0;
  for (; rows - row >= CHAINS; row += CHAINS) {
    multiply_rows(a + row * depth, call->b, out + row * columns, CHAINS, depth, columns);
  }
  for (; row < rows; row++) {
    multiply_rows(a + row * depth, call->b, out + row * columns, 1, depth, columns);
  }
  return true;
}

/* A one-pole low-pass filter: y[t] = pole * y[t - 1] + (1 - pole) * x[t]. */
INLINE void iir_strip(const strip *s) {
  vec state = splat(0);
  for (size_t step = 0; step < s->steps; step++) {
    const vec input = read_step(s, s->in, step, splat(0));
    state = vec_fma(splat(IIR_POLE), state, input * (1 - IIR_POLE));
    write_step(s, step, state);
  }
}

INLINE void cumprod_strip(const strip *s) {
  vec product = splat(1);
  for (size_t step = 0; step < s->steps; step++) {
    product *= read_step(s, s->in, step, splat(1));
    write_step(s, step, product);
  }
}

INLINE vec line_mean(const strip *s) {
  vec sum = splat(0);
  for (size_t step = 0; step < s->steps; step++) {
    sum += read_step(s, s->in, step, splat(0));
  }
  return line_sum(s, sum) / (real)s->length;
}

INLINE void mean_strip(const strip *s) {
  store_part(s->out, s->along ? 1 : s->width, line_mean(s));
}

INLINE void layer_norm_strip(const strip *s) {
  const vec mean = line_mean(s);
  vec squares = splat(0);
  for (size_t step = 0; step < s->steps; step++) {
    const vec centred = read_step(s, s->in, step, mean) - mean;
    squares = vec_fma(centred, centred, squares);
  }
  const vec scale = 1 / vec_sqrt(line_sum(s, squares) / (real)s->length + LAYER_NORM_EPS);
  for (size_t step = 0; step < s->steps; step++) {
    write_step(s, step, (read_step(s, s->in, step, mean) - mean) * scale);
  }
}

INLINE void softmax_strip(const strip *s) {
  const vec lowest = splat(-INFINITY);
  vec most = lowest;
  for (size_t step = 0; step < s->steps; step++) {
    const vec x = read_step(s, s->in, step, lowest);
    most = vec_select(vec_less(most, x), x, most);
  }
  most = s->along ? splat(lane_max(most)) : most;
  vec sum = splat(0);
  for (size_t step = 0; step < s->steps; step++) {
    const vec weight = vec_exp(read_step(s, s->in, step, lowest) - most);
    write_step(s, step, weight);
    sum += weight;
  }
  const vec scale = 1 / line_sum(s, sum);
  for (size_t step = 0; step < s->steps; step++) {
    write_step(s, step, read_step(s, s->out, step, splat(0)) * scale);
  }
}

#define DEFINE_ALONG_AXIS(name, kind)                \
  static bool name(const oc_call *call) {            \
    return for_each_strip(call, kind, name##_strip); \
  }

DEFINE_ALONG_AXIS(iir, SCAN)
DEFINE_ALONG_AXIS(cumprod, SCAN)
DEFINE_ALONG_AXIS(mean, REDUCE)
DEFINE_ALONG_AXIS(layer_norm, MAP)
DEFINE_ALONG_AXIS(softmax, MAP)

const named_kernel EXPORTED(operators)[] = {
    {"dot", dot},   {"matmul", matmul},         {"iir", iir},         {"cumprod", cumprod},
    {"mean", mean}, {"layer_norm", layer_norm}, {"softmax", softmax}, {NULL, NULL},
};
