"""One operator and one dtype under audit: the means to call it, and what has been learnt."""

import math
from collections import Counter
from collections.abc import Callable

from opcheck.dtypes import faults, references, rules
from opcheck.dtypes.calls import Call, Crash, Layout, Line, Outcome, Refusal, Result
from opcheck.dtypes.contracts import ARRAY_API
from opcheck.dtypes.faults import Cause, Fault
from opcheck.dtypes.operations import Core, Kind
from opcheck.dtypes.operators import Operator
from opcheck.dtypes.probes.plans import Plan
from opcheck.dtypes.probes.samples import Reading, Sample
from opcheck.dtypes.probes.tolerance import Tolerance
from opcheck.dtypes.runners import Pick, Runner

_TIMED_FROM = 4096
"""Smaller calls are mostly overhead, and say little about the time of large ones."""
_HANGS_A_PROBE = 3
_ACCIDENTS = {
    **dict.fromkeys(
        ("IndexError", "NameError", "UnboundLocalError", "ZeroDivisionError"), faults.RAISES
    ),
    "Overrun": faults.OVERRUNS,
}
"""No one raises these to turn down an input."""


class CrashedError(Exception):
    """Ends a probe, since its other inputs would mostly crash the same way."""

    def __init__(self, hung: bool) -> None:
        self.hung = hung


def _kind_of(call: Call) -> tuple[bool, bool]:
    """Whether the input is empty, and whether the axis is invalid."""
    rank = len(call.x.shape)
    return call.x.size == 0, call.axis is not None and not -rank <= call.axis < rank


