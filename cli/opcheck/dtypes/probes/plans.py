"""How much to try. One function of the user's can take far more calls than a whole library."""

from dataclasses import dataclass, replace

TYPICAL = 4096
LARGE = 65536


@dataclass(frozen=True)
class Plan:
    lengths: tuple[int, ...]
    """For the check of values: around every likely vector width and block size."""
    exhaustive: bool
    """Each length in every layout, and axes for every dtype, where others take them in turn."""
    cheap_shapes: bool
    """A new shape costs nothing, so search for smaller failing inputs and try every layout."""
    growth: tuple[int, ...]


ONE_OPERATOR = Plan(
    lengths=(
        *range(1, 19),
        *(2**k + step for k in (5, 6, 7, 8) for step in (-1, 0, 1)),
        *(2**k for k in (9, 10, 11, 12, 13, 14, 16)),
        *(24, 48, 96, 384, 768),
        *(513, 1000, 1025, 2049, 4099, 8195, 16387, 70001),
    ),
    exhaustive=True,
    cheap_shapes=True,
    growth=(2**16, 2**18, 2**20, 2**22, 2**24),
)
LIBRARY = Plan(
    lengths=(1, 2, 3, 7, 17, 33, 257, 1031, 70001),
    exhaustive=False,
    cheap_shapes=True,
    growth=(2**18, 2**20, 2**24),
)
ONE_COMPILED_OPERATOR = replace(ONE_OPERATOR, lengths=(1, 2, 3, 7, 33, 257, 1031, 4096, 70001))
COMPILER = Plan(lengths=(1, 1031), exhaustive=False, cheap_shapes=False, growth=(2**24,))
