"""What the probes observe, and the faults that they find in it."""

import enum
import math
from dataclasses import dataclass
from decimal import Decimal

from opcheck.dtypes import rules
from opcheck.dtypes.audit.calls import ProbeCall, Returned
from opcheck.dtypes.audit.recipes import Layout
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
    INPUT = enum.auto()


@dataclass(frozen=True)
class FaultKind:
    rule: Rule
    title: str
    """Heads the group of findings of this kind."""
    shows: Shows = Shows.VALUE
    fix: str = ""
    """Replaces the rule's fix."""
    severity: Severity | None = None
    word: str = ""
    """Replaces the rule's word in a table's cell."""
    needs_right_values: bool = False
    """A plain bug can look like this, so it is withdrawn if ordinary inputs give wrong results."""
    is_common: bool = False
    """Everyday inputs meet it, so it is shown before others of its severity."""
    spoils_small_terms: bool = False
    """Results are wrong for very negative logits, so the probes that use them are left out."""


@dataclass(frozen=True, eq=False)
class Fault:
    kind: FaultKind
    call: ProbeCall
    got: Value
    want: Value
    result: Returned | None = None
    index: tuple[int, ...] = ()
    """Where `got` is in the result."""
    message: str = ""
    """Replaces the kind's title."""
    details: tuple[str, ...] = ()
    bits: int | None = None

    @property
    def severity(self) -> Severity:
        return self.kind.severity or self.kind.rule.severity

    @property
    def rank(self) -> tuple[int, bool]:
        """The gravest sort first."""
        return self.severity.rank, not self.kind.is_common


@dataclass(frozen=True, eq=False)
class Observation:
    """One element of a result, beside the right answer."""

    call: ProbeCall
    result: Returned
    index: tuple[int, ...]
    got: float
    want: Decimal
    allowed: float
    """The error that rounding explains."""

    @property
    def error(self) -> float:
        if not (math.isfinite(self.got) and self.want.is_finite()):
            return 0 if repr(float(self.got)) == repr(float(self.want)) else math.inf
        return float(abs(Decimal(self.got) - self.want))

    @property
    def is_off(self) -> bool:
        return self.error > self.allowed or self.error == math.inf

    def is_within(self, share: float) -> bool:
        return self.error <= share * abs(float(self.want))

    def fault(self, kind: FaultKind, message: str = "", *details: str) -> Fault:
        whole = "float" not in self.call.x.dtype and self.want == self.want.to_integral_value()
        want = int(self.want) if whole else float(self.want)
        return Fault(kind, self.call, self.got, want, self.result, self.index, message, details)


@dataclass(frozen=True)
class Symptom:
    layout: Layout
    seen: Observation
    control: Observation | None = None
    """A similar input without the difficulty. If that is wrong too, the cause is another."""


WRONG_DTYPE = FaultKind(rules.RESULT_DTYPE, "the result's dtype breaks the contract", Shows.DTYPE)
FLOAT32_LOSS = FaultKind(
    rules.RESULT_DTYPE,
    "the loss is float32, whatever the logits are",
    Shows.DTYPE,
    fix="Nothing: that is usual for a loss.",
    severity=Severity.NOTE,
)
WRONG_SHAPE = FaultKind(
    rules.WRONG_VALUE, "the result has the wrong shape", Shows.SHAPE, word="wrong shape"
)
WRONG_VALUE = FaultKind(rules.WRONG_VALUE, "the result is wrong by more than rounding explains")
RAISES = FaultKind(
    rules.WRONG_VALUE,
    "a valid input raises an exception by accident",
    Shows.EXCEPTION,
    fix="Handle this input, or refuse it on purpose with a ValueError.",
)
CHANGES_INPUT = FaultKind(
    rules.WRONG_VALUE,
    "the operator changes its input",
    Shows.INPUT,
    word="changes input",
    fix="Work on a copy: write x = x - m, not x -= m. A cast to the same dtype may not copy.",
)
OVERRUNS = FaultKind(
    rules.WRONG_VALUE,
    "the kernel writes past the end of its result",
    Shows.EXCEPTION,
    word="overruns",
    fix="Finish the last, partial vector with a masked store or a scalar loop.",
)
NARROW = FaultKind(
    rules.NARROW_ACCUMULATOR, "partial results keep too few bits", needs_right_values=True
)
DIES = FaultKind(rules.CRASH, "the operator kills its process", Shows.CRASH)
HANGS = FaultKind(rules.CRASH, "the operator hangs", Shows.CRASH, word="hangs")
