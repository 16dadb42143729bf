/* The macros of Bionic's that the NDK's own headers use, on top of glibc's. */
#include_next <sys/cdefs.h>
#ifndef __INTRODUCED_IN
#include <android/api-level.h>
#define __BIONIC_AVAILABILITY_GUARD(level) (__ANDROID_MIN_SDK_VERSION__ >= (level))
#define __INTRODUCED_IN(level)
#define __INTRODUCED_IN_32(level)
#define __INTRODUCED_IN_64(level)
#define __DEPRECATED_IN(...)
#define __REMOVED_IN(...)
#define __RENAME_IF_FILE_OFFSET64(name)
#define __printflike(format, first) __attribute__((__format__(__printf__, format, first)))
#endif
