#ifndef OC_NATIVE_H
#define OC_NATIVE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "api.h"

#endif
