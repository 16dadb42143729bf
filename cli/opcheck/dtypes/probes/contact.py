"""The first calls: does the operator take this dtype, and in which layouts?"""

from dataclasses import replace

import numpy as np

from opcheck.dtypes import references
from opcheck.dtypes.calls import CONTIGUOUS, STRIDED, VECTOR, WHOLE, Call, Layout, Refusal, Result
from opcheck.dtypes.operations import Kind
from opcheck.dtypes.probes.trial import CrashedError, Trial
from opcheck.dtypes.probes.values import dense


def check_small_inputs(trial: Trial) -> None:
    # Some kernels take only whole vectors or blocks.
    lengths = (4, 64, 256) if trial.operator.is_users else (4, 64)
    for trial.small in lengths:
        trial.missing_ranks.clear()
        if trial.operator.takes_axis:
            _with_axis(trial)
        else:
            _without_axis(trial)
        if trial.layouts or trial.faults:
            break
    for layout in trial.layouts:
        trial.missing_ranks.pop(layout.rank, None)


def _small(trial: Trial, layout: Layout) -> Call:
    return dense(trial, layout.shape(trial.small), layout.axis)


def _answer(trial: Trial, call: Call) -> Result | None:
    try:
        outcome = trial.send(call)
    except CrashedError as error:
        # Another layout may work, but each hang costs the whole time limit.
        if error.hung:
            raise
        return None
    if not isinstance(outcome, Refusal):
        return outcome
    if trial.operator.is_users:
        trial.missing_ranks.setdefault(len(call.x.shape), f"refused: {outcome.reason}")
    return None


def _takes(trial: Trial, layout: Layout) -> bool:
    call = _small(trial, layout)
    result = _answer(trial, call)
    if result and trial.accept(call, result):
        trial.layouts.append(layout)
    return result is not None


def _with_axis(trial: Trial) -> None:
    if trial.op.kind is not Kind.REDUCTION or not _takes(trial, WHOLE):
        _takes(trial, VECTOR)
    if trial.is_favoured or not trial.layouts:
        _takes(trial, CONTIGUOUS)
    if trial.is_favoured or trial.format.is_float or not trial.layouts:
        _takes(trial, STRIDED)


def _without_axis(trial: Trial) -> None:
    rank = trial.operator.rank
    takes_vectors = _takes(trial, VECTOR)
    if rank == 1:
        return
    if rank == 2 or not takes_vectors or trial.op.kind is Kind.NORMALISATION:
        takes_rows = _takes(trial, CONTIGUOUS)
    else:
        call = _small(trial, CONTIGUOUS)
        result = _answer(trial, call)
        takes_rows = result is not None
        # A reduction's shape already tells what it means.
        is_reduced = trial.op.kind is Kind.REDUCTION and result and result.shape == (2,)
        if is_reduced or (result and _works_on_rows(trial, call, result)):
            trial.layouts.append(CONTIGUOUS)
        elif result and trial.op.kind is not Kind.REDUCTION and trial.operator.is_users:
            trial.missing_ranks[2] = "it does not work along each row"
    if trial.layouts and not takes_rows and trial.operator.is_users:
        _check_square(trial)


def _is_near(trial: Trial, call: Call, result: Result | None) -> bool:
    """Loose enough for any narrow type, as none has been diagnosed yet."""
    want, _ = references.of_call(call, trial.operator.parameters, trial.operator.affine)
    if result is None or result.values.size != want.size:
        return False
    return bool(np.all(abs(result.values - want.reshape(-1)) <= 0.05 * abs(want).max()))


def _works_on_rows(trial: Trial, call: Call, result: Result) -> bool:
    """With no axis to take, it may as well mean the whole array, or its columns."""
    if result.shape != references.shape_of(call):
        return False
    if _is_near(trial, call, result):
        return True
    whole = replace(call, operands=(replace(call.x, shape=(call.x.size,)),), axis=0)
    others = [] if trial.op.kind is Kind.NORMALISATION else [whole, replace(call, axis=0)]
    if any(_is_near(trial, other, result) for other in others):
        return False
    # Its result is then wrong, unless that only repeats a fault that vectors show.
    return _is_near(trial, whole, _answer(trial, whole))


def _check_square(trial: Trial) -> None:
    """A forgotten keepdims fails to broadcast, except where there are as many rows as columns."""
    call = dense(trial, (trial.small, trial.small), 1)
    result = _answer(trial, call)
    if result is None or _is_near(trial, call, result) or not _works_on_rows(trial, call, result):
        return
    if fault := trial.mismatch(call, result):
        hint = "it raises unless the array is square, as when keepdims=True is missing"
        trial.add(replace(fault, details=(hint,)))
