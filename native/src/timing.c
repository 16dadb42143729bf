/* Running a kernel under a chosen mode. */
#include <time.h>

#include "fp_mode.h"
#include "opcheck.h"

bool oc_run(oc_kernel kernel, const oc_call *call, unsigned mode) {
  fp_state saved;
  fp_enter(&saved, mode);
  const bool accepted = kernel(call);
  fp_leave(&saved);
  return accepted;
}

static void repeat(oc_kernel kernel, const oc_call *call, size_t repeats) {
  for (size_t i = 0; i < repeats; i++) {
    kernel(call);
  }
}

double oc_seconds_per_run(oc_kernel kernel, const oc_call *call, unsigned mode, size_t repeats) {
  struct timespec start, end;
  fp_state saved;
  fp_enter(&saved, mode);
  /* Untimed: fills the caches and wakes the wide vector units. */
  repeat(kernel, call, repeats / 4);
  clock_gettime(CLOCK_MONOTONIC, &start);
  repeat(kernel, call, repeats);
  clock_gettime(CLOCK_MONOTONIC, &end);
  fp_leave(&saved);
  const double whole = (double)(end.tv_sec - start.tv_sec);
  return (whole + 1e-9 * (double)(end.tv_nsec - start.tv_nsec)) / (double)repeats;
}

bool oc_meets_subnormals(oc_kernel kernel, const oc_call *call) {
  /* Under FTZ even an exact subnormal result raises underflow. */
  fp_state saved;
  fp_enter(&saved, OPCHECK_FTZ);
  kernel(call);
  const bool met = fp_met_subnormal();
  fp_leave(&saved);
  return met;
}
