"""The first calls: does the operator take this dtype, and in which layouts?"""

from opcheck.dtypes import references
from opcheck.dtypes.calls import CONTIGUOUS, STRIDED, VECTOR, WHOLE, Layout, Result
from opcheck.dtypes.operations import Kind
from opcheck.dtypes.probes.trial import CrashedError, Trial
from opcheck.dtypes.probes.values import dense


def check_small_inputs(trial: Trial) -> None:
    # Some kernels take only whole vectors or blocks.
    for trial.small in (4, 64):
        if trial.operator.takes_axis:
            _with_axis(trial)
        else:
            _without_axis(trial)
        if trial.layouts or trial.faults:
            break
    if trial.operator.is_users and trial.operator.takes_axis and trial.layouts and not trial.faults:
        ranks = {layout.rank for layout in trial.layouts}
        for rank in {1, 2} - ranks:
            trial.gaps[f"arrays of rank {rank}"] = f"refused: {trial.refusal}"


def _answer(trial: Trial, layout: Layout) -> Result | None:
    try:
        outcome = trial.send(dense(trial, layout.shape(trial.small), layout.axis))
    except CrashedError as error:
        # Another layout may work, but each hang costs the whole time limit.
        if error.hung:
            raise
        return None
    return outcome if isinstance(outcome, Result) else None


def _takes(trial: Trial, layout: Layout) -> bool:
    result = _answer(trial, layout)
    if result and trial.accept(dense(trial, layout.shape(trial.small), layout.axis), result):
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
    """A norm works on the last axis. Others may mean that or the whole array, so ask."""
    if not _takes(trial, VECTOR) or trial.op.kind is Kind.NORMALISATION:
        _takes(trial, CONTIGUOUS)
        return
    call = dense(trial, CONTIGUOUS.shape(trial.small), CONTIGUOUS.axis)
    result = _answer(trial, CONTIGUOUS)
    if result is None or result.shape != references.shape_of(call):
        return
    if trial.op.kind is Kind.REDUCTION or not trial.mismatch(call, result):
        trial.layouts.append(CONTIGUOUS)
