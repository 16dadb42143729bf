// What a value is used for decides the rule. Judged for x86.
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { size_t size; float *data; } buffer;
typedef struct { void *(*allocate)(size_t); } hooks;
struct header { uint32_t magic; uint64_t count; };  // expect: layout-change
struct padded { uint32_t magic, spare; uint64_t count; };  // expect: nothing
struct in_memory { uint32_t magic; uint64_t count; };  // expect: nothing
void saved(FILE *f, struct header *h, struct padded *p) { fwrite(h, sizeof *h, 1, f); fwrite(p, sizeof *p, 1, f); }
void take(size_t), take_int(int), take_wide(int64_t), use(float *);
void *pool_alloc(void *, size_t);
size_t total;

void stored(buffer *b, int64_t n) { b->size = n; }  // expect: size-truncation
void global(int64_t n) { total = n; }  // expect: size-truncation
void passed(int64_t n) { take(n); }  // expect: size-truncation
long as_long(int64_t n) { return n; }  // expect: size-truncation
void on_stack(int64_t n) { float a[n]; use(a); }  // expect: size-truncation
void *grown(void *p, int64_t n) { return realloc(p, n * sizeof(float)); }  // expect: size-truncation
void *counted(int64_t n) { return calloc(n, 4); }  // expect: size-truncation
void *aligned(int64_t n) { size_t s = n; return malloc((s + 63) & ~63u); }  // expect: size-truncation
void *chosen(int64_t n, int c) { size_t s = 16; if (c) s = n; return malloc(s); }  // expect: size-truncation
buffer literal(int64_t n) { return (buffer){.size = n}; }  // expect: size-truncation
size_t added(const int64_t *d, int k) { size_t s = 0; while (k--) s += d[k]; return s; }  // expect: size-truncation
static inline size_t unused(int64_t n) { return n; }  // expect: size-truncation
inline size_t unused_c99(int64_t n) { return n; }  // expect: size-truncation
void as_size(int64_t n) { take((int)n); }  // expect: unchecked-cast
void *as_unsigned(uint64_t n) { return malloc((uint32_t)n); }  // expect: unchecked-cast
void *implicit_int(int64_t n) { int k = n; return malloc(k); }  // expect: unchecked-cast

float subscript(const float *p, int64_t i) { return p[i]; }  // expect: narrowing
float *offset(float *p, int64_t r, int64_t w) { return p + r * w; }  // expect: narrowing
float cast_index(const float *p, int64_t i) { return p[(size_t)i]; }  // expect: narrowing
void copy(float *d, const float *s, int64_t n) { memcpy(d, s, n * sizeof(float)); }  // expect: narrowing
void save(FILE *f, const float *s, int64_t n) { fwrite(s, 4, n, f); }  // expect: narrowing
static void clear(float *p, size_t n) { for (size_t i = 0; i < n; i++) p[i] = 0; }
void cleared(float *p, int64_t n) { clear(p, n); }  // expect: narrowing
void each(int64_t n) { for (int64_t i = 0; i < n; i++) take(i); }  // expect: narrowing
size_t no_floor(int64_t n) { return n > 100 ? 100 : n; }  // expect: narrowing
void stays_int(int64_t n) { take_int((int)n); }  // expect: nothing
float int_index(const float *p, int64_t i) { return p[(int)i]; }  // expect: nothing
float small_index(const float *p, int64_t i) { return p[i & 7]; }  // expect: nothing
size_t mixed(uint64_t h) { h ^= h >> 33; h *= 0xff51afd7ed558ccdULL; return (size_t)h; }  // expect: none
size_t bucket(uint64_t key, size_t n) { return (size_t)key % n; }  // expect: none
size_t low_byte(uint64_t v) { return (size_t)v & 0xff; }  // expect: none
size_t djb(const char *s) { size_t h = 5381; while (*s) h = h * 33 + *s++; return h; }  // expect: none
size_t combine(size_t a, size_t b) { return (a * 0x9e3779b1u) ^ b; }  // expect: none
size_t distance(const char *a, const char *b) { int64_t d = b - a; return d; }  // expect: none
size_t from_int(int n) { int64_t w = n; return w; }  // expect: none

