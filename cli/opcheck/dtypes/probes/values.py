"""Plain wrong answers, on inputs that leave rounding little to do."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from opcheck.dtypes import faults, references
from opcheck.dtypes.calls import Array, Call, Layout, Line, Memory
from opcheck.dtypes.faults import Fault
from opcheck.dtypes.formats import FORMATS
from opcheck.dtypes.operations import Core, Kind, Parameters
from opcheck.dtypes.probes.eps import eps_fault
from opcheck.dtypes.probes.trial import Trial

# A prime period, so that no two rows or lanes are alike, and a zero sum, so that totals stay small.
_DENSE = (3, -1, 2, -3, 1, 2, -2, -1, 3, -2, 1, -1, -2)
_FACTORS = (2, 1, -1, 1, 1, -1, 0.5, 1, -1, 1, 1, -1, 1)
_DENSEST = 4099
_FOR_INTEGERS = (1, 4, 33, 64, 1031)
"""The lengths for a library's eight integer dtypes, whose kernels are mostly one template."""
_LONGEST = 2**20 + 3
_MOST_LINES = 1031
_LANES = 64


def dense(trial: Trial, shape: tuple[int, ...], axis: int | None) -> Call:
    """Every element matters, and the answer fits the dtype for up to 40 of them."""
    given = trial.format
    cycle: tuple[float, ...] = _FACTORS if trial.op.core is Core.PRODUCT else _DENSE
    if trial.op.core is Core.PRODUCT and not given.is_float:
        cycle = tuple(1 if value == 0.5 else value for value in cycle)
    elif given.is_float and trial.op.core is not Core.PRODUCT:
        cycle = tuple(value / 2 for value in cycle)
    if not given.is_signed:
        cycle = tuple(map(abs, cycle))
    return Call(trial.op, (Array(given.name, shape, cycle),), axis)


