/* A 32-bit Linux program without a C library, which would take a minute to build on first use.
 * It reads oc_shape records from stdin, and writes an oc_shape_answer for each. */
#include "opcheck.h"
#include "probe.h"

#if defined(__linux__) && defined(__i386__)
enum { EXIT = 1, READ = 3, WRITE = 4 };

static long system_call(long number, long first, void *second, long third) {
  __asm__ __volatile__("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
  return number;
}
#elif defined(__linux__) && defined(__arm__)
enum { EXIT = 1, READ = 3, WRITE = 4 };

static long system_call(long number, long first, void *second, long third) {
  register long r0 __asm__("r0") = first;
  register void *r1 __asm__("r1") = second;
  register long r2 __asm__("r2") = third;
  register long r7 __asm__("r7") = number;
  __asm__ __volatile__("svc 0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r7) : "memory");
  return r0;
}
#else
#define NO_SYSTEM_CALLS
#endif

#ifndef NO_SYSTEM_CALLS
void _start(void) {
  static oc_shape shape;
  static oc_shape_answer answer;
  while (system_call(READ, 0, &shape, sizeof shape) == sizeof shape) {
    oc_probe_shape(&shape, &answer);
    system_call(WRITE, 1, &answer, sizeof answer);
  }
  system_call(EXIT, 0, NULL, 0);
}
#endif
