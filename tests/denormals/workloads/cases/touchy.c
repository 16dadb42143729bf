/* Programs that a careless sampler would kill or change. Each prints what it observes. */
#define _GNU_SOURCE
#include <errno.h>
#include <fenv.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

static volatile float subnormal = 1e-40f, small = 1e-20f, zero = 0, sink;

static double cpu_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Long enough for several ticks, on any CPU. */
#define AWHILE for (double until = cpu_seconds() + 0.04; cpu_seconds() < until;)

static void burst(void) {
  for (int i = 0; i < 2000; i++) {
    sink = subnormal * 0.75f;
    sink = small * small;
  }
}

static void *work(void *unused) {
  AWHILE burst();
  printf("%a %a\n", subnormal * 0.75f, small * small);
  fflush(stdout);
  return unused;
}

static sigjmp_buf recovery;

static void recover(int number, siginfo_t *info, void *context) {
  (void)context;
  siglongjmp(recovery, number * 100 + abs(info->si_code));
}

static void catch(int number, int flags) {
  struct sigaction action = {.sa_sigaction = recover, .sa_flags = SA_SIGINFO | flags}, old;
  sigaction(number, &action, &old);
  printf("was default %d\n", old.sa_handler == SIG_DFL);
  sigaction(number, NULL, &old);
  printf("is mine %d\n", old.sa_sigaction == recover);
}

#define TRY(statement)                          \
  do {                                          \
    const int caught = sigsetjmp(recovery, 1);  \
    if (!caught) {                              \
      statement;                                \
    }                                           \
    printf("%s: %d\n", #statement, caught);     \
  } while (0)

static void own_handler(void) {
  volatile int one = 1, none = 0;
  catch(SIGFPE, 0);
  TRY(work(NULL));
  TRY(one = (one + 6) / none);
  TRY(raise(SIGFPE));
  TRY(work(NULL));
}

static void small_alternate_stack(void) {
  static char memory[3][8192];
  sigaltstack(&(stack_t){.ss_sp = memory[1], .ss_size = sizeof memory[1]}, NULL);
  catch(SIGFPE, SA_ONSTACK);
  TRY(work(NULL));
  printf("overrun %d\n", memcmp(memory[0], memory[2], sizeof memory[0]) != 0);
}

static void own_traps(void) {
  catch(SIGFPE, 0);
  work(NULL);
  TRY((feenableexcept(FE_DIVBYZERO), work(NULL), sink = subnormal / zero));
  TRY((feenableexcept(FE_UNDERFLOW), sink = small * small));
}

static void old_flag(void) {
  volatile long double wide = 3;
  work(NULL);
  feenableexcept(FE_UNDERFLOW);
  printf("%Lg %d\n", wide / 2, fetestexcept(FE_UNDERFLOW) != 0);
}

static void own_faults(void) {
  catch(SIGSEGV, 0);
  catch(SIGTRAP, 0);
  pthread_t other;
  pthread_create(&other, NULL, work, NULL);
  volatile int missed = 0;
  int *volatile nowhere = NULL;
  AWHILE {
    missed += sigsetjmp(recovery, 1) ? 0 : (*nowhere = 1);
    missed += sigsetjmp(recovery, 1) ? 0 : raise(SIGTRAP) + 1;
  }
  pthread_join(other, NULL);
  printf("missed %d\n", missed);
}

static void dies(void) {
  work(NULL);
  raise(SIGFPE);
}

static void old_style_handler(void) {
  printf("was default %d\n", signal(SIGFPE, SIG_IGN) == SIG_DFL);
  work(NULL);
  raise(SIGFPE);
  printf("was ignored %d\n", signal(SIGFPE, SIG_DFL) == SIG_IGN);
  work(NULL);
}

static void *work_and_show_mask(void *unused) {
  sigset_t set;
  work(NULL);
  pthread_sigmask(SIG_BLOCK, NULL, &set);
  printf("blocked %d\n", sigismember(&set, SIGFPE));
  sigpending(&set);
  printf("pending %d\n", sigismember(&set, SIGFPE));
  return unused;
}

static void blocked(void) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
  work_and_show_mask(NULL);
  pthread_t other;
  pthread_create(&other, NULL, work_and_show_mask, NULL);
  pthread_join(other, NULL);
  int number;
  kill(getpid(), SIGFPE);
  sigwait(&all, &number);
  printf("waited for %d\n", number);
}

static void system_calls(void) {
  int interrupted = 0;
  for (int i = 0; i < 300; i++) {
    for (double until = cpu_seconds() + 2e-4; cpu_seconds() < until;) {
      burst();
    }
    interrupted += nanosleep(&(struct timespec){0, 100000}, NULL) != 0;
    interrupted += i % 10 == 0 && poll(NULL, 0, 5) != 0;
  }
  printf("interrupted %d\n", interrupted);
}

