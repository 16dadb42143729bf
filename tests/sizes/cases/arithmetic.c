// Sums, tests, shifts, floats, files and relations. Judged for x86.
#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct record { uint32_t tag; size_t length; };  // expect: layout-change
struct node { struct node *next; size_t length; };  // expect: none
struct slice { const char *start; int64_t bytes; };
struct frame { int wide, tall; };
void consume(const char *, size_t);

void *terminated(uint32_t n) { return malloc(n + 1); }  // expect: size-overflow
void *joined(uint32_t a, uint32_t b) { size_t n = (size_t)a + b; return calloc(n, 1); }  // expect: size-overflow
void *paged(uint32_t n) { return malloc((n + 4095u) / 4096 * 4096); }  // expect: size-overflow
static size_t aligned(size_t n, int to) { return (n + to - 1) & -to; }  // expect: size-overflow
void *aligned_rows(uint32_t w, uint32_t h) { return malloc(aligned(w, 16) * h); }  // expect: size-overflow
int has_sign(const char *text, uint32_t n) { for (const char *s = text, *end = s + n; s < end && *s != '='; s++) if (*s < 32) return 0; return 1; }  // expect: nothing
void *from_disk(FILE *f) { uint32_t n; if (fread(&n, 4, 1, f) != 1) return NULL; return malloc(n + 8); }  // expect: size-overflow
void *decoded(const uint8_t *p) { uint32_t n = p[0] | p[1] << 8 | p[2] << 16 | (uint32_t)p[3] << 24; return malloc(n + 2); }  // expect: size-overflow
void *decoded_short(const uint8_t *p) { uint32_t n = p[0] | p[1] << 8; return malloc(n * 64 + 2); }  // expect: nothing
void *two_sizes(size_t a, size_t b) { return malloc(a + b + 1); }  // expect: nothing
void *room_left(uint32_t a, uint32_t b) { if (b > UINT32_MAX - a) return NULL; return malloc(a + b); }  // expect: nothing
void *wrap_tested(uint32_t a, uint32_t b) { uint32_t n = a + b; if (n < b) return NULL; return malloc(n); }  // expect: nothing
void *sum_builtin(uint32_t a, uint32_t b) { size_t n; return __builtin_add_overflow(a, b, &n) ? NULL : malloc(a + b); }  // expect: nothing
void *sum_in_64(uint32_t a, uint32_t b) { if ((uint64_t)a + b > SIZE_MAX) return NULL; return malloc(a + b); }  // expect: nothing
void *not_the_most(uint32_t n) { return n == UINT32_MAX ? NULL : malloc(n + 1); }  // expect: nothing
void *not_zero(uint32_t n) { uint32_t m = n + 1; return m ? malloc(m) : NULL; }  // expect: nothing
void *one_spare(uint32_t a, uint32_t b) { if (a >= UINT32_MAX - b) return NULL; return malloc(a + b + 1); }  // expect: nothing
void *in_steps(uint32_t w, uint32_t h) { if (w >= UINT32_MAX / h || w * h >= UINT32_MAX / 8) return NULL; return malloc(w * 8 * h); }  // expect: nothing
void *last_step(uint32_t w, uint32_t h) { uint32_t n = w * h; int ok = n < UINT32_MAX / 8; return ok ? malloc(w * 8 * h) : NULL; }  // expect: size-overflow
void *tested_late(uint32_t n) { uint32_t m = n + 4; return m > 4096 ? NULL : malloc(m); }  // expect: size-overflow
uint32_t only_returned(uint32_t a, uint32_t b) { return a + b; }  // expect: nothing

