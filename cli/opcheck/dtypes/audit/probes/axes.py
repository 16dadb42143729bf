"""Every valid axis, the invalid ones nearest to them, rank 0 and empty arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from opcheck.dtypes import rules
from opcheck.dtypes.audit.calls import ProbeCall, Refusal, Returned
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.exchanges import judge_result
from opcheck.dtypes.audit.faults import WRONG_VALUE, Fault, FaultKind, Shows
from opcheck.dtypes.audit.recipes import WHOLE, Recipe
from opcheck.dtypes.audit.session import Offered, Probe, ProbeSession
from opcheck.guest.operations import Form

ACCEPTED = FaultKind(rules.AXIS_ACCEPTED, "an axis outside [-rank, rank) is taken", Shows.RETURN)
WRAPPED = FaultKind(
    rules.AXIS_ACCEPTED,
    "a huge axis is taken, as if it were cut to 32 bits",
    Shows.RETURN,
    fix="Check the axis as a 64-bit integer, before any cast to int.",
)
NOT_IDENTITY = FaultKind(
    rules.WRONG_VALUE,
    "a reduction over no elements does not give its identity",
    fix="Write the identity to the result before the loop, not in its first step.",
)
REJECTED = FaultKind(rules.AXIS_REJECTED, "a valid axis is refused", Shows.EXCEPTION)

_UNWRITTEN = "if the result is never written, MALLOC_PERTURB_=165 makes that show on every run"

Taken = tuple[ProbeCall, Returned]


def judge_offered(known: Diagnosis, call: ProbeCall, outcome: Returned | Refusal) -> Diagnosis:
    """A valid call that may be refused must be right if it is taken."""
    if isinstance(outcome, Refusal):
        return known
    known = judge_result(known, call, outcome)
    wrong = outcome.shape == known.op.shape(call) and known.wrong_element(call, outcome)
    return known.adding(wrong.fault(WRONG_VALUE)) if wrong else known


class ValidAxes(Probe[Sequence[Offered]]):
    """Observes, for each shape, the outcome on each of its axes."""

    def applies(self, known: Diagnosis) -> bool:
        return bool(known.layouts) and known.effort.checks_axes and known.longest > 0

    def _calls(self, known: Diagnosis, shape: tuple[int, ...]) -> list[ProbeCall]:
        rank = len(shape)
        axes = [*range(rank), *range(-1, -rank - 1, -1), *[None] * (WHOLE in known.layouts)]
        calls = [known.op.dense(known.dtype, shape, axis) for axis in axes]
        kept = calls[::rank] if known.operator.keepdims_keyword else []
        return calls + [replace(call, keepdims=True) for call in kept]

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Sequence[Offered]]:
        if known.operator.takes_axis:
            # No two lengths are alike, so a result along the wrong axis has the wrong shape.
            shapes = [(known.small,), *([(2, 3), (2, 3, 4)] if known.small == 4 else [(64, 128)])]
            shapes = shapes[:1] if known.fixed_length else shapes
            for shape in shapes if known.effort.exhaustive else shapes[-1:]:
                yield list(session.offer_all(self._calls(known, shape)))
        elif known.op.form is Form.NORMALISATION:
            call = known.op.dense(known.dtype, (2, 3, known.small), 2)
            yield [(call, session.offer(call))]

    def judge(self, known: Diagnosis, seen: Sequence[Sequence[Offered]]) -> Diagnosis:
        for offers in seen:
            on_an_axis = [(c, o) for c, o in offers if c.axis is not None and not c.keepdims]
            # To refuse a shape on every axis says nothing about axes.
            if all(isinstance(outcome, Refusal) for _, outcome in on_an_axis):
                continue
            for call, outcome in on_an_axis:
                if isinstance(outcome, Refusal):
                    message = f"axis {call.axis} of an array of rank {len(call.x.shape)} is refused"
                    fault = Fault(REJECTED, call, outcome.reason, "a result", message=message)
                    known = known.adding(fault)
            for call, outcome in offers:
                known = judge_offered(known, call, outcome)
        return known


class InvalidAxes(Probe[Taken]):
    def applies(self, known: Diagnosis) -> bool:
        checks = known.operator.takes_axis and known.operator.checks_axis
        return bool(known.layouts) and known.effort.checks_axes and checks

    def cases(self, n: int) -> Sequence[tuple[tuple[int, ...], int]]:
        return [((n,), 1), ((n,), -2), ((2, n), 2), ((2, n), -3)]

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Taken]:
        cases = [] if known.found(ACCEPTED) else self.cases(known.small)
        for call, result in session.offer_all([known.op.dense(known.dtype, *c) for c in cases]):
            if isinstance(result, Returned):
                yield call, result
                return

    def judge(self, known: Diagnosis, seen: Sequence[Taken]) -> Diagnosis:
        for call, result in seen:
            kind = WRAPPED if abs(call.axis or 0) >= 2**31 else ACCEPTED
            message = f"axis {call.axis} is taken for an array of rank {len(call.x.shape)}"
            fault = Fault(kind, call, "a result", "an exception", result, message=message)
            known = known.adding(fault)
        return known


class HugeAxes(InvalidAxes):
    def cases(self, n: int) -> Sequence[tuple[tuple[int, ...], int]]:
        return [((2, n), axis) for axis in (2**32, 2**32 + 1, 2**32 - 1, -(2**32), 2**31)]


class RankZero(Probe[Offered]):
    """Libraries differ on which axes a scalar has, so only its value over all axes is judged."""

    def applies(self, known: Diagnosis) -> bool:
        return ValidAxes().applies(known) and not known.fixed_length

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Offered]:
        takes_axis = known.operator.takes_axis
        whole = [None] * (known.op.form is Form.REDUCTION or not takes_axis)
        for axis in (*whole, *(0, -1) * takes_axis):
            call = ProbeCall((Recipe(known.dtype.name, (), (3,)),), axis)
            yield call, session.offer(call)

    def judge(self, known: Diagnosis, seen: Sequence[Offered]) -> Diagnosis:
        is_defined = not (known.op.has_correction and known.parameters.correction)
        for call, outcome in seen[: is_defined and known.op.form is Form.REDUCTION]:
            if isinstance(outcome, Refusal) or outcome.shape:
                continue
            if wrong := known.wrong_element(call, outcome):
                known = known.adding(wrong.fault(WRONG_VALUE))
        taken = {call.axis: isinstance(outcome, Returned) for call, outcome in seen}
        return replace(known, rank_0=taken) if known.operator.takes_axis else known


class EmptyArrays(Probe[Offered]):
    """An empty array may be refused. If it is taken, a total over nothing is the identity."""

    def applies(self, known: Diagnosis) -> bool:
        # An integer division by a count of 0 kills the process.
        return (known.effort.checks_axes or known.dtype.name == "int32") and not known.fixed_length

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Offered]:
        for layout in known.layouts if known.effort.cheap_shapes else known.layouts[:2]:
            for shape in (layout.shape(0), layout.shape(known.small, lines=0))[: layout.rank]:
                call = ProbeCall((Recipe(known.dtype.name, shape, (0,)),), layout.axis)
                yield call, session.offer(call)

    def judge(self, known: Diagnosis, seen: Sequence[Offered]) -> Diagnosis:
        hint = () if known.operator.filler else (_UNWRITTEN,)
        for call, result in seen:
            if isinstance(result, Refusal):
                continue
            if result.shape != known.op.shape(call):
                known = judge_result(known, call, result)
            elif known.op.identity is not None and known.op.form is Form.REDUCTION:
                for i in np.flatnonzero(result.values != known.op.identity)[:1]:
                    index, got = (int(i),) * len(result.shape), result.values[i].item()
                    fault = Fault(NOT_IDENTITY, call, got, known.op.identity, result, index)
                    known = known.adding(replace(fault, details=hint))
        return known


AXIS_PROBES = (ValidAxes(), RankZero(), InvalidAxes(), HugeAxes(), EmptyArrays())
