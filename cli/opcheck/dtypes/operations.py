"""The operations that can be audited."""

import enum
from dataclasses import dataclass

from opcheck.names import Aliases


class Kind(enum.Enum):
    """How the result's shape follows from the operands'."""

    REDUCTION = enum.auto()
    SCAN = enum.auto()
    SOFTMAX = enum.auto()
    NORMALISATION = enum.auto()
    BINARY = enum.auto()


class Core(enum.Enum):
    """What the operation accumulates, which decides the inputs that test it."""

    SUM = enum.auto()
    PRODUCT = enum.auto()
    SQUARES = enum.auto()
    EXPONENTIALS = enum.auto()
    EXTREME = enum.auto()
    NOTHING = enum.auto()


@dataclass(frozen=True)
class Operation:
    name: str
    kind: Kind
    core: Core
    counts: bool = False
    """It divides by the number of elements."""
    centres: bool = False
    """It subtracts the mean."""
    skips_nan: bool = False
    floats_only: bool = False
    aliases: tuple[str, ...] = ()


_ALL = (
    Operation("sum", Kind.REDUCTION, Core.SUM, aliases=("reduce_sum",)),
    Operation("mean", Kind.REDUCTION, Core.SUM, counts=True, aliases=("reduce_mean", "average")),
    Operation("var", Kind.REDUCTION, Core.SQUARES, True, centres=True, aliases=("variance",)),
    Operation("std", Kind.REDUCTION, Core.SQUARES, True, centres=True, aliases=("stddev",)),
    Operation("prod", Kind.REDUCTION, Core.PRODUCT, aliases=("product", "reduce_prod")),
    Operation("cumsum", Kind.SCAN, Core.SUM, aliases=("cumulative_sum",)),
    Operation("cumprod", Kind.SCAN, Core.PRODUCT, aliases=("cumulative_prod",)),
    Operation("min", Kind.REDUCTION, Core.EXTREME, aliases=("amin", "reduce_min")),
    Operation("max", Kind.REDUCTION, Core.EXTREME, aliases=("amax", "reduce_max")),
    Operation("nansum", Kind.REDUCTION, Core.SUM, skips_nan=True),
    Operation("nanmean", Kind.REDUCTION, Core.SUM, counts=True, skips_nan=True),
    Operation("softmax", Kind.SOFTMAX, Core.EXPONENTIALS, floats_only=True),
    Operation("logsumexp", Kind.REDUCTION, Core.EXPONENTIALS, floats_only=True),
    Operation(
        "layer_norm",
        Kind.NORMALISATION,
        Core.SQUARES,
        counts=True,
        centres=True,
        floats_only=True,
        aliases=("layernorm",),
    ),
    Operation(
        "rms_norm", Kind.NORMALISATION, Core.SQUARES, True, floats_only=True, aliases=("rmsnorm",)
    ),
    Operation("norm", Kind.REDUCTION, Core.SQUARES, floats_only=True, aliases=("vector_norm",)),
    Operation("add", Kind.BINARY, Core.NOTHING, aliases=("+",)),
    Operation("sub", Kind.BINARY, Core.NOTHING, aliases=("subtract", "-")),
    Operation("mul", Kind.BINARY, Core.NOTHING, aliases=("multiply", "*")),
    Operation("div", Kind.BINARY, Core.NOTHING, aliases=("divide", "/")),
)
OPERATIONS = {operation.name: operation for operation in _ALL}
NAMES: Aliases = {operation.name: operation.aliases for operation in _ALL}
SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


@dataclass(frozen=True)
class Parameters:
    """The constants in the definitions of the norms and of the variance."""

    eps: float = 1e-5
    correction: float = 0