static void keeps_errno(void) {
  int changed = 0;
  AWHILE {
    errno = EDOM;
    burst();
    changed += *(volatile int *)&errno != EDOM;
  }
  printf("changed %d\n", changed);
}

/* An exact subnormal result traps, but must not raise the underflow flag, nor lower it. */
static void flags(void) {
  volatile float least = 0x1p-126f;
  int wrong = 0;
  AWHILE {
    feclearexcept(FE_ALL_EXCEPT);
    for (int i = 0; i < 500; i++) {
      sink = least * 0.5f;
    }
    wrong += fetestexcept(FE_ALL_EXCEPT) != 0;
    sink = small * small;
    for (int i = 0; i < 500; i++) {
      sink = least * 0.5f;
    }
    wrong += !fetestexcept(FE_UNDERFLOW);
  }
  printf("wrong %d\n", wrong);
}

/* Nearly all of the time goes to <fenv.h>, so that ticks fall in the middle of it. */
static void flag_races(void) {
  int wrong = 0;
  for (int round = 0; round < 5; round++) {
    AWHILE {
      for (int i = 0; i < 1000; i++) {
        sink = small * small;
        wrong += !fetestexcept(FE_UNDERFLOW);
        feclearexcept(FE_UNDERFLOW);
        wrong += fetestexcept(FE_UNDERFLOW) != 0;
      }
    }
  }
  printf("wrong %d\n", wrong);
}

/* An instruction that overwrites its own operand shows whether stepping ran it twice. */
static void accumulates(void) {
  float total = 0;
  for (long i = 0; i < 3000000; i++) {
    float x = small;
    x *= x;
    total += x * 1e30f + expf(-100 - zero);
  }
  printf("%a\n", total);
}

static void forks(void) {
  for (int again = 0; again < 2; again++) {
    const pid_t child = fork();
    if (child == 0) {
      work(NULL);
      if (again) {
        execl("/proc/self/exe", "touchy", "plain", (char *)NULL);
      }
      _exit(7);
    }
    int status;
    waitpid(child, &status, 0);
    printf("status %d\n", status);
    fflush(stdout);
  }
  printf("system %d\n", system("exit 3"));
}

static sem_t called;

static void on_timer(union sigval unused) {
  work(unused.sival_ptr);
  sem_post(&called);
}

static int c11_work(void *unused) {
  work(unused);
  return -5;
}

static void odd_threads(void) {
  timer_t timer;
  sem_init(&called, 0, 0);
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = on_timer};
  timer_create(CLOCK_MONOTONIC, &event, &timer);
  timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL);
  sem_wait(&called);
  thrd_t other;
  int result;
  thrd_create(&other, c11_work, NULL);
  thrd_join(other, &result);
  printf("result %d\n", result);
}

static void closes_everything(void) {
  for (int descriptor = 3; descriptor < 256; descriptor++) {
    close(descriptor);
  }
  work(NULL);
  printf("next descriptor %d\n", dup(1));
}

/* As in hand-written kernels, the unwind table does not know of the push. */
static void wrong_unwind_table(void) {
#if defined(__x86_64__)
  float square(float);
  __asm__(".pushsection .text.square,\"ax\"\nsquare: .cfi_startproc\npush $8\nmulss %xmm0, %xmm0\n"
          "pop %rax\nret\n.cfi_endproc\n.popsection");
  AWHILE sink = square(subnormal);
#endif
}

static void plain(void) {
  printf("%s %s\n", program_invocation_short_name, getenv("PATH"));
  work(NULL);
}

int main(int argc, char **argv) {
#define SCENE(name) {#name, name}
  const struct {
    const char *name;
    void (*play)(void);
  } scenes[] = {
      SCENE(plain),       SCENE(own_handler),       SCENE(small_alternate_stack),
      SCENE(own_traps),   SCENE(own_faults),        SCENE(old_style_handler),
      SCENE(dies),        SCENE(blocked),           SCENE(system_calls),
      SCENE(keeps_errno), SCENE(closes_everything), SCENE(wrong_unwind_table),
      SCENE(flags),       SCENE(accumulates),       SCENE(forks),
      SCENE(odd_threads), SCENE(old_flag), SCENE(flag_races),
  };
  for (size_t i = 0; argc == 2 && i < sizeof scenes / sizeof *scenes; i++) {
    if (strcmp(argv[1], scenes[i].name) == 0) {
      scenes[i].play();
      puts("done");
      return 0;
    }
  }
  return 64;
}
