// Judged for win64, where long has 32 bits and pointers have 64.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

long as_long(int64_t n) { return n; }  // expect: size-truncation
unsigned long from_size(size_t n) { return (unsigned long)n; }  // expect: unchecked-cast
void *through_int(size_t n) { return malloc((int)n); }  // expect: unchecked-cast
void *longs(long a, long b) { return malloc(a * b); }  // expect: size-overflow
long address(void *p) { return (long)p; }  // expect: pointer-width
void show(size_t n) { printf("%lu", n); }  // expect: format-width
uint64_t bit(int k) { return 1UL << (k & 63); }  // expect: shift-width
size_t as_size(int64_t n) { return n; }  // expect: nothing
void *sizes(size_t a, size_t b) { return malloc(a * b); }  // expect: nothing
int is_aligned(void *p) { return ((long)p & 15) == 0; }  // expect: nothing
uintptr_t whole(void *p) { return (uintptr_t)p; }  // expect: nothing
float cell(float *p, int r, int w) { return p[r * w]; }  // expect: none
