/* faulty.c with the fixes that its findings suggest. A size that does not fit gives NULL. */
#include <stdint.h>
#include <stdlib.h>

#include "opcheck.h"

float *new_grid(const int64_t *dims, int rank) {
  size_t bytes = sizeof(float);
  for (int d = 0; d < rank; d++) {
    if (!opcheck_size_mul(bytes, dims[d], &bytes)) {
      return NULL;
    }
  }
  return malloc(bytes);
}

float *new_row(int64_t width) {
  size_t count;
  return opcheck_to_size(width, &count) ? calloc(count, sizeof(float)) : NULL;
}
