"""What the audit must know of a framework: how to spell each step in its own API."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from opcheck.dtypes.calls import Call, Operand
from opcheck.dtypes.contracts import Contract
from opcheck.dtypes.operations import SYMBOLS, Kind

INFIX = {name: f"a {symbol} b" for name, symbol in SYMBOLS.items()}


@dataclass(frozen=True)
class Step:
    """The source that makes a call, once its operands exist."""

    expression: str
    model: str = ""
    """Statements to run first. Each text is run once, so a compiled model is reused."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """The strings are Python source. numpy is there as `np`."""

    name: str
    module: str
    """What must be importable."""
    imports: str
    version: str
    tensor: str
    """From the numpy array {x} to the framework's array of that {dtype}."""
    to_numpy: str
    """From the result `y`."""
    bfloat16: tuple[str, str] | None = None
    """The same two for bfloat16, which numpy holds as float32."""
    operations: Mapping[str, str]
    """Expressions in x, or a and b, and for norms in weight and bias.

    {along} is the axis and keepdims as keyword arguments, {axis} the axis alone. There are
    also {eps}, and {correction} or {unbiased}.
    """
    contract: Contract
    aliases: tuple[str, ...] = ()
    keywords: tuple[str, str] = ("axis", "keepdims")
    defaults: str = "np.array(1), np.array(1.0)"
    """Arrays of the default integer and of the default float."""
    compiles: bool = False
    """A new shape or axis is slow, so the probes use few."""
    takes_numbers: bool = True
    """An operand may be a Python number."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """For the worker, unless the user has set them."""
    helpful: tuple[str, ...] = ()
    """Modules that `graph` uses where they are installed."""
    graph: Callable[[Call, str, Collection[str]], Step] | None = None
    """Wraps an operation's expression in a model, given which of `helpful` are installed."""


def affine_in(expression: str) -> list[str]:
    return [name for name in ("weight", "bias") if re.search(rf"\b{name}\b[,)]", expression)]


def arguments(call: Call, expression: str) -> dict[str, Operand]:
    """The operands by the names that `expression` has for them."""
    if call.op.kind is Kind.BINARY:
        return dict(zip("ab", call.operands, strict=True))
    return {"x": call.x, **{name: call.affine(name) for name in affine_in(expression)}}
