"""From the options to a list of what to time."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from opcheck import names
from opcheck.errors import OpcheckError
from opcheck.kernels.bound import OPERAND_COUNTS
from opcheck.kernels.isas import AVAILABLE, WIDEST
from opcheck.kernels.modes import distinct_modes

DTYPES = ("float32", "float64")
DENSITIES = (0.01, 0.1, 0.5, 1.0)
SIZE = 1024
"""Four float64 arrays of this size fit the first-level cache."""
SIZES = range(1, 2**22 + 1)
SECONDS = 4.0
MOST_SECONDS_EACH = 0.5
"""The most time for one kernel without --budget. More would not change a verdict."""

_STEMS = {kernel: kernel.partition("-")[0] for kernel in (*OPERAND_COUNTS, "cancel")}
KERNELS = names.plain([*_STEMS.values(), *_STEMS])
"""A primitive's bare name, such as mul, stands for both of its forms."""

ISAS: names.Aliases = {
    "scalar": (),
    "sse2": ("sse",),
    "avx2": (),
    "avx512": ("avx-512", "avx512f"),
    "neon": ("asimd",),
    "all": (),
}


@dataclass(frozen=True)
class Variant:
    kernel: str
    dtype: str
    isa: str

    def __str__(self) -> str:
        return f"{self.kernel}({self.dtype}, {self.isa})"


@dataclass(frozen=True)
class SurveyPlan:
    variants: tuple[Variant, ...]
    densities: tuple[float, ...]
    """Ascending."""
    modes: tuple[str, ...]
    size: int
    seconds_each: float


def plan(
    kernel: Sequence[str] = (),
    dtype: Sequence[str] = (),
    isa: Sequence[str] = (),
    density: Sequence[float] = (),
    size: int | None = None,
    budget: float | None = None,
) -> SurveyPlan:
    """The arguments are the command's options."""
    if size is not None and size not in SIZES:
        raise OpcheckError(f"--size must be from {SIZES[0]} to {SIZES[-1]}, not {size}")
    every = itertools.product(_kernels(kernel), map(dtype_named, dtype or DTYPES), _isas(isa))
    variants = tuple(Variant(*parts) for parts in dict.fromkeys(every))
    default = min(SECONDS / len(variants), MOST_SECONDS_EACH)
    return SurveyPlan(
        variants,
        tuple(sorted(set(density))) or DENSITIES,
        tuple(distinct_modes()),
        size or SIZE,
        budget / len(variants) if budget else default,
    )


def _kernels(given: Sequence[str]) -> list[str]:
    chosen = [names.resolve("kernel", name, KERNELS) for name in given or _STEMS]
    return [kernel for name in chosen for kernel, stem in _STEMS.items() if name in (kernel, stem)]


def dtype_named(given: str) -> str:
    if (dtype := names.resolve("dtype", given, names.DTYPES)) not in DTYPES:
        raise OpcheckError(f"the built-in kernels take {' and '.join(DTYPES)}, not {dtype}")
    return dtype


def _isas(given: Sequence[str]) -> list[str]:
    chosen = [names.resolve("instruction set", name, ISAS) for name in given or [WIDEST]]
    for isa in chosen:
        if isa != "all" and isa not in AVAILABLE:
            raise OpcheckError(f"this CPU cannot run {isa}: choose from {', '.join(AVAILABLE)}")
    return list(AVAILABLE) if "all" in chosen else chosen
