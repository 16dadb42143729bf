/* This library turns flushing on for whichever process loads it, and for good.
 *
 *   cc -O2 -shared -fPIC -I"$(python -c 'import opcheck; print(opcheck.get_include())')" \
 *      flushes_on_load.c -o libdecay.so
 *   opcheck scan-libs libdecay.so
 */
#include <opcheck.h>
#include <stddef.h>

__attribute__((constructor)) static void speed_up(void) {
  opcheck_set_flush_mode(OPCHECK_FTZ | OPCHECK_DAZ);
}

void decay(float *x, size_t count) {
  for (size_t i = 1; i < count; i++) x[i] += 0.5f * x[i - 1];
}
