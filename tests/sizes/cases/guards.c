// Checks that are enough, beside near misses that are not. Judged for x86.
#include <assert.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "opcheck.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define CHECK(x) do { if (__builtin_expect(!(x), 0)) die(#x); } while (0)
#define CAST(type, x) ((type)(x))

typedef struct { int64_t count, dims[4]; size_t bytes; int rank; } tensor;
typedef ptrdiff_t offset_t;
_Noreturn void die(const char *);
void note(const char *), visit(tensor *), fill(int64_t *), take(size_t);
int64_t tensor_numel(const tensor *), read_length(FILE *);

void *early(int64_t n) { if (n < 0 || n > INT_MAX) return NULL; return malloc(n); }  // expect: none
void *nested(int64_t n) { if (n >= 0) { if (n <= SIZE_MAX) return malloc(n); } return NULL; }  // expect: none
void *macro(int64_t n) { CHECK(n >= 0 && n <= INT32_MAX); return malloc((size_t)n); }  // expect: none
void *asserted(uint64_t n) { assert(n <= SIZE_MAX); return malloc(n); }  // expect: size-truncation
void *jumped(uint64_t n) { if (n > SIZE_MAX) goto fail; return malloc(n); fail: return NULL; }  // expect: none
void *flagged(uint64_t n) { bool ok = n <= SIZE_MAX; note(""); return ok ? malloc(n) : NULL; }  // expect: none
void *high_half(uint64_t n) { if (n >> 32) return NULL; return malloc(n); }  // expect: none
void *high_mask(uint64_t n) { if (n & ~(uint64_t)SIZE_MAX) return NULL; return malloc(n); }  // expect: none
void *both(uint64_t a, uint64_t b) { if ((a | b) > 0xffff) return NULL; return malloc(a * b); }  // expect: none
void *clamp(uint64_t n) { if (n > 4096) n = 4096; return malloc(n); }  // expect: none
void *least(uint64_t n) { return malloc(MIN(n, 1 << 20)); }  // expect: none
void *rest(uint64_t n, size_t room) { return malloc(n < room ? n : room); }  // expect: none
void *modulo(uint64_t n, size_t block) { return malloc(n % block); }  // expect: none
void *shifted(uint64_t n) { return malloc(n >> 32); }  // expect: none
void *chained(uint64_t a, uint64_t b) { if (a > b || b > SIZE_MAX) return NULL; return malloc(a); }  // expect: none
void *summed(int64_t a, int64_t b) { if (a < 0 || b < 0 || a + b > INT_MAX) return NULL; return malloc(a); }  // expect: none
void *by_case(int64_t n) { switch (n) { case 8: case 16: return malloc(n); default: return NULL; } }  // expect: none
void *if_wanted(uint64_t n, int want) { if (want && n > SIZE_MAX) die(""); note(""); return want ? malloc(n) : NULL; }  // expect: none
void *field(tensor *t) { if (t->count > INT_MAX) return NULL; visit(t); return malloc(t->count); }  // expect: none
void *getter(tensor *t) { if (tensor_numel(t) > INT_MAX) return NULL; return malloc(tensor_numel(t)); }  // expect: none
void *afterwards(uint64_t n) { size_t s = (size_t)n; if (s != n) return NULL; return malloc(s); }  // expect: none
void *before_use(uint64_t n) { size_t s = n; if (n > SIZE_MAX) return NULL; return malloc(s); }  // expect: none
bool stored_first(uint64_t n, size_t *out) { *out = (size_t)n; return *out == n; }  // expect: none
void *in_one(uint64_t n) { if ((size_t)n != n) return NULL; return malloc((size_t)n); }  // expect: none
void *via_macro(uint64_t n) { if (n > SIZE_MAX) return NULL; return malloc(CAST(size_t, n)); }  // expect: none
void *int_trip(int64_t n) { int k = (int)n; if (k != n || k < 0) return NULL; return malloc(k); }  // expect: none

static bool fits(int64_t n) { return n >= 0 && n <= INT_MAX; }
static int status(int64_t n) { if (n < 0) return -1; if (n > INT_MAX) return -2; return 0; }
static void require(uint64_t n) { if (n > SIZE_MAX) { fprintf(stderr, "too large"); exit(1); } }
static void give_up(void) { note(""); exit(1); }
static size_t small(int64_t n) { return n; }  // expect: none
static size_t any(int64_t n) { return n; }  // expect: size-truncation
void *predicate(int64_t n) { return fits(n) ? malloc(n) : NULL; }  // expect: none
void *coded(int64_t n) { int rc = status(n); if (rc != 0) return NULL; return malloc(n); }  // expect: none
void *signed_code(int64_t n) { if (status(n) < 0) return NULL; return malloc(n); }  // expect: none
void *required(uint64_t n) { require(n); return malloc(n); }  // expect: none
void *gave_up(uint64_t n) { if (n > SIZE_MAX) give_up(); return malloc(n); }  // expect: none
void *callers(int64_t n) { take(small(n & 255)); take(any(16)); return malloc(any(n)); }

