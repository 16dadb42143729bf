"""Writes the C source of the cffi extension: `python emit_binding.py OUT.c`."""

import sys
from pathlib import Path

from cffi import FFI

ffi = FFI()
ffi.cdef((Path(__file__).parent / "src" / "api.h").read_text())
ffi.set_source("opcheck._native", '#include "native.h"')
ffi.emit_c_code(sys.argv[1])