bool within(uint32_t at, uint32_t n, size_t size) { return at + n <= size; }  // expect: wrapping-check
int fetch(char *to, const char *from, size_t size, uint32_t n) { if (n + 16 > size) return -1; memcpy(to, from + 16, n); return 0; }  // expect: wrapping-check
int advance(const char **p, const char *end, uint32_t n) { if (*p + n > end) return -1; *p += n; return 0; }  // expect: wrapping-check
int reshape(struct frame *f, int cells, int w, int h) { if (w * h != cells) return -1; f->wide = w; f->tall = h; return 0; }  // expect: wrapping-check
void if_inside(char *to, const char *from, size_t size, uint32_t at, uint32_t n) { if (at + n <= size) memcpy(to, from + at, n); }  // expect: wrapping-check
bool within_64(uint32_t at, uint32_t n, size_t size) { return (uint64_t)at + n <= size; }  // expect: nothing
int both_ways(uint32_t at, uint32_t n, size_t size) { if (at + n > size || at + n < at) return -1; return 0; }  // expect: nothing
int has_header(const char *p, const char *end) { if (p + 8 > end) return -1; return 0; }  // expect: nothing
int next_exists(int i, int n) { if (i + 1 >= n) return 0; return 1; }  // expect: nothing
size_t bisect(const int *p, size_t a, size_t b, int k) { while (a < b) { size_t m = a + ((b - a) >> 1); if (m >= b) return 0; if (p[m] < k) a = m + 1; else b = m; } return a; }  // expect: nothing
bool is_past_middle(uint32_t a, uint32_t b, uint32_t k) { return a + (b - a) / 2 < k; }  // expect: nothing
bool is_past_half(uint32_t a, uint32_t b, uint32_t k) { return a + (b - k) / 2 < k; }  // expect: wrapping-check
float tap(const float *p, int n, int at, int k, int step) { int i = at + k * step; if (i < 0 || i >= n) return 0; return p[i]; }  // expect: nothing
int cut(char *to, char *p, size_t size, uint32_t at, uint32_t n) { uint32_t end = at + n; if (end >= size) return -1; p[end] = 0; memcpy(to, p + at, n); return 0; }  // expect: wrapping-check

void *tiles(uint32_t n, uint32_t side) { return malloc((uint32_t)(((uint64_t)n + side - 1) / side)); }  // expect: nothing
void *levels(uint32_t n, uint32_t k) { return malloc((uint32_t)((n + ((uint64_t)1 << k) - 1) >> k)); }  // expect: nothing
void *uneven(uint32_t n, uint32_t pad, uint32_t side) { return malloc((uint32_t)(((uint64_t)n + pad - 1) / side)); }  // expect: unchecked-cast

void *buckets(unsigned bits) { return calloc((size_t)1 << bits, 1); }  // expect: shift-width
void *few_buckets(unsigned bits) { return bits > 20 ? NULL : calloc((size_t)1 << bits, 1); }  // expect: nothing

void *resampled(size_t n, double rate) { return malloc((size_t)(n * rate)); }  // expect: unchecked-cast
void *seconds(const char *text) { size_t n = ceil(atof(text) * 48000); return malloc(n); }  // expect: size-truncation
void *rate_tested(double n) { if (!(n >= 0 && n < 1e9)) return NULL; return malloc(n); }  // expect: nothing
void *shrunk(uint16_t n) { return malloc(n * 0.75); }  // expect: nothing
void *powers(int n) { return malloc((size_t)pow(2, n)); }  // expect: unchecked-cast
void *octave(void) { return malloc((size_t)pow(2, 0.25)); }  // expect: none
static struct frame *box;
void place(float x, float zoom) { box->wide = (int)(x * zoom); }  // expect: none
void *box_row(void) { return malloc(box->wide); }
int rounded(float x) { return (int)(x + 0.5f); }  // expect: nothing

int64_t file_end(FILE *f) { fseek(f, 0, SEEK_END); return ftell(f); }  // expect: file-offset-width
int64_t file_bytes(int fd) { struct stat s; return fstat(fd, &s) ? -1 : s.st_size; }  // expect: file-offset-width
void go_to(int fd, int64_t at) { lseek(fd, at, SEEK_SET); }  // expect: size-truncation
bool can_seek(int fd) { return lseek(fd, 0, SEEK_SET) != -1; }  // expect: nothing