void *builtin(size_t a, size_t b) { size_t n; return __builtin_mul_overflow(a, b, &n) ? NULL : malloc(n); }  // expect: none
void *builtin_wide(int64_t a, int64_t b) { size_t n; if (__builtin_mul_overflow(a, b, &n)) return NULL; return malloc(n); }  // expect: none
void *builtin_add(int64_t a) { size_t n; if (__builtin_add_overflow(a, 0, &n)) return NULL; return malloc(n); }  // expect: none
void *builtin_again(size_t a, size_t b) { size_t n; if (__builtin_mul_overflow(a, b, &n)) return NULL; return malloc(a * b); }  // expect: none
void *element(size_t n) { if (n > SIZE_MAX / sizeof(float)) return NULL; return malloc(n * sizeof(float)); }  // expect: none
void *element_wide(int64_t n) { if (n < 0 || (uint64_t)n > SIZE_MAX / sizeof(float)) return NULL; return malloc((size_t)n * sizeof(float)); }  // expect: none
void *three(size_t a, size_t b) { if (b && a > SIZE_MAX / sizeof(float) / b) return NULL; return malloc(sizeof(float) * a * b); }  // expect: none
void *mirrored(size_t a, size_t b) { if (a == 0 || SIZE_MAX / a < b) return NULL; return malloc(a * b); }  // expect: none
void *undone(size_t a, size_t b) { size_t n = a * b; if (a != 0 && n / a != b) return NULL; return malloc(n); }  // expect: none
void *in_64(size_t a, size_t b) { if ((uint64_t)a * b > SIZE_MAX) return NULL; return malloc(a * b); }  // expect: none
void *in_double(size_t a, size_t b) { if ((double)a * b > SIZE_MAX) return NULL; return malloc(a * b); }  // expect: none
void *wide_divided(int64_t a, int64_t b) { if (a <= 0 || b <= 0 || a > INT_MAX / b) return NULL; return malloc(a * b); }  // expect: none
void *two_limits(int w, int h) { if (w > 16384 || h > 16384) return NULL; return malloc(w * h * 4); }  // expect: none
void *shorts(uint16_t w, uint8_t h) { return malloc(w * h * sizeof(float)); }  // expect: none
void *halves(int n) { return malloc(n * sizeof(uint16_t)); }  // expect: none
void *zeroed(size_t a) { return calloc(a, sizeof(float)); }  // expect: none
void *text(const char *s) { return malloc(2 * strlen(s) + 1); }  // expect: none
int64_t widened_first(int a, int b) { return (int64_t)a * b; }  // expect: none
size_t each_step(const int64_t *d, int rank) { int64_t n = 1; for (int i = 0; i < rank; i++) { n *= d[i]; if (n > INT_MAX) die(""); } return n; }  // expect: none
size_t each_division(const size_t *d, int rank) { size_t n = 1; for (int i = 0; i < rank; i++) { if (d[i] && n > SIZE_MAX / d[i]) die(""); n *= d[i]; } return n; }  // expect: none
void all_first(const int64_t *d, size_t *out, int rank) { for (int i = 0; i < rank; i++) if (d[i] < 0 || d[i] > INT_MAX) die(""); for (int i = 0; i < rank; i++) out[i] = d[i]; }  // expect: none

void *fix_size(int64_t n) { size_t s; return opcheck_to_size(n, &s) ? malloc(s) : NULL; }  // expect: none
void *fix_int(int64_t n) { int k; return opcheck_to_int(n, &k) ? malloc(k) : NULL; }  // expect: none
void *fix_then_cast(int64_t n) { size_t s; if (!opcheck_to_size(n, &s)) return NULL; return malloc((size_t)n); }  // expect: none
void *fix_product(size_t a, size_t b) { size_t n; if (!opcheck_size_mul(a, b, &n) || !opcheck_size_mul(n, 4, &n)) return NULL; return malloc(n); }  // expect: none

