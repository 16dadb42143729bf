/* Reads and sets the floating-point state of another running thread, by a signal. */
#include "context.h"

#include <errno.h>
#include <limits.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

enum { VISIT_GONE = -1, VISIT_NO_ANSWER = -2, VISIT_NO_SIGNAL = -3, PATIENCE_SECONDS = 2 };

/* One visit runs at a time: the caller holds a lock. */
static struct {
  atomic_int ticket; /* Taken by the handler, or withdrawn by the caller: never both. */
  int mode;
  bool clear_flag;
  unsigned found;
  sem_t answered;
} visit;

static void on_visit(int number, siginfo_t *info, void *context) {
  (void)number;
  int ticket = info->si_value.sival_int;
  if (info->si_code != SI_QUEUE || !atomic_compare_exchange_strong(&visit.ticket, &ticket, -1)) {
    return;
  }
  const int error = errno;
  visit.found = saved_state(context);
  if (visit.mode >= 0) {
    set_saved_mode(context, (unsigned)visit.mode);
  }
  if (visit.clear_flag) {
    *saved_status(context) &= ~(uint32_t)FLAG_DENORMAL;
  }
  sem_post(&visit.answered);
  errno = error;
}

/* Claims a real-time signal that the program has no use for, or returns 0. The handler stays, so
 * that a signal which arrives after its visit was given up does nothing. */
EXPORT int opcheck_visit_signal(void) {
  for (int number = SIGRTMAX - 2; number >= SIGRTMIN; number--) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) != 0) {
      continue;
    }
    if (action.sa_sigaction == on_visit) {
      return number;
    }
    if (action.sa_handler == SIG_DFL) {
      action.sa_sigaction = on_visit;
      action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
      /* Unlike sigfillset, this includes the C library's own signals. By those, the next visit
       * tells a thread that has yet to leave the handler from one that blocks signals for good. */
      memset(&action.sa_mask, 0xff, sizeof action.sa_mask);
      if (sigaction(number, &action, NULL) == 0) {
        return number;
      }
    }
  }
  return 0;
}

static int await_answer(pid_t tid, int ticket) {
  for (int waited_ms = 0;; waited_ms++) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 1000000;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    if (sem_timedwait(&visit.answered, &until) == 0) {
      return (int)visit.found;
    }
    const bool gone = syscall(SYS_tgkill, getpid(), tid, 0) != 0;
    int expected = ticket;
    if ((gone || waited_ms > 1000 * PATIENCE_SECONDS) &&
        atomic_compare_exchange_strong(&visit.ticket, &expected, -1)) {
      return gone ? VISIT_GONE : VISIT_NO_ANSWER;
    }
  }
}

/* Returns the state that thread `tid` was in, or a negative VISIT_ code. A negative `mode` leaves
 * its mode alone. `clear_flag` lowers its STATE_READ_SUBNORMAL. */
EXPORT int opcheck_visit(pid_t tid, int mode, bool clear_flag) {
  static int last_ticket;
  const int number = opcheck_visit_signal();
  if (number == 0) {
    return VISIT_NO_SIGNAL;
  }
  last_ticket = last_ticket % (INT_MAX - 1) + 1;
  sem_init(&visit.answered, 0, 0);
  visit.mode = mode;
  visit.clear_flag = clear_flag;
  atomic_store(&visit.ticket, last_ticket);
  if (!signal_thread(tid, number, (union sigval){.sival_int = last_ticket})) {
    return errno == ESRCH ? VISIT_GONE : VISIT_NO_ANSWER;
  }
  return await_answer(tid, last_ticket);
}

/* Whether the calling thread has read a subnormal since it last asked. */
EXPORT bool opcheck_take_own_flag(void) {
  const uint32_t status = own_status();
  if (!(status & FLAG_DENORMAL)) {
    return false;
  }
  const opcheck_control_word cleared = status & ~(uint32_t)FLAG_DENORMAL;
#if defined(__x86_64__)
  OPCHECK_WRITE_CONTROL(cleared);
#elif defined(__aarch64__)
  __asm__ __volatile__("msr fpsr, %0" : : "r"(cleared));
#endif
  return true;
}
