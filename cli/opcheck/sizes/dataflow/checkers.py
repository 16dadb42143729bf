"""Finds the calls that may have checked a value. Only the whole project knows if they did."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence

from opcheck.sizes.dataflow.constraints import Constraints
from opcheck.sizes.dataflow.executions import CallResult, Executed, Execution, OpaqueCall
from opcheck.sizes.dataflow.origins import choice
from opcheck.sizes.dataflow.values import (
    Loaded,
    Symbolic,
    ancestry,
    number_of,
    plain,
    root_of,
    unextended,
)
from opcheck.sizes.ir.instructions import OTHER, POINTER, Instruction
from opcheck.sizes.summaries import SIGNS, UNBOUNDED, Slot, SlotKind, Term, TermKind

STATUS_BITS = (OTHER, POINTER, 1, 8, 32)
"""The results by which a function may say that it refused an argument."""
_MAX_CALLS = 4
_FLAG_STEPS = frozenset(("phi", "mark", "zext", "sext", "trunc", "or", "icmp", "xor"))

_Passed = tuple[OpaqueCall, int]
"""A call, and the index of an argument."""


class Checkers:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution

    def before(self, value: Symbolic, at: Executed[Instruction]) -> list[_Passed]:
        """The first and the latest of the calls that were handed `value`."""
        calls = self._by_argument.get(value.key, [])
        end = bisect.bisect_left(calls, at.time, key=lambda passed: passed[0].time)
        return calls[: min(end, _MAX_CALLS)] + calls[max(end - _MAX_CALLS, _MAX_CALLS) : end]

    def limits(
        self, value: Symbolic, at: Executed[Instruction], known: Sequence[Constraints]
    ) -> Iterator[Term]:
        """What each of those calls accepts, given its result and its constant arguments."""
        for call, index in self.before(value, at):
            numbers = [max(number_of(argument) or 0, 0) for argument in call.arguments]
            beside = tuple(Term(TermKind.CONSTANT, n) for n in numbers) * (max(numbers) > 1)
            slots = (Slot(kind, call.callee.owner, index) for kind in self._signs(call, at, known))
            if terms := [Term(TermKind.SLOT, UNBOUNDED, beside, slot) for slot in slots]:
                yield choice(terms, UNBOUNDED)

    def _signs(
        self, call: OpaqueCall, at: Executed[Instruction], known: Sequence[Constraints]
    ) -> list[SlotKind]:
        """Those that the result can have here. None of them if that says nothing."""
        if call.instruction.bits == OTHER:
            flag, passed = self._status_tests.get(call, (None, False))
            bounds = (constraints.bound(flag) for constraints in known if flag)
            if any(bound and bound.interval == (passed, passed) for bound in bounds):
                return [SlotKind.IF_POSITIVE]
            return [SlotKind.IF_ZERO] * (call.path in at.path.since(None, limit=32))
        bound = next(filter(None, (k.bound(call.result) for k in known if call.result)), None)
        if bound is None:
            return []
        low, high = bound.interval
        wraps = call.instruction.bits > 1 and high >= 1 << call.instruction.bits - 1
        return list(itertools.compress(SIGNS, (low < 0 or wraps, low <= 0 <= high, high > 0)))

    @functools.cached_property
    def _status_tests(self) -> dict[OpaqueCall, tuple[Symbolic, bool]]:
        """Each call that returns an object, with a test of it and the outcome that goes on."""
        calls = (call for call in self._execution.calls if call.instruction.returns_object)
        makers = {call.arguments[0]: call for call in calls}
        tests: dict[OpaqueCall, tuple[Symbolic, bool]] = {}
        for path in (rejection.path for rejection in self._execution.rejections if makers):
            assert isinstance(path.fact, Symbolic)
            for part in ancestry(path.fact, _FLAG_STEPS, 8):
                given = part.call.arguments[:1] if type(part) is CallResult else ()
                for pointer in [part.address] if type(part) is Loaded else given:
                    if maker := makers.get(root_of(pointer)):
                        tests.setdefault(maker, (plain(path.fact), path.truth))
        return tests

    @functools.cached_property
    def _by_argument(self) -> dict[int, list[_Passed]]:
        found: dict[int, list[_Passed]] = {}
        for call in self._execution.calls:
            is_own = not (call.callee.is_library or call.callee.is_indirect)
            if is_own and call.instruction.bits in STATUS_BITS:
                for index, argument in enumerate(call.arguments):
                    found.setdefault(unextended(argument).key, []).append((call, index))
        return found
