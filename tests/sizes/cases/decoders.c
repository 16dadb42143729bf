// What file readers and decoders do with sizes.
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

void *terminated(uint32_t n) {
  n++;  // expect: size-overflow
  return malloc(n);
}
void *block(FILE *f) { return malloc((size_t)1 << fgetc(f)); }  // expect: shift-width
void *record(FILE *f) { return malloc(fgetc(f) * 1024 + 8); }
void *samples(double seconds) {
  return calloc(lround(seconds * 44100), 2);  // expect: size-truncation
}
int peek(int fd, void *to, int64_t at) { return pread(fd, to, 4, at); }  // expect: size-truncation

int has_shape(const uint32_t *dims, int rank, size_t count) {
  size_t total = 1;
  for (int i = 0; i < rank; i++) total *= dims[i];  // expect: wrapping-check
  return total == count ? 0 : -1;
}
int skip(const char *at, const char *end, uint32_t n) {
  const char *next = &at[n];  // expect: wrapping-check
  if (next > end) return -1;
  return 0;
}
int skip_short(const char *at, const char *end, uint32_t n) {
  if (at + n > end || n > 4096) return -1;
  return 0;
}
void *floats(uint32_t w, uint32_t h) {
  if (w > SIZE_MAX / h) return NULL;
  return malloc(w * h * 4);  // expect: size-overflow
}
static int product_fits(int a, int b) { return a >= 0 && b >= 0 && (b == 0 || a <= INT_MAX / b); }
void *tiles(int rows, int across, uint8_t wide) {
  if (across < 0 || across > 1000) return NULL;
  return product_fits(rows, across * wide) ? malloc(rows * (across * wide)) : NULL;
}

struct shape { int rank, dims[4]; float *data; };
static int count_of(const struct shape *s) {
  int n = 1;
  for (int i = 0; i < s->rank; i++) n *= s->dims[i];  // expect: size-overflow
  return n;
}
void *small_copy(const struct shape *s) {
  return count_of(s) > 4096 ? NULL : calloc(count_of(s), 4);
}

struct bits { size_t queue; unsigned used; };
void drop(struct bits *b, unsigned n) { b->queue <<= n; }
size_t top(struct bits *b, unsigned n) { return n > 32 ? 0 : b->queue >> (32 - n); }
void take(struct bits *b) { b->used += 8; }
void *spent(struct bits *b) { return malloc(b->used * 2); }

int seek(size_t *at, size_t size, int step) {
  int64_t next = (int64_t)size + step;
  if (next < 0) return -1;
  *at = (size_t)next;
  return 0;
}

struct entry { int id; size_t length; };
struct chapter { struct entry first; int pages; };
void save(FILE *f, struct chapter *c) { fwrite(c, sizeof *c, 1, f); }  // expect: serialized-width
void save_count(FILE *f, size_t n) {
  const char *bytes = (const char *)&n;
  fwrite(bytes, sizeof n, 1, f);  // expect: serialized-width
}

void *verified(size_t n, size_t size) {
  size_t bytes = n * size;
  return bytes != (double)n * size ? NULL : malloc(bytes);
}
void *verified_in_64_bits(size_t n, size_t size) {
  size_t bytes = n * size;
  return bytes == (uint64_t)n * size ? malloc(bytes) : NULL;
}
void *verified_wrongly(size_t n, size_t size) {
  size_t bytes = n * size;  // expect: size-overflow
  return bytes != (double)n * n ? NULL : malloc(bytes);
}

static uint64_t big_endian(FILE *f, int bytes) {
  uint64_t n = 0;
  for (int i = 0, c; i < bytes; i++) {
    if ((c = getc(f)) == EOF) return 0;
    n = n << 8 | c;
  }
  return n;
}
void *short_tag(FILE *f) { return malloc(big_endian(f, 2)); }
void *long_tag(FILE *f) { return malloc(big_endian(f, 8)); }  // expect: size-truncation
void *eight_bytes(const uint8_t *p) {
  uint64_t n = 0;
  for (int i = 0; i < 8; i++) n = n << 8 | p[i];
  return malloc(n);  // expect: size-truncation
}
void *after_a_float_test(double scale, int64_t n) {
  if (!isfinite(scale) || !isnormal(scale)) return NULL;
  return malloc(n);  // expect: size-truncation
}

void *list_of(int capacity) {
  if (capacity <= 0 || capacity > 1000000) capacity = 20;
  return calloc(capacity, 4);
}
void *clamped_list_of(int capacity) { return calloc(capacity > 1000000 ? 1000000 : capacity, 4); }
void *hinted_tiles(int nx, int ny) { return list_of(nx * ny); }
void *clamped_tiles(int nx, int ny) { return clamped_list_of(nx * ny); }  // expect: size-overflow

struct padding { size_t left, right; };
struct margins { uint32_t left, right; };
void *padded(struct padding p) { return malloc(p.left + p.right); }
void *framed(struct margins m) { return malloc(m.left + m.right); }  // expect: size-overflow
void *workspace(void *given, size_t room, uint32_t a, uint32_t b, uint32_t c) {
  size_t bytes = a * b * c * 4;  // expect: size-overflow
  if (given && bytes > room) return NULL;
  return given ? given : malloc(bytes);
}

void *in_record(int64_t at) { return malloc(at - at / 2880 * 2880); }
void *to_next_block(int64_t n) { return malloc((n + 15) / 16 * 16 - n); }
void *half_left(int64_t n) { return malloc(n - n / 16 * 8); }  // expect: size-truncation

void *varint(const uint8_t *p) {
  uint64_t n = 0;
  for (int shift = 0;; shift += 7) {
    n |= (uint64_t)(*p & 127) << shift;
    if (*p++ < 128) return malloc(n);  // expect: size-truncation
  }
}
void *from_the_heap(FILE *f) {
  int *dims = malloc(8);
  return fread(dims, 4, 2, f) ? malloc(dims[0] * dims[1]) : NULL;  // expect: size-overflow
}
void *mapped(int fd) {
  const uint32_t *head = mmap(NULL, 8, PROT_READ, MAP_PRIVATE, fd, 0);
  return malloc(head[1] * 8);  // expect: size-overflow
}
void *anonymous(void) {
  const uint32_t *zeros = mmap(NULL, 8, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return malloc(zeros[1] * 8);
}
size_t bucket(uint64_t hash, size_t count) { return (size_t)hash & (count - 1); }
void halves(uint64_t n, unsigned long *low, unsigned long *high) { *low = n, *high = n >> 32; }
long nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;  // expect: narrowing
}
