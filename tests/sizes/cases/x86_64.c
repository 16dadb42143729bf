// Judged for x86_64, which has no baseline.
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>

void *through_int(int64_t n) { return malloc((int)n); }  // expect: unchecked-cast
int returned(size_t n) { return (int)n; }  // expect: unchecked-cast
int implicit(int64_t n) { return n; }  // expect: size-truncation
void *ints(int a, int b) { return malloc(a * b); }  // expect: size-overflow
int64_t late(int a, int b) { return a * b; }  // expect: size-overflow
int checked(int64_t n) { if (n < 0 || n > INT_MAX) abort(); return (int)n; }  // expect: nothing
size_t as_size(int64_t n) { return n; }  // expect: nothing
void *sizes(size_t a, size_t b) { return malloc(a * b); }  // expect: nothing
float cell(float *p, int r, int w) { return p[r * w]; }  // expect: size-overflow
uint32_t low_half(uint64_t h) { return (uint32_t)(h ^ (h >> 32)); }  // expect: none
void clear(char *p, int w, int h) { for (int i = 0; i < w * h; i++) p[i] = 0; }  // expect: size-overflow
void rows(char *p, int w, int h) { for (int y = 0; y < h; y++) p[y * w] = 0; }  // expect: size-overflow
void counted(char *p, size_t n) { int k = n; for (int i = 0; i < k; i++) p[i] = 0; }  // expect: size-truncation
float wide_cell(float *p, int r, int w) { return p[(size_t)r * w]; }  // expect: nothing
float trace3(float *m) { float s = 0; for (int i = 0; i < 3; i++) s += m[i * 3 + i]; return s; }  // expect: nothing
void count_down(float *to, unsigned rows, unsigned columns) {
  unsigned left = rows * columns;  // expect: size-overflow
  while (left--) *to++ = 0;
}
void tail(float *p, int64_t n) {
  int64_t done = 0;
  for (; done + 8 <= n; done += 8) p[done] = 0;
  for (int i = 0, left = n - done; i < left; i++) p[done + i] = 0;
}
void masked_tail(float *p, int64_t n) {
  for (int i = 0, left = n - (n & ~7); i < left; i++) p[i] = 0;
}
void head(float *p, int64_t n) {
  for (int i = 0, most = n - (n & 7); i < most; i++) p[i] = 0;  // expect: size-truncation
}
