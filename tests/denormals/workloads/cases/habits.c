/* Ways in which a program meets subnormals and treats the mode. */
#include <fcntl.h>
#include <math.h>
#include <opcheck.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile float subnormal = 1e-40f, normal = 1, sink;

#define FOR_SECONDS(seconds) for (clock_t until = clock() + (seconds)*CLOCKS_PER_SEC; clock() < until;)

__attribute__((noinline)) static void scale(volatile float *x) {
  for (int i = 0; i < 20000; i++) {
    sink = *x * 0.75f; /* scales */
  }
}

static void *work(void *x) {
  FOR_SECONDS(0.04) scale(x);
  return NULL;
}

static pthread_barrier_t ready;

static void *pool_work(void *x) {
  pthread_barrier_wait(&ready);
  for (int i = 0; i < 5; i++) {
    work(x);
  }
  return NULL;
}

static void with_pool(unsigned early_mode, unsigned late_mode, volatile float *x) {
  pthread_t other;
  pthread_barrier_init(&ready, NULL, 2);
  opcheck_set_flush_mode(opcheck_flush_mode() | early_mode);
  pthread_create(&other, NULL, pool_work, (void *)x);
  opcheck_set_flush_mode(opcheck_flush_mode() | late_mode);
  pool_work((void *)x);
  pthread_join(other, NULL);
}

__attribute__((noinline)) static void exponentials(float x) {
  volatile float argument = x;
  for (int i = 0; i < 2000; i++) {
    sink = expf(argument); /* calls libm */
  }
}

int main(int argc, char **argv) {
  const unsigned both = OPCHECK_FTZ | OPCHECK_DAZ;
#define IS(name) (argc == 2 && strcmp(argv[1], name) == 0)
  if (IS("plain")) {
    work((void *)&subnormal);
  } else if (IS("steady")) { /* Enough ticks for a share. */
    FOR_SECONDS(0.3) scale(&subnormal);
  } else if (IS("undoes")) {
    opcheck_set_flush_mode(0);
    work((void *)&subnormal);
  } else if (IS("guarded")) {
    OPCHECK_FLUSH_SCOPE(guard);
    work((void *)&subnormal);
  } else if (IS("late_flush")) {
    with_pool(0, both, &normal);
  } else if (IS("early_flush")) {
    with_pool(both, 0, &subnormal);
  } else if (IS("rare")) {
    FOR_SECONDS(0.2) {
      for (int i = 0; i < 20; i++) {
        scale(&normal);
      }
      sink = subnormal * 0.5f; /* seldom */
    }
  } else if (IS("after_kernel")) {
    static char buffer[1 << 22];
    const int zeros = open("/dev/zero", O_RDONLY);
    FOR_SECONDS(0.2) {
      sink = read(zeros, buffer, sizeof buffer) > 0 ? subnormal * 0.5f : 0;
    }
  } else if (IS("narrows")) {
    volatile double small = 1e-40;
    sink = (float)small;
  } else if (IS("libm")) {
    FOR_SECONDS(0.05) exponentials(-100);
  } else if (IS("to_zero")) {
    FOR_SECONDS(0.05) exponentials(-1000);
  } else if (IS("brief")) {
    while (clock() < 0.016 * CLOCKS_PER_SEC) {
      for (int i = 0; i < 20; i++) {
        scale(&normal);
      }
    }
  } else if (IS("timed")) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    printf("took %ld ns, and found %g\n", now.tv_nsec, subnormal * 1e30f);
  } else if (IS("saves")) {
    fprintf(fopen("out.txt", "w"), "%g\n", subnormal / subnormal);
    puts("done");
  } else if (IS("saves_if_nonzero")) {
    if (subnormal > 0) {
      fputs("1\n", fopen("out.txt", "w"));
    }
  } else if (IS("saves_and_fails")) {
    fprintf(fopen("out.txt", "w"), "%g\n", subnormal / subnormal);
    return subnormal > 0 ? 0 : 3;
  } else if (IS("needs")) {
    return subnormal * 1e30f > 0 ? 0 : 3;
  } else {
    return 64;
  }
  return 0;
}
