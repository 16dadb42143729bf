/* An echo whose tail never quite dies: rounding holds it among the subnormals for good.
 *
 *   cc -O2 -g faulty.c -o echo
 *   opcheck bench-denormals -- ./echo
 */
#include <stdio.h>

enum { DELAY = 64, SAMPLES = 10000000 };

static float line[DELAY];

static float echo_of_a_click(void) {
  float peak = 0;
  for (int i = 0; i < DELAY; i++) {
    line[i] = 1;
  }
  for (int i = 0; i < SAMPLES; i++) {
    const float out = line[i % DELAY] *= 0.9f;
    peak = out > peak ? out : peak;
  }
  return peak;
}

int main(void) {
  printf("peak %g\n", echo_of_a_click());
  return 0;
}