void put_size(FILE *f, size_t n) { fwrite(&n, sizeof n, 1, f); }  // expect: serialized-width
void put_record(int fd, const struct record *r) { write(fd, r, sizeof *r); }  // expect: serialized-width
long get_long(const char *in) { long n; memcpy(&n, in, sizeof n); return n; }  // expect: serialized-width
static void put(FILE *f, const void *p, size_t n) { fwrite(p, 1, n, f); }
void put_by_helper(FILE *f, long n) { put(f, &n, sizeof n); }  // expect: serialized-width
void put_fixed(FILE *f, size_t n) { uint64_t wide = n; fwrite(&wide, sizeof wide, 1, f); }  // expect: nothing
size_t hash_word(const char *in, size_t h) { size_t w; memcpy(&w, in, sizeof w); return h ^ w; }  // expect: nothing
void put_low_half(char *out, size_t n) { memcpy(out, &n, 4); }  // expect: nothing
void clone_node(char *arena, const struct node *n) { memcpy(arena, n, sizeof *n); }  // expect: nothing

size_t in_window(uint64_t at, uint64_t start, size_t span) { if (at < start || at >= start + span) return 0; return at - start; }  // expect: nothing
size_t in_wide_window(uint64_t at, uint64_t start, uint64_t span) { if (at < start || at >= start + span) return 0; return at - start; }  // expect: size-truncation
size_t past_start(uint64_t at, uint64_t start) { if (at < start) return 0; return at - start; }  // expect: size-truncation

void *duplicate(const char *p, int64_t n) { void *q = malloc(n); return memcpy(q, p, n); }  // expect: narrowing
float *squared(const float *p, int64_t n) { float *q = malloc(n * 4); for (int64_t i = 0; i < n; i++) q[i] = p[i] * p[i]; return q; }  // expect: narrowing
float *transposed(const float *p, size_t h, size_t w) { float *q = malloc(h * w * 4); for (size_t y = 0; y < h; y++) for (size_t x = 0; x < w; x++) q[x * h + y] = p[y * w + x]; return q; }  // expect: none
void hand_on(const struct slice *s) { consume(s->start, s->bytes); }  // expect: narrowing
float *gram(const float *p, size_t n) { float *q = malloc(n * n); for (size_t i = 0; i < n; i++) q[i] = p[i]; return q; }  // expect: size-overflow
void *filled(FILE *f, int64_t n) { void *q = malloc(n); fread(q, 1, n, f); return q; }  // expect: size-truncation
void *if_short(char *small, const char *p, int64_t n) { if (n < 16) return memcpy(small, p, n); return malloc(n); }  // expect: size-truncation
void *in_file(FILE *f, int64_t length) { int64_t n; if (fread(&n, 8, 1, f) != 1 || n > length) return NULL; return malloc(n); }  // expect: size-truncation
void *strided(const float *p, size_t h, size_t w) { float *q = malloc(h * w * 4); for (size_t y = 0; y < h; y++, p += w) for (size_t x = 0; x < w; x++) *q += p[x]; return q; }  // expect: none
void *running(const float *p, size_t h, size_t w) { size_t k = 0; float *q = malloc(h * w * 4); for (size_t y = 0; y < h; y++) for (size_t x = 0; x < w; x++) *q += p[k++]; return q; }  // expect: none
void *walking(const float *p, size_t h, size_t w) { float *q = malloc(h * w * 4); for (size_t y = 0; y < h; y++) for (size_t x = 0; x < w; x++) *q += *p++; return q; }  // expect: none
void *row_pairs(const float *p, size_t h, size_t w) { float *q = malloc(h * w * w); for (size_t y = 0; y < h; y++) for (size_t x = 0; x < w; x++) *q += p[y * w + x]; return q; }  // expect: size-overflow
void *outer(const float *a, const float *b, size_t m, size_t n) { float *q = malloc(m * n); for (size_t y = 0; y < m; y++) for (size_t x = 0; x < n; x++) *q += a[y] * b[x]; return q; }  // expect: size-overflow

