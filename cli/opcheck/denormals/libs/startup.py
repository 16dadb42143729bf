"""What a library's start-up code does to the mode, found without running it."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from opcheck.binary.demangling import demangle, short_symbol
from opcheck.denormals.libs.elf import SPAN, NotCoveredError
from opcheck.denormals.libs.image import Image
from opcheck.denormals.libs.tracing.reach import INSTRUCTION_SETS, can_set_mode
from opcheck.denormals.libs.tracing.space import Space
from opcheck.denormals.libs.tracing.state import CallPath
from opcheck.denormals.libs.tracing.tracer import STEP_LIMIT, StartupTracer, TooLongError
from opcheck.errors import OpcheckError

_FAST_MATH_NAME = "set_fast_math"
_FAST_MATH_BYTES = 32
"""gcc's constructor is a leaf, and reaches its write of the mode within this many bytes."""


class FlushCause(enum.StrEnum):
    FAST_MATH = "fast-math"
    LIKELY_FAST_MATH = "likely fast-math"
    """A stripped constructor that looks like the compiler's, as a hand-written one may."""
    CONSTRUCTOR = "constructor"
    MODULE_INIT = "module init"


@dataclass(frozen=True)
class Flush:
    modes: tuple[str, ...]
    """ftz, daz or both."""
    always: bool
    cause: FlushCause
    chain: tuple[str, ...]
    """The functions from the constructor to the one that writes the mode."""
    compilers: tuple[str, ...]


def examine(images: Sequence[Image]) -> Flush | None:
    """None if the library leaves flushing off. `images` is the library, then its dependencies."""
    if not any(map(can_set_mode, images)):
        return None
    library, space, isa = images[0], Space(images), INSTRUCTION_SETS[images[0].machine]
    pointers = library.constructors() + library.legacy_constructors()
    entries = [address for pointer in pointers if (address := space.bind(pointer, SPAN))]
    if (initializer := library.module_initializer()) is not None:
        initializer += SPAN
    tracer = StartupTracer(space, isa)
    try:
        mode = tracer.run(entries, initializer)
    except TooLongError:
        raise OpcheckError(
            f"its start-up code takes over {STEP_LIMIT:,} steps to trace: try --import"
        ) from None
    register = mode.register
    modes = tuple(name for name, mask in isa.flush_bits.items() if register.ones & mask)
    if mode.setter is None or not modes:
        # A guard often restores an unknown value, because only some paths saved it.
        if not mode.undone and any(~register.known & mask for mask in isa.flush_bits.values()):
            raise NotCoveredError("the mode that it sets is known only at run time: try --import")
        if tracer.lost:
            raise NotCoveredError("its start-up code could not be followed: try --import")
        return None
    always = any(register.ones & register.known & mask for mask in isa.flush_bits.values())
    if mode.setter[0] in (initializer, *tracer.stages):
        cause = FlushCause.MODULE_INIT
    else:
        cause = _cause(library, mode.setter, sets_both=always and len(modes) == 2)
    chain = tuple(_name(space, function) for function in mode.setter[::2])
    return Flush(modes, always, cause, chain, tuple(library.compilers()))


def _cause(library: Image, site: CallPath, *, sets_both: bool) -> FlushCause:
    name = library.function_name(site[0] % SPAN)
    if name == _FAST_MATH_NAME and len(site) == 2:
        return FlushCause.FAST_MATH
    if name is None and sets_both and len(site) == 2 and 0 <= site[1] - site[0] < _FAST_MATH_BYTES:
        return FlushCause.LIKELY_FAST_MATH
    return FlushCause.CONSTRUCTOR


def _name(space: Space, address: int) -> str:
    image, offset = space.images[address // SPAN - 1], address % SPAN
    symbol = image.function_name(offset)
    name = short_symbol(demangle(symbol)) if symbol else f"{offset:#x}"
    return name if image is space.images[0] else f"{name} in {image.path.name}"
