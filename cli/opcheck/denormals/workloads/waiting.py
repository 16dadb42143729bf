"""Tells a thread that spins, waiting for work, from one that works.

An idle pool can spin on every core. Counted as time, that would shrink each share with the size of
the machine.
"""

import functools
import os
import re
from contextlib import suppress

from opcheck.binary.symbolizer import Address

_OPENMP = re.compile(r"lib[gi]?omp\d*[-.]")
_LOOK_BACK = 8
# A tick lands just after the slow instruction, or after a one-byte pop or ret behind it:
# pause or sched_yield's syscall on x86-64, and yield or isb on AArch64.
_SPINS = tuple(map(bytes.fromhex, ("f390", "b8180000000f05", "3f2003d5", "df3f03d5")))


@functools.cache
def is_spin(code: Address) -> bool:
    if _OPENMP.match(os.path.basename(code.library)):
        return True
    if code.offset >= _LOOK_BACK and os.path.isfile(code.library):
        with suppress(OSError), open(code.library, "rb", buffering=0) as file:
            before = os.pread(file.fileno(), _LOOK_BACK, code.offset - _LOOK_BACK)
            return before.endswith(_SPINS) or before[:-1].endswith(_SPINS)
    return False
