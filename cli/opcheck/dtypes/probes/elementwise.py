"""Wrong answers of + − × ÷ on one dtype, at each length and in each layout."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opcheck.dtypes import faults
from opcheck.dtypes.calls import Array, Call, Memory, Result
from opcheck.dtypes.faults import Fault
from opcheck.dtypes.probes.operands import APPLY
from opcheck.dtypes.probes.trial import Trial

_Pair = tuple[Array, Array]


def _pair(trial: Trial, left: tuple[int, ...], right: tuple[int, ...]) -> _Pair:
    """Whole numbers that every dtype holds, with whole quotients."""
    dtype = trial.format.name
    return Array(dtype, left, (6, 18, 12, 30, 24)), Array(dtype, right, (3, 1, 2))


def _vectors(trial: Trial) -> Iterator[_Pair]:
    for n in trial.plan.lengths:
        is_common = trial.format.name == "float32" or (n == 33 and trial.is_favoured)
        if trial.plan.exhaustive or is_common:
            yield _pair(trial, (n,), (n,))


def _optional(trial: Trial) -> Iterator[_Pair]:
    """Inputs that may be refused."""
    if trial.plan.exhaustive or trial.format.name == "float32":
        yield _pair(trial, (0,), (0,))
    if trial.plan.exhaustive:
        a, b = _pair(trial, (2, 4), (2, 4))
        yield a, b
        yield a, replace(b, memory=Memory.COLUMN_MAJOR)
        yield replace(a, memory=Memory.SLICED), b
        yield _pair(trial, (4, 4), (4,))
        yield _pair(trial, (4, 4), (4, 1))


def _fault(trial: Trial, a: Array, b: Array, *, is_optional: bool) -> Fault | None:
    call = Call(trial.op, (a, b))
    result = trial.send(call) if is_optional else trial.run(call)
    if not isinstance(result, Result) or not trial.has_shape(call, result):
        return None
    want = APPLY[trial.op.name](a.values().astype(np.float64), b.values())
    got = result.values.reshape(want.shape)
    off = ~(abs(got - want) <= 4 * trial.rounding(result).stored * want)
    return faults.at_element(faults.WRONG_VALUE, call, result, want, off) if off.any() else None


def check_lengths(trial: Trial) -> None:
    dtype = trial.format.name
    if trial.pairs.get(("arrays", dtype, dtype)) is None:
        return
    for pairs, is_optional in ((_vectors(trial), False), (_optional(trial), True)):
        for a, b in pairs:
            if trial.found(faults.WRONG_VALUE):
                return
            trial.add(_fault(trial, a, b, is_optional=is_optional))
