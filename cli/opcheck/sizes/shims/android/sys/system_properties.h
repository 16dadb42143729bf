/* Android's system properties. The NDK's own header does not parse beside glibc's. */
#pragma once
#include <stdint.h>
#include <sys/cdefs.h>

#define PROP_NAME_MAX 32
#define PROP_VALUE_MAX 92

__BEGIN_DECLS
typedef struct prop_info prop_info;
int __system_property_get(const char *, char *);
int __system_property_set(const char *, const char *);
const prop_info *__system_property_find(const char *);
void __system_property_read_callback(const prop_info *,
                                     void (*)(void *, const char *, const char *, uint32_t), void *);
__END_DECLS