static struct table { int64_t rows; void *cells; } *table;
static void *row_flags(void) { return malloc(table->rows); }  // expect: narrowing
void *open_table(int64_t rows) { table->rows = rows; return table->cells = malloc(rows * 8); }  // expect: size-truncation
size_t zeroed(void **p, size_t n, size_t k) { if (!(*p = calloc(n, k))) return 0; return n * k; }  // expect: none
size_t zeroed_row(void **p, size_t n, size_t k) { if (!(*p = calloc(n, 1))) return 0; return n * k; }  // expect: size-overflow
void *flag_rows(void) { return row_flags(); }

struct grid { int64_t dim0, dim1; };
int64_t grand_total(void), hash_cells(void);
size_t by_any_name(void) { return grand_total(); }  // expect: size-truncation
size_t by_another(void) { return hash_cells(); }  // expect: size-truncation
size_t index_size(unsigned a, unsigned b) { return a * b; }  // expect: size-overflow
void *numbered_field(const struct grid *g) { return g->dim0 > 9 ? NULL : malloc(g->dim1); }  // expect: size-truncation

// A loop that doubles gets as far as its goal.
void *grow_to(void *p, size_t wanted) {
  size_t capacity = 8;
  while (capacity < wanted) capacity = 2 * capacity + 1;
  return realloc(p, capacity * sizeof(double));  // expect: size-overflow
}
void *power_of_two(int n) {
  int m = 1;
  if (n > 4096) return NULL;
  while (m < n) m <<= 1;
  return malloc(m * sizeof(double));
}
void *grow_bytes(void *p, uint32_t wanted) {
  uint32_t capacity = 8;
  while (capacity < wanted) capacity *= 2;  // expect: size-overflow
  return realloc(p, capacity);
}

// A fraction scales a size down.
void *ten_milliseconds(int rate) { return malloc((size_t)(rate * 0.01) * sizeof(float)); }
void *half_a_second(int rate) { return malloc((size_t)(rate * 0.5) * 8); }  // expect: size-overflow

// The column starts of a sparse matrix count values that exist.
void *sparse_copy(const int *starts, const double *values, int columns) {
  double *copy = malloc(starts[columns] * sizeof(double));
  for (int j = 0; j < columns; j++)
    for (int k = starts[j]; k < starts[j + 1]; k++) copy[k] = values[k];
  return copy;
}
void *sparse_room(const int *starts, int columns) {
  return malloc(starts[columns] * sizeof(double));  // expect: size-overflow
}

// A zero pads a file in any width.
void pad_file(FILE *f) { long zero = 0; fwrite(&zero, sizeof zero, 1, f); }
void mark_file(FILE *f) { long one = 1; fwrite(&one, sizeof one, 1, f); }  // expect: serialized-width

// A loop that runs up to a count puts no limit on it.
void step(int);
int stride(int);
void *after_for(int n) {
  for (int i = 0; i < n; i++) step(i);
  return malloc(n * 8);  // expect: size-overflow
}
void *after_unequal(int n) {
  for (int i = 0; i != n; i++) step(i);
  return malloc(n * 8);  // expect: size-overflow
}
void *after_do(int n) {
  int i = 0;
  do step(i); while (++i < n);
  return malloc(n * 8);  // expect: size-overflow
}
void *after_while(int n) {
  for (int done = 0; done < n;) done += stride(done);
  return malloc(n * 8);  // expect: size-overflow
}
void *after_reading(const double *x, int n, double *sum) {
  for (int i = 0; i < n; i++) *sum += x[i];
  return malloc(n * n);  // expect: size-overflow
}
void *within_count(const char *text, int n) {
  int words = 0;
  while (*text) words += *text++ == ' ';
  return n > words ? NULL : malloc(n * 8);
}