void *other(int64_t n, int64_t m) { if (m > INT_MAX) return NULL; return malloc(n); }  // expect: size-truncation
void *only_sign(int64_t n) { if (n <= 0) return NULL; return malloc(n); }  // expect: size-truncation
void *only_logged(int64_t n) { if (n > INT_MAX) note("large"); return malloc(n); }  // expect: size-truncation
void *too_late(int64_t n) { void *p = malloc(n); if (n > INT_MAX) die(""); return p; }  // expect: size-truncation
void *inverted(int64_t n) { if (n < INT_MAX) return NULL; return malloc(n); }  // expect: size-truncation
void *off_by_one(uint64_t n) { if (n > (1ULL << 32)) return NULL; return malloc(n); }  // expect: size-truncation
void *one_branch(int64_t n, int strict) { if (strict && n > INT_MAX) return NULL; return malloc(n); }  // expect: size-truncation
void *and_for_or(int64_t n) { if (n < 0 && n > INT_MAX) return NULL; return malloc(n); }  // expect: size-truncation
void *changed(int64_t n, int64_t k) { if (n > INT_MAX) return NULL; n *= k; return malloc(n); }  // expect: size-truncation
void *refilled(int64_t n) { if (n > INT_MAX) return NULL; fill(&n); return malloc(n); }  // expect: size-truncation
void *read_twice(FILE *f) { if (read_length(f) > INT_MAX) return NULL; return malloc(read_length(f)); }  // expect: size-truncation
void *scanned(FILE *f) { uint64_t n = 0; if (fread(&n, 8, 1, f) != 1) return NULL; return malloc(n); }  // expect: size-truncation
void *each_fits(int64_t a, int64_t b) { if (!fits(a) || !fits(b)) return NULL; return malloc(a * b); }  // expect: size-truncation
void *cut_first(int64_t n) { size_t s = (size_t)n; if (s > 1000) return NULL; return malloc(s); }  // expect: unchecked-cast
void *vacuous(int64_t n) { if ((size_t)n > SIZE_MAX) return NULL; return malloc((size_t)n); }  // expect: unchecked-cast
void *self_trip(int64_t n) { size_t s = (size_t)n; if (s != (size_t)n) return NULL; return malloc(s); }  // expect: unchecked-cast
void *wrapped_test(size_t a, size_t b) { if (a * b > 1000000) return NULL; return malloc(a * b); }  // expect: size-overflow
void *forgot_size(size_t a, size_t b) { if (b && a > SIZE_MAX / b) return NULL; return malloc(a * b * 4); }  // expect: size-overflow
void *wrong_pair(size_t a, size_t b, size_t c) { if (b && a > SIZE_MAX / b) return NULL; return malloc(a * c); }  // expect: size-overflow
void *unheeded(size_t a, size_t b) { size_t n; if (__builtin_mul_overflow(a, b, &n)) note(""); return malloc(a * b); }  // expect: size-overflow
void *sum_of_checked(const int64_t *d, int rank) { int64_t n = 1; for (int i = 0; i < rank; i++) { CHECK(fits(d[i])); n *= d[i]; } return malloc(n); }  // expect: size-truncation
void until_bad(const int64_t *d, size_t *out, int rank) { for (int i = 0; i < rank; i++) if (d[i] > INT_MAX) break; for (int i = 0; i < rank; i++) out[i] = d[i]; }  // expect: size-truncation
offset_t signed_alias(uint64_t n) { if (n > UINT32_MAX) die(""); return (offset_t)n; }  // expect: unchecked-cast

// An allocator that multiplies has refused what cannot fit.
void *after_calloc(size_t n, void **a) { *a = calloc(n, 8); return malloc(n * 4); }
void *after_rows(size_t n, size_t m, void **a) { *a = calloc(n, m); return malloc(n * m); }
void *after_bytes(size_t n, void **a) {
  *a = calloc(n, 1);
  return malloc(n * 4);  // expect: size-overflow
}
void *before_calloc(size_t n, void **a) {
  void *first = malloc(n * 4);  // expect: size-overflow
  return *a = calloc(n, 8), first;
}

// A tested product bounds one of smaller factors.
void *bit_rows(unsigned w, unsigned h) {
  return h && w > 0x7fffffff / h ? NULL : malloc((w + 7) / 8 * h);
}
void *with_margin(uint16_t w, uint16_t h) {
  return (int64_t)w * (h + 8) * 2 > 0x7fffffff ? NULL : malloc((size_t)w * ((size_t)h + 8) * 2);
}

// A message in place of an error code.
void *with_message(uint32_t n, const char **out) {
  const char *error = NULL;
  if (n > 4096) error = "too large";
  else if (n == 0) error = "empty";
  return (*out = error) ? NULL : malloc(n * 8);
}
void *with_other_message(uint32_t n, const char **out) {
  const char *error = n == 0 ? "empty" : NULL;
  return (*out = error) ? NULL : malloc(n * 8);  // expect: size-overflow
}

// A divisor is no larger than what it divides, unless that is 0.
void *by_groups(uint32_t channels, uint32_t groups) {
  if (channels < 1 || channels > 4096 || channels % groups != 0) return NULL;
  return malloc(groups * 8);
}
void *by_any_groups(uint32_t channels, uint32_t groups) {
  if (channels > 4096 || channels % groups != 0) return NULL;
  return malloc(groups * 8);  // expect: size-overflow
}

// A count of records, times their width, is no more than the bytes that they came from.
void *records(size_t bytes, unsigned width) { return malloc(bytes / (width + 1) / 4 * width * 4); }
void *wider_records(size_t bytes, unsigned width) {
  return malloc(bytes / (width + 1) / 4 * width * 8);  // expect: size-overflow
}
void *narrow_records(size_t bytes, unsigned width) {
  return malloc(bytes / (width - 1) * width);  // expect: size-overflow
}
