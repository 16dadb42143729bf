"""What each audited dtype can hold."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Format:
    name: str
    width: int
    precision: int
    """Significant bits, without the sign."""
    lowest: float
    largest: float
    least: float
    """The smallest positive value."""

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def is_half(self) -> bool:
        return self.is_float and self.width == 16

    @property
    def is_signed(self) -> bool:
        return self.lowest < 0

    @property
    def roundoff(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.precision if self.is_float else 0.0

    @property
    def needed_bits(self) -> int:
        """What an accumulator for this float must keep."""
        return max(self.precision, 24)

    @property
    def carrier(self) -> str:
        """A dtype of plain numpy that holds every value, since the guest may lack ml_dtypes."""
        return "float32" if self.name == "bfloat16" else self.name

    def round(self, value: float) -> float:
        """`value` after a cast to this dtype. Floats round or overflow; integers wrap."""
        if not self.is_float:
            lowest = int(self.lowest)
            return (int(value) - lowest) % (1 << self.width) + lowest
        with np.errstate(all="ignore"):
            return float(np.array(value, np.float64).astype(self.name))

    def spans(self, value: float) -> bool:
        return self.lowest <= value <= self.largest or (self.is_float and not math.isfinite(value))


def _float(name: str) -> Format:
    info = ml_dtypes.finfo(name)  # type: ignore[no-untyped-call]
    largest, least = float(info.max), float(info.smallest_subnormal)
    return Format(name, info.bits, int(info.nmant) + 1, -largest, largest, least)


def _integer(name: str) -> Format:
    info = np.iinfo(name)
    return Format(name, info.bits, info.max.bit_length(), info.min, info.max, 1)


FLOATS = {name: _float(name) for name in ("float16", "bfloat16", "float32", "float64")}
INTEGERS = {
    name: _integer(name)
    for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
}
FORMATS = FLOATS | INTEGERS


def abbreviate(dtype: str) -> str:
    return dtype.replace("float", "f").replace("uint", "u").replace("int", "i")
