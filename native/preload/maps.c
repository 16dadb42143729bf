/* Logs the executable mappings, so that addresses can be named after the process has gone.
 * It reads /proc itself, since the loader's functions are not safe in a signal handler. */
#include "preload.h"

#include <fcntl.h>
#include <string.h>

enum { RESCAN_PAUSE_NS = 200000000 };

static struct {
  uint64_t start, end;
} known[4096];
static atomic_size_t known_count;
static atomic_flag scanning = ATOMIC_FLAG_INIT;
static _Atomic uint64_t last_scan;

void maps_forget(void) {
  known_count = 0;
  atomic_flag_clear(&scanning);
}

static bool is_known(uint64_t start, uint64_t end) {
  const size_t count = known_count;
  for (size_t i = 0; i < count; i++) {
    if (known[i].start <= start && end <= known[i].end) {
      return true;
    }
  }
  return false;
}

static uint64_t take_hex(const char **text) {
  uint64_t value = 0;
  for (;; ++*text) {
    const char digit = **text;
    if (digit >= '0' && digit <= '9') {
      value = value << 4 | (uint64_t)(digit - '0');
    } else if (digit >= 'a' && digit <= 'f') {
      value = value << 4 | (uint64_t)(digit - 'a' + 10);
    } else {
      return value;
    }
  }
}

static const char *next_field(const char *text) {
  text += strcspn(text, " ");
  return text + strspn(text, " ");
}

/* "start-end perms offset device inode path" */
static void take_line(const char *line) {
  const char *permissions = next_field(line);
  if (strlen(permissions) < 4 || permissions[2] != 'x') {
    return;
  }
  const uint64_t start = take_hex(&line);
  line++;
  const uint64_t end = take_hex(&line);
  if (is_known(start, end) || known_count == COUNT(known)) {
    return;
  }
  line = next_field(permissions);
  const uint64_t fields[] = {start, end, take_hex(&line)};
  const char *path = next_field(next_field(next_field(line)));
  log_write(RECORD_MAP, fields, COUNT(fields), path, strlen(path));
  known[known_count].start = start;
  known[known_count].end = end;
  known_count++;
}

static void scan(void) {
  static char chunk[16384], line[4352];
  /* Not open() and read(), where a pending pthread_cancel would end the thread. */
  const long file = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
  if (file < 0) {
    return;
  }
  size_t length = 0;
  for (long got; (got = syscall(SYS_read, file, chunk, sizeof chunk)) > 0;) {
    for (long i = 0; i < got; i++) {
      if (chunk[i] == '\n') {
        line[length] = '\0';
        take_line(line);
        length = 0;
      } else if (length < sizeof line - 1) {
        line[length++] = chunk[i];
      }
    }
  }
  syscall(SYS_close, file);
}

void maps_describe(uintptr_t pc, bool certain) {
  if (is_known(pc, pc + 1)) {
    return;
  }
  const uint64_t now = nanoseconds(CLOCK_MONOTONIC);
  const bool urgent = certain && known_count < COUNT(known);
  if ((urgent || now - last_scan > RESCAN_PAUSE_NS) && !atomic_flag_test_and_set(&scanning)) {
    last_scan = now;
    scan();
    atomic_flag_clear(&scanning);
  }
}
