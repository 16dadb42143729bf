"""Runs probes on one operator in one dtype. Only this module makes calls; judging is elsewhere."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from opcheck.dtypes.audit.calls import Crash, Exchange, ProbeCall, Refusal, Returned, TooSlow
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.exchanges import judge_exchange
from opcheck.dtypes.audit.faults import Observation
from opcheck.dtypes.audit.recipes import Layout, Line
from opcheck.dtypes.audit.runners import AuditRunner, CallRequest, Outcome
from opcheck.guest.operations import Form

T = TypeVar("T")
Offered = tuple[ProbeCall, Returned | Refusal]

_TIMED_FROM = 4096
"""Smaller calls are mostly overhead, and say little about the time of large ones."""
_QUICK_SECONDS = 0.002
_HANGS_A_PROBE = 3


class CrashedError(Exception):
    """Ends a probe, since its other inputs would mostly crash the same way."""

    def __init__(self, hung: bool) -> None:
        self.hung = hung


class Probe(Generic[T]):
    """One question about an operator. `T` is the frozen record of what it observes."""

    @property
    def name(self) -> str:
        return re.sub(r"\B(?=[A-Z])", " ", type(self).__name__).lower()

    def applies(self, known: Diagnosis) -> bool:
        return bool(known.layouts)

    def measure(self, session: "ProbeSession", known: Diagnosis) -> Iterator[T]:
        """Makes the calls. If the operator crashes, what was yielded so far is still judged."""
        raise NotImplementedError

    def judge(self, known: Diagnosis, seen: Sequence[T]) -> Diagnosis:
        """A pure function of the observations."""
        raise NotImplementedError


Probes = Iterator[Probe[Any]]


class ProbeSession:
    def __init__(self, runner: AuditRunner, known: Diagnosis) -> None:
        self._runner = runner
        self._known = known
        self._log: list[Exchange] = []
        self._seconds_an_element: dict[tuple[int, int | None], float] = {}
        self._too_large = math.inf
        self._ready: dict[ProbeCall, Outcome] = {}

    def diagnose(self, probes: Probes, hangs: Counter[str]) -> Diagnosis:
        """`hangs` counts each probe's hangs over all dtypes, as each costs the whole time limit."""
        for probe in probes:
            if not probe.applies(self._known):
                continue
            if hangs[probe.name] >= _HANGS_A_PROBE:
                why = f"skipped, as it hung for {_HANGS_A_PROBE} other dtypes"
                self._known = self._known.leaving_out(probe.name, why)
                continue
            seen, self._log, self._ready = [], [], {}
            try:
                for each in probe.measure(self, self._known):
                    seen.append(each)
            except CrashedError as error:
                hangs[probe.name] += error.hung
            known = functools.reduce(judge_exchange, self._log, self._known)
            self._known = probe.judge(known, seen)
        return self._known

    def _expected_seconds(self, call: ProbeCall) -> float:
        pace = self._seconds_an_element.get((len(call.x.shape), call.axis), 0)
        return self._known.op.cost(call) * pace

    def _sampled_index(self, call: ProbeCall) -> tuple[int, ...]:
        """The first element of the result, or the last of a scan's first line."""
        op = self._known.op
        scanned = call.axis or 0 if op.form is Form.SCAN else None
        return tuple(n - 1 if axis == scanned else 0 for axis, n in enumerate(op.shape(call)))

    def _request(self, call: ProbeCall, is_sampled: bool) -> CallRequest:
        script = self._known.operator.script(call)
        if is_sampled:
            return CallRequest(script, 1, self._known.op.shape(call), self._sampled_index(call))
        several = len(call.operands) > 1
        size = math.prod(self._known.op.shape(call)) if several else 0
        return CallRequest(script, max(call.x.size, 64, size))

    def prefetch(self, calls: Iterable[ProbeCall], *, is_sampled: bool = False) -> None:
        """Makes the quick ones among calls that the probe is about to ask for, all together.

        A trip to the worker costs more than a small call. An outcome counts only once asked for.
        """
        cost = self._known.op.cost
        quick = [
            call
            for call in calls
            if cost(call) <= _TIMED_FROM or 0 < self._expected_seconds(call) < _QUICK_SECONDS
            if cost(call) < self._too_large
        ]
        if len(quick) > 1:
            outcomes = self._runner.run_many([self._request(call, is_sampled) for call in quick])
            self._ready = dict(zip(quick, outcomes, strict=False))

    def _call(self, call: ProbeCall, *, is_sampled: bool, may_refuse: bool) -> Returned | Refusal:
        outcome = self._ready.pop(call, None) or self._runner.run(self._request(call, is_sampled))
        if not isinstance(outcome, Crash):
            self._log.append(Exchange(call, outcome, may_refuse))
            return outcome
        # A call that was expected to be slow has only been slower, as on a busy machine.
        is_slow = outcome.hung and self._expected_seconds(call) > self._runner.timeout / 50
        self._log.append(Exchange(call, TooSlow() if is_slow else outcome, may_refuse))
        if (cost := self._known.op.cost(call)) > 64:
            self._too_large = cost
        raise CrashedError(outcome.hung)

    def offer(self, call: ProbeCall) -> Returned | Refusal:
        """Makes a call that is invalid or may be refused. The probe must judge its result."""
        return self._call(call, is_sampled=False, may_refuse=True)

    def offer_all(self, calls: Sequence[ProbeCall]) -> Iterator[Offered]:
        self.prefetch(calls)
        return ((call, self.offer(call)) for call in calls)

    def run(self, call: ProbeCall, *, is_sampled: bool = False) -> Returned | None:
        """Makes a valid call. None if it is left out or refused, or its result's shape is wrong."""
        known, cost = self._known, self._known.op.cost(call)
        if cost >= self._too_large or known.fixed_length not in (None, known.op.length(call)):
            return None
        # A loop in Python is not a hang, so sizes that could reach the time limit are left out.
        is_slow = self._expected_seconds(call) > self._runner.timeout / 4
        if is_slow and (known.operator.is_users or known.effort.cheap_shapes):
            self._log.append(Exchange(call, TooSlow(), may_refuse=False))
            return None
        result = self._call(call, is_sampled=is_sampled, may_refuse=False)
        if isinstance(result, Refusal):
            return None
        if cost >= _TIMED_FROM:
            key, pace = (len(call.x.shape), call.axis), result.seconds / cost
            self._seconds_an_element[key] = min(pace, self._seconds_an_element.get(key, pace))
        return result if result.shape == self._known.op.shape(call) else None

    def samples(
        self, layout: Layout, lines: Sequence[Line], n: int, copies: int = 2
    ) -> Iterator[Observation]:
        """The first result of each line, or a scan's last. The dtype must hold their values."""
        known = self._known
        if n > known.longest or known.fitted(layout, n) != [n]:
            return
        calls = [known.op.embed(known.dtype, layout, line, n, copies) for line in lines]
        self.prefetch(calls, is_sampled=True)
        for line, call in zip(lines, calls, strict=True):
            result = self.run(call, is_sampled=True)
            index = self._sampled_index(call)
            if result and (seen := known.observe_line(line, n, call, result, index)):
                yield seen

    def sample(self, layout: Layout, line: Line, n: int, copies: int = 2) -> Observation | None:
        return next(self.samples(layout, [line], n, copies), None)

    def wrong_element(self, call: ProbeCall) -> Observation | None:
        """Makes a valid call, and returns the first element of its result that is wrong."""
        result = self.run(call)
        return self._known.wrong_element(call, result) if result else None

    def worst_element(self, call: ProbeCall, share: float) -> Observation | None:
        """Makes a valid call, and returns the element of its result that is furthest off."""
        result = self.run(call)
        return self._known.worst_element(call, result, share) if result else None
