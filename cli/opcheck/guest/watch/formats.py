"""What each dtype can hold, in plain Python."""

import math
import sys
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Format:
    kind: str
    """bool, int, float or complex."""
    digits: int
    """Bits of precision."""
    least: float
    greatest: float
    smallest_normal: float = 1

    @cached_property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def roundoff(self) -> float:
        return math.ldexp(1, -self.digits) if self.is_inexact else 0.0

    @property
    def smallest(self) -> float:
        return math.ldexp(self.smallest_normal, 1 - self.digits) if self.is_inexact else 1

    def holds(self, other: "Format") -> bool:
        """Whether every value of `other` is one of this format."""
        if _KINDS.index(other.kind) > _KINDS.index(self.kind):
            return False
        in_range = self.least <= other.least and other.greatest <= self.greatest
        return in_range and other.digits <= self.digits

    def convert(self, value: float) -> float:
        """`value` as this format stores it: rounded to nearest, or cut and wrapped."""
        if isinstance(value, float) and not math.isfinite(value):
            return value
        if not self.is_inexact:
            return (int(value) - self.least) % (self.greatest - self.least + 1) + self.least
        if abs(value) <= sys.float_info.max:
            step = max(math.ldexp(1, math.frexp(value)[1] - self.digits), self.smallest)
            rounded = round(value / step) * step
            if abs(rounded) <= self.greatest:
                return rounded
        return math.inf if value > 0 else -math.inf

    def loses(self, value: float) -> bool:
        """Whether a scalar overflows, wraps or fades away here. Plain rounding is no loss."""
        size = abs(value)
        if not self.is_inexact:
            # Adding -1 to an unsigned array wraps twice, and is right.
            in_range = self.least <= value <= self.greatest or size <= self.greatest
            return not in_range or value != int(value)
        if self.smallest_normal <= size <= self.greatest or not 0 < size < math.inf:
            return False
        stored = self.convert(value)
        return math.isinf(stored) or abs(stored - value) > _FADED * size


_KINDS = ("bool", "int", "float", "complex")
# 1e-6 is subnormal in float16 and 1% off, yet still does its job as an epsilon.
_FADED = 0.1


def _binary(kind: str, digits: int, exponent: int) -> Format:
    greatest = math.ldexp(2 - math.ldexp(1, 1 - min(digits, 53)), exponent)
    return Format(kind, digits, -greatest, greatest, math.ldexp(1, 1 - exponent))


FORMATS = {
    "bool": Format("bool", 1, 0, 1),
    **{f"int{n}": Format("int", n - 1, -(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in (8, 16, 32, 64)},
    **{f"uint{n}": Format("int", n, 0, 2**n - 1) for n in (8, 16, 32, 64)},
    "float8_e4m3fn": Format("float", 4, -448.0, 448.0, 2.0**-6),
    "float8_e5m2": _binary("float", 3, 15),
    "float16": _binary("float", 11, 15),
    "bfloat16": _binary("float", 8, 127),
    "float32": _binary("float", 24, 127),
    "float64": _binary("float", 53, 1023),
    # A long double's range is cut to that of Python's floats, which are all that it is asked about.
    "float128": _binary("float", 64, 1023),
    "complex32": _binary("complex", 11, 15),
    "complex64": _binary("complex", 24, 127),
    "complex128": _binary("complex", 53, 1023),
    "complex256": _binary("complex", 64, 1023),
}
