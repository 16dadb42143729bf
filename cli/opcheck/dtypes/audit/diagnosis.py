"""What is known of one operator in one dtype, and how far off its results may therefore be."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Self

import numpy as np

from opcheck.dtypes import rules
from opcheck.dtypes.audit.calls import ProbeCall, Refusal, Returned
from opcheck.dtypes.audit.effort import LARGE, Effort
from opcheck.dtypes.audit.faults import Fault, FaultKind, Observation
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.recipes import Layout, Line, Recipe
from opcheck.dtypes.audit.spec import Answer, OperationSpec, Parameters, Rounding
from opcheck.guest.dtypes import FLOATS, NUMBERS, DType
from opcheck.guest.operations import Form
from opcheck.report import Rule


@functools.lru_cache(maxsize=1024)
def _cached_answer(op: OperationSpec, call: ProbeCall, parameters: Parameters) -> Answer:
    return op.answer(call, parameters)


@dataclass(frozen=True)
class Reading:
    """The width of an accumulator, as measured in one layout at one length."""

    layout: Layout
    n: int
    bits: int
    at_least: bool
    """The dtype's range allows no test of more bits."""


@dataclass(frozen=True)
class Diagnosis:
    """Each probe's judge takes one, and returns a copy with what the probe has shown."""

    operator: Operator
    dtype: DType
    effort: Effort

    layouts: tuple[Layout, ...] = ()
    """The layouts that the operator takes."""
    small: int = 4
    """The length of the smallest inputs that it takes."""
    result_dtype: str | None = None
    answered: bool = False
    refusals: tuple[Refusal, ...] = ()
    gaps: Mapping[str, str] = field(default_factory=dict)
    """What was left out -> why."""
    missing_layouts: Mapping[str, str] = field(default_factory=dict)
    """A kind of input that the operator does not take at all -> why."""

    faults: tuple[Fault, ...] = ()
    kept_bits: int | None = None
    """The fewest bits that partial results keep, if that is too few. Later probes allow for it."""
    truncates: bool = False
    """A mean or a variance of integers drops its fraction. Later probes allow for it."""
    longest: float = math.inf
    """Beyond this length, a fault that is already known would spoil every result."""
    eps: float | None = None
    """The eps that a norm turned out to use, if it is not the expected one."""

    readings: tuple[Reading, ...] = ()
    orders: Mapping[Layout, str] = field(default_factory=dict)
    rank_0: Mapping[int | None, bool] = field(default_factory=dict)
    """An axis -> whether a 0-d array is taken with it."""
    pairs: Mapping[tuple[str, str, str], str | None] = field(default_factory=dict)
    """(forms, left dtype, right dtype) -> the result's dtype, or None if the mix was refused."""

    @property
    def op(self) -> OperationSpec:
        return self.operator.op

    @property
    def parameters(self) -> Parameters:
        given = self.operator.parameters
        return given if self.eps is None else replace(given, eps=self.eps)

    @property
    def fixed_length(self) -> int | None:
        return self.operator.parameters.size if self.op.size_is_length else None

    def fitted(self, layout: Layout, *lengths: int) -> list[int]:
        """The nearest lengths that can be tried in `layout`. 0 stands for the smallest."""
        longest = min(layout.longest, self.operator.longest)
        nearest = (self.fixed_length or min(n or self.small, longest) for n in lengths)
        return list(dict.fromkeys(nearest))

    @property
    def takes_small_terms(self) -> bool:
        return not any(fault.kind.spoils_small_terms for fault in self.faults)

    @property
    def needed_bits(self) -> int:
        """What an accumulator for this float must keep."""
        return max(self.dtype.precision, 24)

    @property
    def tests_all_shapes(self) -> bool:
        """Where each shape must be compiled, only the commonest dtypes get every shape."""
        return self.effort.cheap_shapes or self.dtype.name in ("float32", "int32")

    @property
    def is_refused(self) -> bool:
        return bool(self.refusals) and not self.answered and not self.faults

    @property
    def is_complete(self) -> bool:
        return self.answered and not self.gaps and not self.breaks(rules.CRASH)

    def found(self, kind: FaultKind) -> bool:
        return any(fault.kind == kind for fault in self.faults)

    def breaks(self, rule: Rule) -> bool:
        return any(fault.kind.rule is rule for fault in self.faults)

    def adding(self, *faults: Fault) -> Self:
        """Keeps the first fault of each kind."""
        first = {fault.kind: fault for fault in reversed(faults) if not self.found(fault.kind)}
        return replace(self, faults=(*self.faults, *reversed(first.values())))

    def leaving_out(self, what: str, why: str) -> Self:
        return self if what in self.gaps else replace(self, gaps={**self.gaps, what: why})

    def only_in(self, failing: Mapping[Layout, object]) -> tuple[str, ...]:
        """A line of detail that names the failing layouts, if some others are sound."""
        names = " and ".join(layout.described for layout in failing)
        return () if len(failing) == len(self.layouts) else (f"only for {names}",)

    def rounding(self, result: Returned) -> Rounding:
        if result.values.dtype.kind in "iu" and not self.dtype.is_float:
            return Rounding(0, 0, 0)
        dtypes = [self.dtype, NUMBERS.get(result.dtype or "", NUMBERS["float64"])]
        stored = max(each.roundoff for each in dtypes)
        smallest = max(each.smallest for each in dtypes if each.is_float)
        if self.kept_bits is None:
            return Rounding(stored, min(stored, 2.0**-24), smallest)
        narrow = max(stored, 2.0**-self.kept_bits)
        return Rounding(narrow, narrow, smallest)

    def _float32_eps(self) -> Parameters | None:
        """Many APIs take eps as a float32, which shows in a float64 norm and does no harm."""
        parameters = self.parameters
        if self.op.form is Form.NORMALISATION and self.dtype.name == "float64":
            return replace(parameters, eps=FLOATS["float32"].round(parameters.eps))
        return None

    def answer(self, call: ProbeCall) -> Answer:
        if call.x.size > LARGE // 4 and self.op.form is not Form.REDUCTION:
            return self.op.answer(call, self.parameters)
        # The answer is the same in every dtype that holds the inputs, so they share a cache entry.
        wide = (replace(x, dtype="float64") if isinstance(x, Recipe) else x for x in call.operands)
        return _cached_answer(self.op, replace(call, operands=tuple(wide)), self.parameters)

    def observe_line(
        self, line: Line, n: int, call: ProbeCall, result: Returned, index: tuple[int, ...]
    ) -> Observation | None:
        """The one element that `result` holds. None if its dtype cannot hold the right answer."""
        want, scale = self.op.line_answer(line, n, self.parameters)
        if result.dtype in FLOATS and not FLOATS[result.dtype].spans(float(want)):
            return None
        allowed = self.op.bound(self.rounding(result), self.op.terms(call), float(want), scale)
        if coarse := self._float32_eps():
            allowed += abs(float(self.op.line_answer(line, n, coarse)[0] - want))
        return Observation(call, result, index, result.values.item(), want, allowed)

    def wrong_element(self, call: ProbeCall, result: Returned) -> Observation | None:
        """The first element that rounding does not explain. The input must be multiples of ½."""
        want, scale = self.answer(call)
        allowed = self.op.dense_bound(self.rounding(result), self.op.terms(call), want, scale)
        if allowed is None or (self.truncates and self.op.centres):
            return None
        if coarse := self._float32_eps():
            allowed = allowed + abs(self.op.answer(call, coarse)[0] - want)
        if self.truncates:
            allowed = allowed + (want != np.trunc(want))
        got = result.values.reshape(want.shape)
        with np.errstate(invalid="ignore"):
            off = ~(abs(got - want) <= allowed) & (got != want) & ~np.isnan(want)
        if not off.any():
            return None
        at = tuple(map(int, np.unravel_index(off.argmax(), want.shape)))
        limit = float(np.broadcast_to(allowed, want.shape)[at])
        return Observation(call, result, at, got[at].item(), Decimal(float(want[at])), limit)

    def worst_element(self, call: ProbeCall, result: Returned, share: float) -> Observation:
        """The element with the largest error, which may be `share` of the largest answer."""
        want, _ = self.answer(call)
        got = result.values.reshape(want.shape)
        error = np.nan_to_num(abs(got - want), nan=np.inf, posinf=np.inf)
        at = tuple(map(int, np.unravel_index(error.argmax(), want.shape)))
        allowed = share * abs(want).max()
        return Observation(call, result, at, got[at].item(), Decimal(float(want[at])), allowed)