class Trial(Tolerance):
    def __init__(
        self, operator: Operator, dtype: str, runner: Runner, plan: Plan, hangs: Counter[str]
    ) -> None:
        super().__init__(operator, dtype)
        self.plan = plan
        self._runner = runner
        self._hangs = hangs
        self._pace: dict[tuple[int, int | None], float] = {}
        self._crashed = False
        self._too_large = math.inf

        self.layouts: list[Layout] = []
        self.small = 4
        """The length of the small inputs."""
        self.longest = math.inf
        """Beyond this length a fault that is already found would spoil every result."""
        self.answered = False
        self.result_dtype: str | None = None
        self.readings: list[Reading] = []
        self.orders: dict[Layout, str] = {}
        self.rank_0: dict[int | None, bool] = {}
        self.pairs: dict[tuple[str, str, str], str | None] = {}
        """(form, left, right) -> the result's dtype, or None if it was refused."""
        self.faults: list[Fault] = []
        self.refusals: list[Refusal] = []
        self.missing_ranks: dict[int, str] = {}
        self.gaps: dict[str, str] = {}
        """What else was left out -> why."""

    @property
    def refusal(self) -> str | None:
        """The first one of all."""
        return self.refusals[0].reason if self.refusals else None

    @property
    def is_favoured(self) -> bool:
        """Where each shape must be compiled, the commonest dtypes get the most shapes."""
        return self.plan.cheap_shapes or self.format.name in ("float32", "int32")

    @property
    def is_refused(self) -> bool:
        return not self.answered and not self.faults and self.refusal is not None

    @property
    def is_complete(self) -> bool:
        return self.answered and not self.gaps and not self._crashed

    @property
    def has_narrow_parts(self) -> bool:
        return any(fault.cause.rule is rules.NARROW_ACCUMULATOR for fault in self.faults)

    def attempt(self, probe: Callable[["Trial"], None]) -> None:
        name = probe.__name__.removeprefix("check_").replace("_", " ")
        if self._hangs[name] >= _HANGS_A_PROBE:
            self.gaps[name] = f"skipped, as it hung for {_HANGS_A_PROBE} other dtypes"
            return
        try:
            probe(self)
        except CrashedError as error:
            self._hangs[name] += error.hung

    def add(self, fault: Fault | None) -> None:
        """Keep the first fault of each cause."""
        if fault and not self.found(fault.cause):
            self.faults.append(fault)

    def found(self, cause: Cause) -> bool:
        return any(fault.cause == cause for fault in self.faults)

    def send(self, call: Call, pick: Pick | None = None) -> Result | Refusal:
        """Make any call, valid or not. A crash is recorded, and ends the probe."""
        limit = max(call.x.size, 64)
        outcome: Outcome = self._runner.run(self.operator.script(call), limit=limit, pick=pick)
        if isinstance(outcome, Crash):
            # A call that was expected to be slow has only been slower, as on a busy machine.
            if outcome.hung and self._expected_seconds(call) > self._runner.timeout / 50:
                self._leave_out(call)
                self._too_large = call.x.size
            else:
                self._record_crash(call, outcome)
            raise CrashedError(outcome.hung)
        if isinstance(outcome, Refusal):
            self.refusals.append(outcome)
        return outcome

    def _record_crash(self, call: Call, crash: Crash) -> None:
        self._crashed = True
        if call.x.size > 64:
            self._too_large = call.x.size
        cause, want = faults.HANGS if crash.hung else faults.DIES, "a result or an exception"
        message = f"the process {crash.cause}"
        # One finding for each kind of input.
        self._add_if_smallest(
            Fault(cause=cause, call=call, got=crash.cause, want=want, message=message),
            lambda known: (
                known.cause.rule is rules.CRASH and _kind_of(known.call) == _kind_of(call)
            ),
        )

    def _add_if_smallest(self, fault: Fault, is_alike: Callable[[Fault], bool]) -> None:
        """Of the faults that are alike, keep the first with the smallest input."""
        if all(fault.call.x.size < known.call.x.size for known in filter(is_alike, self.faults)):
            self.faults = [*(known for known in self.faults if not is_alike(known)), fault]

    def run(self, call: Call, pick: Pick | None = None) -> Result | None:
        """Make an ordinary call. None if it is left out or refused, or its shape is wrong."""
        if call.x.size >= self._too_large:
            return None
        # A loop in Python is not a hang, so sizes that could reach the time limit are left out.
        if self.operator.is_users and self._expected_seconds(call) > self._runner.timeout / 4:
            self._leave_out(call)
            return None
        outcome = self.send(call, pick)
        if isinstance(outcome, Refusal):
            self._record_refusal(call, outcome.reason)
            return None
        if call.x.size >= _TIMED_FROM:
            key, pace = (len(call.x.shape), call.axis), outcome.seconds / call.x.size
            self._pace[key] = min(pace, self._pace.get(key, pace))
        return outcome if self.accept(call, outcome) else None

    def _record_refusal(self, call: Call, reason: str) -> None:
        exception = reason.partition(":")[0]
        overflows = exception == "OverflowError" and self.op.core is Core.EXPONENTIALS
        cause = faults.RAISES if overflows else _ACCIDENTS.get(exception)
        if cause is None or not self.operator.is_users:
            self.gaps.setdefault("some inputs", f"shape {call.x.shape} is refused: {reason}")
            return
        fault = Fault(cause=cause, call=call, got=reason, want="a result")
        self._add_if_smallest(fault, lambda known: known.cause is cause)

    def _expected_seconds(self, call: Call) -> float:
        return call.x.size * self._pace.get((len(call.x.shape), call.axis), 0)

    def _leave_out(self, call: Call) -> None:
        why = f"too slow for {call.x.size:,} elements or more; a longer --timeout includes them"
        self.gaps.setdefault("large inputs", why)

    def accept(self, call: Call, result: Result) -> bool:
        """Record a result's dtype and any fault in it. True if its shape is right."""
        self.answered = True
        promised = self.promised(call)
        if self.op.kind is not Kind.BINARY:
            self.result_dtype = self.result_dtype or result.dtype
            if promised and result.dtype and result.dtype != promised:
                self.add(self.dtype_fault(call, result, promised))
        return self.has_shape(call, result)

    def promised(self, call: Call) -> str | None:
        framework = self.operator.framework
        dtype = self.operator.contract.result(call, framework.defaults)
        return dtype if dtype in framework.dtypes else None

    def dtype_fault(self, call: Call, result: Result, promised: str) -> Fault:
        contract, framework = self.operator.contract.name, self.operator.framework
        target = framework.target
        is_usual = target.contract.result(call, framework.defaults) in (result.dtype, None)
        hint = f"{target.name}'s own contract allows it: --contract target judges by that"
        return Fault(
            cause=faults.WRONG_DTYPE,
            call=call,
            result=result,
            got=result.dtype,
            want=promised,
            message=f"the result is {result.dtype}, where the {contract} contract gives {promised}",
            details=(hint,) * (is_usual and self.operator.is_users and contract == ARRAY_API.name),
        )

    def has_shape(self, call: Call, result: Result) -> bool:
        shape = references.shape_of(call)
        if result.shape != shape:
            cause = faults.WRONG_SHAPE
            self.add(Fault(cause=cause, call=call, result=result, got=result.shape, want=shape))
        return result.shape == shape

    def call(self, layout: Layout, line: Line, n: int, lines: int = 2) -> Call:
        return Call(self.op, (layout.array(self.format.name, line, n, lines),), layout.axis)

    def sample(self, layout: Layout, line: Line, n: int, lines: int = 2) -> Sample | None:
        """The first result of `line`, or a scan's last. Its values must be exact in the dtype."""
        if n > self.longest:
            return None
        call = self.call(layout, line, n, lines)
        shape = references.shape_of(call)
        index = [0] * len(shape)
        if self.op.kind is Kind.SCAN:
            index[layout.axis or 0] = n - 1
        result = self.run(call, Pick(shape, tuple(index)))
        if result is None:
            return None
        expected = self.expected(line, n, result)
        return expected and Sample(call, result, tuple(index), result.values.item(), *expected)

    def compare(self, call: Call) -> Fault | None:
        """Judge every element of a call's result. Its values must be small multiples of ½."""
        result = self.run(call)
        return None if result is None else self.mismatch(call, result)