// An address is kept beside a block, and never saved.
void keep_address(char *block, void *start) {
  uintptr_t address = (uintptr_t)start;
  memcpy(block - sizeof address, &address, sizeof address);
}

// Any element of a local array is one of the values that were put in it.
void *from_shape(int h, int w) {
  int shape[] = {h, w, 3};
  size_t cells = 1;
  for (int i = 0; i < 3; i++) cells *= shape[i];  // expect: size-overflow
  return malloc(cells);
}
void *from_small_shape(int h, int w, int axis) {
  int shape[] = {h, w};
  return h > 999 || w > 999 ? NULL : malloc(shape[axis] * 8);
}

// A short read is no test of a shape, and div() is no source.
int read_all(FILE *f, void *pixels, uint32_t *shape) {
  if (fread(pixels, 1, shape[0] * shape[1], f) != shape[0] * shape[1]) return -1;
  return 0;
}
void *by_quotient(void) { return malloc(div(100, 7).quot * 8); }

// A test with work on both sides chooses a method. It guards nothing.
int by_method(int *total, int have, int more) {
  if (have + more > 4096) { *total = have / 8; return 1; }
  *total = have / 2;
  return 0;
}
int within_room(int *total, int have, int more) {
  if (have + more > 4096) { *total = 0; return 1; }  // expect: wrapping-check
  *total = have / 2;
  return 0;
}

/* Below 2**32, an int is still the right request, which then fails. */
void *doubled_int(int32_t n) {
  int bytes = n > 0 ? (int)((int64_t)n * 2) : 0; /* expect: none */
  return malloc(bytes);
}

void *tripled_int(int32_t n) {
  int bytes = n > 0 ? (int)((int64_t)n * 3) : 0; /* expect: unchecked-cast */
  return malloc(bytes);
}

/* The arguments exist, so their count is small. */
void **gather(int count, ...) {
  void **all = malloc(count * sizeof *all); /* expect: none */
  va_list rest;
  va_start(rest, count);
  for (int i = 0; i < count; i++) all[i] = va_arg(rest, void *);
  va_end(rest);
  return all;
}

double *gather_some(int room, int count, va_list rest) {
  double *all = malloc(room * sizeof *all); /* expect: size-overflow */
  for (int i = 0; i < count; i++) all[i] = va_arg(rest, double);
  return all;
}

/* A pointer may not wrap, so clang drops the second test. */
int is_inside(const char *start, const char *end, unsigned at) {
  if (start + at >= end || start + at < start) return 0; /* expect: wrapping-check */
  return 1;
}

void *tile_origin(unsigned extent, unsigned step, unsigned tile) {
  return malloc(tile % (extent / step) * step); /* expect: none */
}

void solve_(const int *, double *, double *, const int *, int *, const int *, int *);

void *ask_for_workspace(double *matrix, int order) {
  int query = -1, integers, status;
  double reals;
  solve_(&order, matrix, &reals, &query, &integers, &query, &status);
  return malloc(integers * sizeof(int)); /* expect: none */
}

void get_extent(int *, int *);

void *ask_for_extent(void) {
  int width = -1, height = -1;
  get_extent(&width, &height);
  return malloc(width * sizeof(int)); /* expect: size-overflow */
}

static int is_in_table(int at, int size) { return !(at < 0 || at > size); }

int has_entry(int base, int start, int size) {
  return is_in_table(base + start, size); /* expect: none */
}

int has_room(int used, int more, int size) {
  if (used < 0 || more < 0) return 0;
  if (used + more < 0 || used + more > size) return 0; /* expect: wrapping-check */
  return 1;
}

/* Four bytes are saved on every target, unless the count is more than that. */
void save_low_half(FILE *file, int fd, size_t count, size_t rows) {
  fwrite(&count, sizeof(int), 1, file); /* expect: none */
  write(fd, &count, sizeof(int));       /* expect: none */
  fwrite(&rows, 8, 1, file);            /* expect: serialized-width */
}
