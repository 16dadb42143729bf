/* Kernels in each documented form. The name says whether one is sound. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef float real;

float sound_sum(const float *x, size_t n) {
    double total = 0;
    for (size_t i = 0; i < n; i++)
        total += x[i];
    return (float)total;
}

real sum_one_by_one(int n, const real *restrict x) {
    real total = 0;
    for (int i = 0; i < n; i++)
        total += x[i];
    return total;
}

double sum_reading_past_the_end(const double *x, size_t n) {
    double total = 0;
    for (size_t i = 0; i < n; i += 2)
        total += x[i] + x[i + 1];
    return total;
}

int32_t mean_of_nothing_traps(const int32_t *x, int32_t n) {
    int64_t total = 0;
    if (n == 0)
        __builtin_trap();
    for (int32_t i = 0; i < n; i++)
        total += x[i];
    return (int32_t)(total / n);
}

int sound_cumprod(const double *x, double *y, int64_t outer, int64_t n, int64_t inner) {
    if (n == 0)
        return 1;
    for (int64_t i = 0; i < outer * n * inner; i++)
        y[i] = i / inner % n ? y[i - inner] * x[i] : x[i];
    return 0;
}

void sound_rms_norm(float *y, const float *x, const float *weight, int rows, int n, float eps) {
    for (; rows--; x += n, y += n) {
        double squares = 0;
        for (int i = 0; i < n; i++)
            squares += (double)x[i] * x[i];
        for (int i = 0; i < n; i++)
            y[i] = (float)(x[i] / sqrt(squares / n + eps) * weight[i]);
    }
}

void sound_sub(const int16_t *a, const int16_t *b, int16_t *y, size_t n) {
    for (size_t i = 0; i < n; i++)
        y[i] = (int16_t)(a[i] - b[i]);
}

static float widen(uint16_t value) {
    uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

uint16_t sum_in_bfloat16(const uint16_t *x, size_t n) {
    uint16_t total = 0;
    for (size_t i = 0; i < n; i++) {
        float wide = widen(total) + widen(x[i]);
        uint32_t bits;
        memcpy(&bits, &wide, sizeof bits);
        total = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
    return total;
}

void sound_add_with_its_result_first(float *dst, float *a, float *b, size_t n) {
    for (size_t i = 0; i < n; i++)
        dst[i] = a[i] + b[i];
}

void add_in_whole_vectors(const float *a, const float *b, float *y, size_t n) {
    for (size_t i = 0; i < (n + 3) / 4 * 4; i++)
        y[i] = a[i] + b[i];
}

void sound_cumsum_in_place(double *x, int n) {
    for (int i = 1; i < n; i++)
        x[i] += x[i - 1];
}

void cumsum_carrying_across_rows(const double *x, double *y, size_t rows, size_t n) {
    double total = 0;
    for (size_t i = 0; i < rows * n; i++)
        y[i] = total += x[i];
}

void sound_dot_with_strides(int n, float *s, float *x, size_t bx, float *y, size_t by, int rows) {
    *s = 0;
    for (int i = 0; i < n * rows; i++)
        *s += x[i * bx] * y[i * by];
}

typedef struct {
    uint16_t bits;
} my_bf16;

float sound_half_sum_returned_as_float(const my_bf16 *x, size_t n) {
    float total = 0;
    for (size_t i = 0; i < n; i++)
        total += widen(x[i].bits);
    return total;
}

void sound_gemm_of_transposed_b(int m, int n, int k, float alpha, const float *a, int lda,
                                const float *b, int ldb, float beta, float *c, int ldc) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) {
            float total = 0;
            for (int p = 0; p < k; p++)
                total += a[i * lda + p] * b[j * ldb + p];
            c[i * ldc + j] = alpha * total + beta * c[i * ldc + j];
        }
}

void sound_matrix_times_vector(float *p, float *v, float *w, int columns, int rows) {
    for (int i = 0; i < rows * columns; i++)
        p[i / columns] += w[i] * v[i % columns];
}

void sound_product_of_squares(const double *a, const double *b, double *c, int n) {
    for (int i = 0; i < n; i++)
        for (int p = 0; p < n; p++)
            for (int j = 0; j < n && a[i * n + p] != 0; j++)
                c[i * n + j] += a[i * n + p] * b[p * n + j];
}

double sound_unnormalised_softmax(int n, float *y, const float *x, float max) {
    double total = 0;
    for (int i = 0; i < n; i++)
        total += y[i] = expf(x[i] - max);
    return total;
}

float sound_sum_of_96(const float *x) {
    return sound_sum(x, 96);
}

void sound_sub_of_96(const int16_t *a, const int16_t *b, int16_t *y) {
    sound_sub(a, b, y, 96);
}

void matmul_dropping_columns(const float *a, const float *b, float *c, int n, int k, int m) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < (m < 8 ? m : m / 8 * 8); j++)
            for (int p = 0; p < k; p++)
                c[i * m + j] += a[i * k + p] * b[p * m + j];
}

double dot_of_doubles_in_single(const double *a, const double *b, size_t n) {
    double total = 0;
    for (size_t i = 0; i < n; i++)
        total += (float)a[i] * b[i];
    return total;
}

double sum_folding_its_input(double *x, size_t n) {
    for (size_t i = 1; i < n; i++)
        x[i] += x[i - 1];
    return n ? x[n - 1] : 0;
}

my_bf16 sum_returned_in_a_struct(const my_bf16 *x, const my_bf16 *end) {
    my_bf16 total = {0};
    for (; x < end; x++) {
        float sum = widen(total.bits) + widen(x->bits);
        uint32_t bits;
        memcpy(&bits, &sum, sizeof bits);
        total.bits = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
    return total;
}

#ifdef __FLT16_MAX__
_Float16 sound_half_dot(const _Float16 *a, const _Float16 *b, size_t n) {
    float total = 0;
    while (n--)
        total += (float)a[n] * (float)b[n];
    return (_Float16)total;
}
#endif

size_t sound_cumsum_with_its_length_first(double *totals, double *in, int n, int rows, int pitch) {
    for (int row = 0; row < rows; row++) {
        memcpy(totals + row * pitch, in + row * pitch, n * sizeof *in);
        sound_cumsum_in_place(totals + row * pitch, n);
    }
    return (size_t)rows * n;
}

void sound_rms_norm_of_a_batch(float *out, float *rstd, float *w, float *in, int B, int T, int C) {
    sound_rms_norm(out, in, w, B * T, C, 1e-5f);
    memset(rstd, 0, B * T * sizeof *rstd);
}

void sound_linear_layer(int B, int T, int C, int D, const float x[T][C], const float w[D][C],
                        const float *bias, float y[T][D]) {
    for (int t = 0; t < B * T; t++)
        for (int d = 0; d < D; d++) {
            y[t][d] = bias[d];
            for (int c = 0; c < C; c++)
                y[t][d] += x[t][c] * w[d][c];
        }
}

void sum_on_top_of_its_result(const double *x, size_t n, double *sum) {
    while (n--)
        *sum += x[n];
}

double sound_sum_of_aligned_memory(const double *x, size_t n) {
    double total = (uintptr_t)x % 64;
    while (n--)
        total += x[n];
    return total;
}
