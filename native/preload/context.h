/* The floating-point state of a thread: its own, or as saved when a signal interrupted it.
 * A handler that edits the saved state changes what the thread resumes with. */
#ifndef OPCHECK_CONTEXT_H
#define OPCHECK_CONTEXT_H

/* So each file includes its own header before any of the system's. */
#define _GNU_SOURCE

#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "opcheck.h"

#define EXPORT __attribute__((visibility("default")))

/* A state is a flush mode, with these sticky flags above it. */
enum { STATE_MODE = OPCHECK_FTZ | OPCHECK_DAZ, STATE_READ_SUBNORMAL = 4, STATE_UNDERFLOWED = 8 };

#if defined(__x86_64__)
enum { FLAG_DENORMAL = 0x02, FLAG_UNDERFLOW = 0x10 };

static inline uint32_t *saved_control(ucontext_t *context) {
  return &context->uc_mcontext.fpregs->mxcsr;
}

static inline uint32_t *saved_status(ucontext_t *context) {
  return saved_control(context);
}

static inline uintptr_t saved_pc(const ucontext_t *context) {
  return (uintptr_t)context->uc_mcontext.gregs[REG_RIP];
}

static inline uint32_t own_status(void) {
  uint32_t word;
  OPCHECK_READ_CONTROL(word);
  return word;
}
#elif defined(__aarch64__)
/* FPSR.IDC is raised only while flushing. */
enum { FLAG_DENORMAL = 0x80, FLAG_UNDERFLOW = 0x08 };

/* The kernel puts this record first. */
static inline struct fpsimd_context *saved_simd(ucontext_t *context) {
  void *records = context->uc_mcontext.__reserved;
  return records;
}

static inline uint32_t *saved_control(ucontext_t *context) {
  return &saved_simd(context)->fpcr;
}

static inline uint32_t *saved_status(ucontext_t *context) {
  return &saved_simd(context)->fpsr;
}

static inline uintptr_t saved_pc(const ucontext_t *context) {
  return context->uc_mcontext.pc;
}

static inline uint32_t own_status(void) {
  uint64_t word;
  __asm__ __volatile__("mrs %0, fpsr" : "=r"(word));
  return (uint32_t)word;
}
#else
/* Not installed for any other target, but it compiles, so that build-check can analyse it. */
enum { FLAG_DENORMAL = 0, FLAG_UNDERFLOW = 0 };
uint32_t *saved_control(ucontext_t *context);
uint32_t *saved_status(ucontext_t *context);
uintptr_t saved_pc(const ucontext_t *context);
uint32_t own_status(void);
#endif

static inline unsigned flag_state(uint32_t status) {
  return ((status & FLAG_DENORMAL) ? STATE_READ_SUBNORMAL : 0u) |
         ((status & FLAG_UNDERFLOW) ? STATE_UNDERFLOWED : 0u);
}

static inline unsigned own_state(void) {
  return opcheck_flush_mode() | flag_state(own_status());
}

static inline unsigned saved_state(ucontext_t *context) {
  const uint32_t control = *saved_control(context);
  return ((control & OPCHECK_FTZ_BIT) ? OPCHECK_FTZ : 0u) |
         ((control & OPCHECK_DAZ_BIT) ? OPCHECK_DAZ : 0u) | flag_state(*saved_status(context));
}

static inline void set_saved_mode(ucontext_t *context, unsigned mode) {
  uint32_t *control = saved_control(context);
  *control &= ~(OPCHECK_FTZ_BIT | OPCHECK_DAZ_BIT);
  *control |= (mode & OPCHECK_FTZ) ? OPCHECK_FTZ_BIT : 0u;
  *control |= (mode & OPCHECK_DAZ) ? OPCHECK_DAZ_BIT : 0u;
}

static inline pid_t thread_id(void) {
  int tid = 0;
  return opcheck_to_int(syscall(SYS_gettid), &tid) ? tid : 0;
}

/* sigqueue() for one thread of this process. */
static inline bool signal_thread(pid_t tid, int number, union sigval value) {
  siginfo_t info = {.si_signo = number, .si_code = SI_QUEUE};
  info.si_pid = getpid();
  info.si_value = value;
  return syscall(SYS_rt_tgsigqueueinfo, getpid(), tid, number, &info) == 0;
}

#endif
