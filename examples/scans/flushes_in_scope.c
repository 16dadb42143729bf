/* The repair of flushes_on_load.c: the kernel flushes while it runs, and puts the mode back. */
#include <opcheck.h>
#include <stddef.h>

void decay(float *x, size_t count) {
  OPCHECK_FLUSH_SCOPE(guard);
  for (size_t i = 1; i < count; i++) x[i] += 0.5f * x[i - 1];
}
