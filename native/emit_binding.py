"""Writes the C source of the cffi extension: `python emit_binding.py OUT.c`."""

import sys
from pathlib import Path

from cffi import FFI

ffi = FFI()
for header in ("src/api.h", "shapes/probe.h"):
    ffi.cdef((Path(__file__).parent / header).read_text())
ffi.set_source("opcheck._native", '#include "native.h"\n#include "probe.h"')
ffi.emit_c_code(sys.argv[1])