void *ints(int w, int h) { return malloc(w * h); }  // expect: size-overflow
void *scaled(size_t n) { return malloc(n * sizeof(double)); }  // expect: size-overflow
void *by_shift(size_t n) { return malloc(n << 3); }  // expect: size-overflow
void *pooled(void *pool, size_t a, size_t b) { return pool_alloc(pool, a * b); }  // expect: size-overflow
void *hooked(hooks *h, size_t a, size_t b) { return h->allocate(a * b); }  // expect: size-overflow
size_t area(size_t a, size_t b) { return a * b; }  // expect: size-overflow
size_t int_area(int a, int b) { return a * b; }  // expect: size-overflow
size_t numel(const size_t *d, int k) { size_t n = 1; while (k--) n *= d[k]; return n; }  // expect: size-overflow
void cast_late(int a, int b) { take_wide((int64_t)(a * b)); }  // expect: size-overflow
int64_t bytes_late(int n) { return n * 8; }  // expect: size-overflow
void remember(buffer *b, size_t r, size_t c) { b->size = r * c; }  // expect: size-overflow
void later(buffer *b) { b->data = malloc(b->size); }
uint64_t five_gib(void) { return 5UL * 1024 * 1024 * 1024; }  // expect: size-overflow
const size_t limit = (size_t)8 * 1024 * 1024 * 1024;  // expect: size-overflow
long signed_gib(void) { return 4L * 1024 * 1024 * 1024; }  // expect: size-overflow
size_t literal_size(void) { return 5000000000; }  // expect: size-truncation
uint64_t four_gib(void) { return 4ULL * 1024 * 1024 * 1024; }  // expect: nothing
size_t all_ones(void) { return SIZE_MAX / 4 + (size_t)-1; }  // expect: nothing
int plain_int(int a, int b) { return a * b; }  // expect: nothing
float cell(const float *p, size_t r, size_t w, size_t c) { return p[r * w + c]; }  // expect: nothing
size_t flat(size_t r, size_t w, size_t c) { return r * w + c; }  // expect: none
void wipe(float *p, size_t r, size_t c) { memset(p, 0, r * c * sizeof(float)); }  // expect: none

void print_long(uint64_t n) { printf("%lu", n); }  // expect: format-width
void print_size(int64_t n) { printf("%zu", n); }  // expect: format-width
void print_long_long(size_t n) { printf("%llu", n); }  // expect: format-width
int scan(int64_t *n) { return scanf("%ld", n); }  // expect: format-width
void print_right(int64_t n, size_t s) { printf("%" PRId64 " %zu", n, s); }  // expect: nothing
void print_same_width(size_t s, int64_t n) { printf("%lu %lld", s, n); }  // expect: nothing
void print_wrong_everywhere(long long n) { printf("%d", n); }  // expect: nothing

int exponent(unsigned m, unsigned e) { return (1UL << (((m & 0xfff) >> 8) + (e & 31))) > m; }  // expect: nothing
size_t top_half(size_t x) { return x >> 32; }  // expect: shift-width
uint64_t mask(int k) { return (1UL << k) - 1; }  // expect: shift-width
uint64_t looped(void) { uint64_t m = 0; for (int i = 0; i < 64; i++) m |= 1UL << i; return m; }  // expect: shift-width
uint64_t wide_bit(int k) { return 1ULL << (k & 63); }  // expect: nothing
unsigned long low_bit(int k) { return 1UL << (k & 31); }  // expect: nothing
unsigned long word_bit(unsigned k) { return 1UL << (k % (8 * sizeof(long))); }  // expect: nothing
size_t portable(size_t x) { if (sizeof(x) > 4) x |= x >> 32; return x; }  // expect: nothing
size_t power(int k) { return (size_t)1 << k; }  // expect: shift-width

void *to_pointer(uint64_t h) { return (void *)h; }  // expect: pointer-width
void *through_uintptr(uint64_t h) { return (void *)(uintptr_t)h; }  // expect: any
void *there_and_back(void *p) { uint64_t h = (uintptr_t)p; return (void *)h; }  // expect: nothing
void *checked_handle(uint64_t h) { return h <= UINTPTR_MAX ? (void *)h : NULL; }  // expect: nothing
