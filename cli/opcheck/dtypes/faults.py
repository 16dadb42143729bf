"""What the probes find, before it is put in words."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.dtypes import rules
from opcheck.dtypes.calls import Call, Result
from opcheck.report import Rule, Severity, Value


class Shows(enum.Enum):
    """What a reproducer must print for the fault to be seen."""

    VALUE = enum.auto()
    DTYPE = enum.auto()
    SHAPE = enum.auto()
    BOTH_ORDERS = enum.auto()
    RETURN = enum.auto()
    EXCEPTION = enum.auto()
    CRASH = enum.auto()


@dataclass(frozen=True)
class Cause:
    rule: Rule
    title: str
    """Heads the group of findings with this cause."""
    shows: Shows = Shows.VALUE
    fix: str = ""
    """Where it can be more exact than the rule's."""
    severity: Severity | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Fault:
    cause: Cause
    call: Call
    got: Value
    want: Value
    message: str = ""
    """Where it can be more exact than the cause's title."""
    result: Result | None = None
    index: tuple[int, ...] = ()
    """Of the element that `got` is."""
    details: tuple[str, ...] = ()
    bits: int | None = None

    @property
    def severity(self) -> Severity:
        return self.cause.severity or self.cause.rule.severity


def at_element(
    cause: Cause, call: Call, result: Result, want: NDArray[Any], scores: NDArray[Any]
) -> Fault:
    """The first element with the highest of `scores`, which like `want` has the result's shape."""
    index = tuple(map(int, np.unravel_index(scores.argmax(), want.shape)))
    got = result.values.reshape(want.shape)[index].item()
    return Fault(
        cause=cause, call=call, result=result, index=index, got=got, want=float(want[index])
    )


WRONG_DTYPE = Cause(rules.RESULT_DTYPE, "the result's dtype breaks the contract", Shows.DTYPE)
WRONG_SHAPE = Cause(rules.WRONG_VALUE, "the result has the wrong shape", Shows.SHAPE)
WRONG_VALUE = Cause(rules.WRONG_VALUE, "the result is wrong by more than rounding explains")
RAISES = Cause(
    rules.WRONG_VALUE,
    "a valid input raises an exception by accident",
    Shows.EXCEPTION,
    fix="Handle this input, or refuse it on purpose with a ValueError.",
)
OVERRUNS = Cause(
    rules.WRONG_VALUE,
    "the kernel writes past the end of its result",
    Shows.EXCEPTION,
    fix="Finish the last, partial vector with a masked store or a scalar loop.",
)
NARROW = Cause(rules.NARROW_ACCUMULATOR, "partial results keep too few bits")
DIES = Cause(rules.CRASH, "the operator kills its process", Shows.CRASH)
HANGS = Cause(rules.CRASH, "the operator hangs", Shows.CRASH)