def sparse(trial: Trial, n: int) -> list[Line]:
    """The first, middle and last elements carry the answer, however long the line."""

    def line(fill: float, *values: float) -> Line:
        return Line((fill,), tuple(zip((0, n // 2, -1), values, strict=True)))

    if trial.op.core is Core.PRODUCT:
        return [line(1, 2, 3, 5)]
    if trial.op.core is Core.EXPONENTIALS:
        return [line(-30, 0.5, 1, 1.5)]
    if trial.op.core is not Core.EXTREME:
        return [line(0, 24, 40, 56)]
    # No zero among them, since a careless start value would be one.
    far, mid, near = (9, 5, 2) if trial.op.name == "min" else (1, 5, 8)
    if trial.op.name == "max" and trial.format.is_signed:
        far, mid, near = -9, -5, -2
    return [line(far, mid, mid, near), line(far, near, mid, mid), line(far, mid, near, mid)]


def _dense_fits(trial: Trial, n: int) -> bool:
    if not trial.format.is_float:
        return n <= (40 if trial.op.core is Core.PRODUCT else min(trial.format.largest, 2048) // 3)
    return n <= _DENSEST or (trial.op.core is Core.SUM and not trial.op.counts)


def _calls(trial: Trial, layout: Layout, n: int) -> Iterator[Call]:
    if _dense_fits(trial, n):
        yield dense(trial, layout.shape(n), layout.axis)
    for line in sparse(trial, n):
        yield trial.call(layout, line, n)


def _at_length(trial: Trial, layout: Layout, n: int) -> Fault | None:
    # A correction can leave no degrees of freedom, and then there is no right answer.
    if trial.op.name in ("var", "std") and n <= trial.operator.parameters.correction:
        return None
    return _first_fault(trial, _calls(trial, layout, n))


def _first_fault(trial: Trial, calls: Iterable[Call]) -> Fault | None:
    for fault in filter(None, map(trial.compare, calls)):
        if trial.format.name != "float64" or trial.kept_bits is not None or fault.result is None:
            return fault
        # A step in float32 that only some lengths take, such as a reciprocal, is narrow, not wrong.
        trial.kept_bits = FORMATS["float32"].precision
        if trial.mismatch(fault.call, fault.result):
            trial.kept_bits = None
            return fault
        trial.add(replace(fault, cause=faults.NARROW))
    return None


def _shrunk(trial: Trial, layout: Layout, passing: int, failing: int, fault: Fault) -> Fault:
    while trial.plan.cheap_shapes and failing - passing > 1:
        middle = (passing + failing) // 2
        if smaller := _at_length(trial, layout, middle):
            failing, fault = middle, smaller
        else:
            passing = middle
    return fault


def _wide_calls(trial: Trial) -> Iterator[Call]:
    """Many lines or a very long one, as threaded paths need, and an extreme in every lane."""
    if trial.longest > _LONGEST and trial.plan.exhaustive and trial.format.name == "float32":
        yield trial.call(trial.layouts[0], sparse(trial, _LONGEST)[0], _LONGEST, lines=1)
    for layout in trial.layouts:
        if layout.rank == 2 and (trial.plan.exhaustive or trial.format.name == "float32"):
            yield dense(trial, layout.shape(trial.small + 1, 67), layout.axis)
        if layout.rank == 2 and trial.plan.exhaustive and trial.format.name == "float32":
            yield dense(trial, layout.shape(trial.small, _MOST_LINES), layout.axis)
    if trial.op.core is Core.EXTREME and trial.plan.exhaustive:
        fill, extreme = (9, 2) if trial.op.name == "min" else (2, 9)
        for lane in range(_LANES):
            line = Line((fill,), ((lane, extreme),))
            yield trial.call(trial.layouts[0], line, max(_LANES, trial.small))


def _other_memory(trial: Trial) -> Iterator[Call]:
    for layout in trial.layouts:
        call = dense(trial, layout.shape(trial.small), layout.axis)
        if layout.rank == 2 and (trial.plan.exhaustive or trial.format.name == "float32"):
            yield replace(call, operands=(replace(call.x, memory=Memory.COLUMN_MAJOR),))
        if trial.plan.exhaustive:
            yield replace(call, operands=(replace(call.x, memory=Memory.SLICED),))


def check_values(trial: Trial) -> None:
    passing, turn = 0, list(FORMATS).index(trial.format.name)
    for n in sorted({trial.small, *trial.plan.lengths}):
        if n > trial.longest:
            break
        if not trial.is_favoured and n != trial.small and (n == 1 or not trial.format.is_float):
            continue
        if not (trial.plan.exhaustive or trial.format.is_float or n in _FOR_INTEGERS):
            continue
        layouts = trial.layouts
        if not trial.plan.exhaustive and n != trial.small:
            layouts = [layouts[(turn + trial.plan.lengths.index(n)) % len(layouts)]]
        for layout in layouts:
            if fault := _at_length(trial, layout, n):
                trial.add(_with_hint(trial, _shrunk(trial, layout, passing, n, fault)))
                return
        passing = n
    others = itertools.chain(_wide_calls(trial), _other_memory(trial))
    trial.add(_first_fault(trial, others) or eps_fault(trial))


def _with_hint(trial: Trial, fault: Fault) -> Fault:
    if not isinstance(fault.got, float) or not isinstance(fault.want, float):
        return fault
    if trial.op.kind is Kind.NORMALISATION and math.isclose(fault.got, fault.want, rel_tol=0.01):
        return eps_fault(trial) or fault
    if trial.op.name not in ("var", "std"):
        return fault
    other = Parameters(correction=0 if trial.operator.parameters.correction else 1)
    want = references.of_call(fault.call, other, ())[0][fault.index]
    if math.isclose(fault.got, want, rel_tol=0.02) or (math.isnan(want) and math.isnan(fault.got)):
        hint = f"that is the answer with --correction {other.correction}, if you meant it"
        return replace(fault, details=(hint,))
    return fault
