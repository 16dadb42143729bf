/* Start-up code of many kinds. -DNAME picks one; those named FIRES_* leave flushing on. */
#define _GNU_SOURCE
#include <fenv.h>
#include <pthread.h>
#include <stdlib.h>

#define START __attribute__((constructor)) static void start(void)
#define APART __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))

#ifdef __x86_64__
#define FLUSH 0x8040u
#define FTZ 0x8000u
#define ROUND_UP 0x4000u
#define DEFAULT 0x1f80u
#define CONTROL(env) (env).__mxcsr
INLINE unsigned get(void) { return __builtin_ia32_stmxcsr(); }
INLINE void set(unsigned mode) { __builtin_ia32_ldmxcsr(mode); }
#else
#define FLUSH (1u << 24)
#define FTZ FLUSH
#define ROUND_UP (1u << 22)
#define DEFAULT 0u
#define CONTROL(env) (env).__fpcr
INLINE unsigned get(void) {
    unsigned long mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
INLINE void set(unsigned mode) { __asm__ volatile("msr fpcr, %0" : : "r"((unsigned long)mode)); }
#endif

volatile float table[64];
APART static void work(void) {
    for (int i = 0; i < 64; i++) table[i] = table[i] * 0.5f + (float)rand();
}
APART static unsigned read_mode(void) { return get(); }
APART static void write_mode(unsigned mode) { set(mode); }
APART static void flush(void) { set(get() | FLUSH); }
APART void exported_flush(void) { set(get() | FLUSH); }
APART void configure(int on) { set(on ? get() | FLUSH : get() & ~FLUSH); }

#if defined FIRES_DIRECT
START { set(get() | FLUSH); }
#elif defined FIRES_FTZ_ONLY
START { set((get() & ~FTZ) | FTZ); }
#elif defined FIRES_CONSTANT
START { set(DEFAULT | FLUSH); }
#elif defined FIRES_TAIL_CALL
START { flush(); }
#elif defined FIRES_THROUGH_PLT
START { exported_flush(); work(); }
#elif defined FIRES_DEEP
APART static void third(void) { work(); flush(); }
APART void second(void) { third(); work(); }
APART static void first(void) { second(); }
START { work(); first(); work(); }
#elif defined FIRES_ACCESSORS
APART unsigned with_flush(unsigned mode) { return mode | FLUSH; }
START { write_mode(with_flush(read_mode())); }
#elif defined FIRES_ARGUMENT
START { configure(1); }
#elif defined FIRES_MASK_IN_DATA
unsigned mask = FLUSH;
START { work(); set(get() | mask); }
#elif defined FIRES_AFTER_A_CHECK
static int supported;
APART void detect(int *answer) { work(); *answer = rand() >= 0; }
START {
    int local = 0;
    detect(&local);
    detect(&supported);
    if (local && supported) flush();
}
#elif defined FIRES_UNLESS_OPTED_OUT
START { if (!getenv("KERNELS_KEEP_SUBNORMALS")) flush(); }
#elif defined FIRES_FENV
START {
    fenv_t env;
    fegetenv(&env);
    CONTROL(env) |= FLUSH;
    fesetenv(&env);
}
#elif defined FIRES_HELD_AND_CHANGED
START { fenv_t env; feholdexcept(&env); CONTROL(env) |= FLUSH; feupdateenv(&env); }
#elif defined FIRES_ONCE
static pthread_once_t once = PTHREAD_ONCE_INIT;
START { work(); pthread_once(&once, flush); }
#elif defined FIRES_POINTER_TABLE
APART static void nothing(void) { table[0] = 0; }
void (*hooks[])(void) = {nothing, flush, nothing, 0};
START { for (int i = 0; hooks[i]; i++) hooks[i](); }
#elif defined FIRES_THREAD_LOCAL_HOOK
__thread void (*hook)(void);
APART void run_hook(void) { hook(); }
START { hook = flush; run_hook(); }
#elif defined FIRES_HOOKS_ON_THE_HEAP
struct hooks { void (*first)(void), (*second)(void); };
APART void run_hooks(struct hooks *h) { h->first(); h->second(); }
START {
    struct hooks *h = malloc(sizeof *h);
    h->first = work;
    h->second = exported_flush;
    run_hooks(h);
}
#elif defined FIRES_SAVED_FOR_UNLOAD
static unsigned saved;
START { saved = get(); set(saved | FLUSH); }
__attribute__((destructor)) static void stop(void) { set(saved); }
#elif defined FIRES_THEN_ROUNDS
START { flush(); work(); set(get() | ROUND_UP); fesetround(FE_TONEAREST); }
#elif defined FIRES_AFTER_A_GUARD
START {
    unsigned saved = get();
    flush();
    work();
    set(saved);
    if (rand() >= 0) flush();
}
#elif defined FIRES_IN_A_SWITCH
APART void select_mode(int kind) {
    switch (kind) {
    case 0: table[3] = 1; break;
    case 1: work(); table[1] = 2; break;
    case 2: table[9] = rand(); break;
    case 3: flush(); break;
    case 4: table[7] = 7; work(); break;
    case 5: srand(5); break;
    }
}
START { select_mode(3); }
#elif defined SILENT_ORDINARY_FUNCTION
START { work(); }
#elif defined SILENT_SAVE_AND_RESTORE
START { unsigned saved = read_mode(); work(); write_mode(saved); }
#elif defined SILENT_GUARD
START { unsigned saved = get(); flush(); work(); set(saved); }
#elif defined SILENT_GUARD_IN_A_STRUCT
struct guard { int active; unsigned saved; };
APART void enter(struct guard *g) {
    g->active = rand() >= 0;
    if (g->active) { g->saved = get(); flush(); }
}
APART void leave(struct guard *g) { if (g->active) set(g->saved); }
START { struct guard g; for (int i = 0; i < 20; i++) { enter(&g); work(); leave(&g); } }
#elif defined SILENT_GUARD_AROUND_A_SWITCH
START {
    unsigned saved = get();
    flush();
    switch (rand() & 7) {
    case 0: table[3] = 1; break;
    case 1: work(); table[1] = 2; break;
    case 2: table[9] = rand(); break;
    case 3: table[4] = table[2]; break;
    case 4: table[7] = 7; work(); break;
    case 5: srand(5); break;
    case 6: srand(rand()); break;
    case 7: table[8] = table[1] * 3; break;
    default: __builtin_unreachable();
    }
    set(saved);
}
#elif defined SILENT_THREAD_LOCAL_GUARD
__thread unsigned saved;
APART void leave(void) { set(saved); }
START { saved = get(); flush(); work(); leave(); }
#elif defined SILENT_FENV_GUARD
START { fenv_t env; fegetenv(&env); flush(); work(); fesetenv(&env); }
#elif defined SILENT_HELD_AND_RESTORED
START { fenv_t env; feholdexcept(&env); flush(); work(); feupdateenv(&env); }
#elif defined SILENT_DEFAULT_ENV
START { flush(); work(); fesetenv(FE_DFL_ENV); }
#elif defined SILENT_ROUNDING
START { set(get() | ROUND_UP); fesetround(FE_TONEAREST); }
#elif defined SILENT_CLEARS
START { set(get() & ~FLUSH); }
#elif defined SILENT_ARGUMENT
START { configure(0); }
#elif defined SILENT_ONLY_READS
int flushing;
START { flushing = (get() & FLUSH) == FLUSH; set(get()); }
#elif defined SILENT_OPT_IN
START { if (getenv("KERNELS_FLUSH")) flush(); }
#elif defined SILENT_DISABLED
int enabled = 0;
START { if (enabled) flush(); }
#elif defined SILENT_REGISTERS_A_CALLBACK
void (*callback)(void);
START { callback = flush; atexit(exported_flush); }
#elif defined SILENT_OWN_THREAD
static void *pool(void *unused) { flush(); return unused; }
START { pthread_t thread; pthread_create(&thread, 0, pool, 0); pthread_join(thread, 0); }
#elif defined SILENT_NEXT_TO_AN_ABORT
__attribute__((noreturn)) APART static void die(void) { work(); abort(); }
APART void check(void) { if (rand() < 0) die(); }
void after_check(void) { set(get() | FLUSH); }
START { check(); }
#elif defined SILENT_UNDONE_BY_THE_NEXT
static unsigned saved;
__attribute__((constructor(200))) static void early(void) { saved = get(); flush(); }
START { set(saved); }
#endif
