"""How much to try. One function of the user's can take far more calls than a whole library."""

from dataclasses import dataclass, replace

TYPICAL = 4096
LARGE = 65536


@dataclass(frozen=True)
class Effort:
    lengths: tuple[int, ...]
    """The lengths at which values are checked: around every likely vector width and block size."""
    growth: tuple[int, ...]
    """The lengths at which error growth is measured."""
    exhaustive: bool = False
    """Ask every question in every layout, and try unusual shapes and memory orders."""
    crosses: bool = False
    """Check values at each length in every layout. Otherwise the layouts take turns."""
    cheap_shapes: bool = True
    """A new shape needs no compiling, so try every layout and shrink failing inputs."""
    checks_axes: bool = True
    """A library handles axes in one place, so they are checked for just one of its dtypes."""
    partners: tuple[str, ...] = ()
    """The dtypes to mix with in an elementwise operation."""


ONE_OPERATOR = Effort(
    lengths=(
        *range(1, 19),
        *(2**k + step for k in (5, 6, 7, 8) for step in (-1, 0, 1)),
        *(2**k for k in (9, 10, 11, 12, 13, 14, 16)),
        *(24, 48, 96, 384, 768),
        *(513, 1000, 1025, 2049, 4099, 8195, 16387, 70001),
    ),
    growth=(2**16, 2**18, 2**20, 2**22, 2**24),
    exhaustive=True,
)
ONE_COMPILED_OPERATOR = replace(ONE_OPERATOR, lengths=(1, 2, 3, 7, 33, 257, 1031, 4096, 70001))
LIBRARY = Effort(lengths=(1, 2, 3, 7, 17, 33, 257, 1031, 70001), growth=(2**18, 2**20, 2**24))
COMPILER = Effort(lengths=(1, 1031), growth=(2**24,), cheap_shapes=False)
