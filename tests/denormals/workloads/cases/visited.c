/* Sets the mode of a thread that is already running, through libopcheck_visit. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int opcheck_visit(pid_t tid, int mode, bool clear_flag);

static atomic_int tid, visited;

static void *work(void *unused) {
  (void)unused;
  tid = (int)syscall(SYS_gettid);
  while (!visited) {
  }
  volatile float small = 1e-20f, square = small * small;
  return square == 0 ? "flushed" : "not flushed";
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, work, NULL);
  while (!tid) {
  }
  const int was = opcheck_visit(tid, 3, false), is = opcheck_visit(tid, -1, false);
  visited = 1;
  void *outcome;
  pthread_join(thread, &outcome);
  printf("was %d, is %d, %s\n", was, is, (char *)outcome);
  return 0;
}
