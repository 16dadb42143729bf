/* Right on x86_64. On a 32-bit target, a 65536 x 16385 grid gets 262144 bytes. */
#include <stdint.h>
#include <stdlib.h>

float *new_grid(const int64_t *dims, int rank) {
  size_t bytes = sizeof(float);
  for (int d = 0; d < rank; d++) {
    bytes *= dims[d];
  }
  return malloc(bytes);
}

float *new_row(int64_t width) {
  /* The cast silences the compiler, and checks nothing. */
  return calloc((size_t)width, sizeof(float));
}
