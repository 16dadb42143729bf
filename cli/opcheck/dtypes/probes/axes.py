"""Every valid axis, the invalid ones nearest to them, rank 0 and empty arrays."""

from dataclasses import replace

import numpy as np

from opcheck.dtypes import rules
from opcheck.dtypes.calls import WHOLE, Array, Call, Layout, Refusal, Result
from opcheck.dtypes.faults import Cause, Fault, Shows
from opcheck.dtypes.operations import Core, Kind
from opcheck.dtypes.probes.trial import Trial
from opcheck.dtypes.probes.values import dense

ACCEPTED = Cause(rules.AXIS_ACCEPTED, "an axis outside [-rank, rank) is taken", Shows.RETURN)
WRAPPED = Cause(
    rules.AXIS_ACCEPTED,
    "a huge axis is taken, as if it were cut to 32 bits",
    Shows.RETURN,
    fix="Check the axis as a 64-bit integer, before any cast to int.",
)
NOT_IDENTITY = Cause(
    rules.WRONG_VALUE,
    "a reduction over no elements does not give its identity",
    fix="Write the identity to the result before the loop, not in its first step.",
)
REJECTED = Cause(rules.AXIS_REJECTED, "a valid axis is refused", Shows.EXCEPTION)

_UNWRITTEN = "if the result is never written, MALLOC_PERTURB_=165 makes that show on every run"


def _check_valid(trial: Trial, shape: tuple[int, ...]) -> bool:
    """False if the operator takes this shape on no axis, which says nothing about axes."""
    rank = len(shape)
    calls = [dense(trial, shape, axis) for axis in (*range(rank), *range(-1, -rank - 1, -1))]
    outcomes = [(call, trial.send(call)) for call in calls]
    if not any(isinstance(outcome, Result) for _, outcome in outcomes):
        return False
    for call, outcome in outcomes:
        if isinstance(outcome, Refusal):
            message = f"axis {call.axis} of an array of rank {rank} is refused"
            fault = Fault(cause=REJECTED, call=call, got=outcome.reason, want="a result")
            trial.add(replace(fault, message=message))
        else:
            _judge(trial, call, outcome)
    extra = [dense(trial, shape, None)] * (WHOLE in trial.layouts)
    if trial.operator.keepdims_keyword:
        extra += [replace(call, keepdims=True) for call in (calls[0], calls[rank], *extra)]
    for call in extra:
        if isinstance(outcome := trial.send(call), Result):
            _judge(trial, call, outcome)
    return True


def _judge(trial: Trial, call: Call, result: Result) -> None:
    if trial.accept(call, result):
        trial.add(trial.mismatch(call, result))


def _shapes(trial: Trial) -> list[tuple[int, ...]]:
    # No two lengths are alike, so a result along the wrong axis has the wrong shape.
    shapes: list[tuple[int, ...]] = [(2, 3), (2, 3, 4)] if trial.small == 4 else [(64, 128)]
    return [(trial.small,), *shapes] if trial.plan.exhaustive else shapes[-1:]


def check_valid_axes(trial: Trial) -> None:
    if not trial.operator.takes_axis:
        if trial.op.kind is Kind.NORMALISATION:
            call = dense(trial, (2, 3, trial.small), 2)
            if isinstance(outcome := trial.send(call), Result):
                _judge(trial, call, outcome)
        return
    for shape in _shapes(trial):
        _check_valid(trial, shape)


def _check_refused(trial: Trial, cause: Cause, shape: tuple[int, ...], axes: list[int]) -> None:
    for axis in axes:
        call = dense(trial, shape, axis)
        if not trial.found(ACCEPTED) and isinstance(result := trial.send(call), Result):
            fault = Fault(
                cause=cause, call=call, result=result, got="a result", want="an exception"
            )
            message = f"axis {axis} is taken for an array of rank {len(shape)}"
            trial.add(replace(fault, message=message))


def check_invalid_axes(trial: Trial) -> None:
    for shape in [(trial.small,), (2, trial.small)]:
        _check_refused(trial, ACCEPTED, shape, [len(shape), -len(shape) - 1])


def check_huge_axes(trial: Trial) -> None:
    axes = [2**32, 2**32 + 1, 2**32 - 1, -(2**32), 2**31]
    _check_refused(trial, WRAPPED, (2, trial.small), axes)


def check_rank_0(trial: Trial) -> None:
    """Libraries differ on which axes a scalar has, so the answers are only recorded."""
    x = Array(trial.format.name, (), (3,))
    for axis in (None, 0, -1) if trial.operator.takes_axis else (None,):
        if axis is None and trial.operator.takes_axis and trial.op.kind is not Kind.REDUCTION:
            continue
        call = Call(trial.op, (x,), axis)
        outcome = trial.send(call)
        if trial.operator.takes_axis:
            trial.rank_0[axis] = isinstance(outcome, Result)
        defined = not (trial.op.centres and trial.operator.parameters.correction)
        whole = axis is None and trial.op.kind is Kind.REDUCTION
        if whole and defined and isinstance(outcome, Result) and outcome.shape == ():
            trial.add(trial.mismatch(call, outcome))


def _identity(trial: Trial) -> int | None:
    if trial.op.counts or trial.op.kind is not Kind.REDUCTION:
        return None
    return {Core.SUM: 0, Core.SQUARES: 0, Core.PRODUCT: 1}.get(trial.op.core)


def _check_empty(trial: Trial, layout: Layout, shape: tuple[int, ...]) -> None:
    call, identity = (
        Call(trial.op, (Array(trial.format.name, shape, (0,)),), layout.axis),
        _identity(trial),
    )
    result = trial.send(call)
    if not isinstance(result, Result) or not trial.has_shape(call, result) or identity is None:
        return
    for i in np.flatnonzero(result.values != identity)[:1]:
        index, got = (int(i),) * len(result.shape), result.values[i].item()
        fault = Fault(
            cause=NOT_IDENTITY, call=call, result=result, index=index, got=got, want=identity
        )
        trial.add(replace(fault, details=(_UNWRITTEN,)))


def check_empty_arrays(trial: Trial) -> None:
    """An empty array may be refused. If it is taken, a total over nothing is the identity."""
    for layout in trial.layouts if trial.plan.cheap_shapes else trial.layouts[:2]:
        _check_empty(trial, layout, layout.shape(0))
        if layout.rank == 2:
            _check_empty(trial, layout, layout.shape(trial.small, lines=0))
