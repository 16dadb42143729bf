"""Plain wrong answers, on inputs that leave rounding little to do."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from opcheck.dtypes import faults, references, rules
from opcheck.dtypes.calls import CONTIGUOUS, Array, Call, Layout, Line
from opcheck.dtypes.faults import Cause, Fault
from opcheck.dtypes.formats import FORMATS
from opcheck.dtypes.operations import Core, Kind, Parameters
from opcheck.dtypes.probes.trial import Trial
from opcheck.report import Severity

# A prime period, so that no two rows or lanes are alike, and a zero sum, so that totals stay small.
_DENSE = (3, -1, 2, -3, 1, 2, -2, -1, 3, -2, 1, -1, -2)
_FACTORS = (2, 1, -1, 1, 1, -1, 0.5, 1, -1, 1, 1, -1, 1)
_DENSEST = 4099
_FOR_INTEGERS = (1, 4, 33, 64, 1031)
"""The lengths for a library's eight integer dtypes, whose kernels are mostly one template."""
_LONGEST = 2**20 + 3

NAN_KEPT = Cause(
    rules.WRONG_VALUE, "NaN is not skipped", fix="Test for NaN in every dtype that can hold one."
)
NAN_DROPPED = Cause(
    rules.WRONG_VALUE,
    "a NaN in the input does not reach the result",
    fix="If callers rely on NaN to show, test for it: every comparison with NaN is false.",
    severity=Severity.NOTE,
)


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
    """Many lines or a very long one, as threaded paths need, and the other order in memory."""
    if trial.longest > _LONGEST and trial.plan.exhaustive and trial.format.name == "float32":
        yield trial.call(trial.layouts[0], sparse(trial, _LONGEST)[0], _LONGEST, lines=1)
    for layout in trial.layouts:
        if layout.rank == 2 and (trial.plan.exhaustive or trial.format.name == "float32"):
            yield dense(trial, layout.shape(trial.small + 1, 67), layout.axis)
            small = dense(trial, layout.shape(trial.small), layout.axis)
            yield replace(small, operands=(replace(small.x, column_major=True),))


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
    if fault := _first_fault(trial, _wide_calls(trial)):
        trial.add(fault)
    elif trial.op.kind is Kind.NORMALISATION:
        _check_eps(trial)


def _with_hint(trial: Trial, fault: Fault) -> Fault:
    if trial.op.name not in ("var", "std") or not isinstance(fault.got, float):
        return fault
    other = Parameters(correction=0 if trial.operator.parameters.correction else 1)
    want = references.of_call(fault.call, other, ())[0][fault.index]
    if math.isclose(fault.got, want, rel_tol=0.02) or (math.isnan(want) and math.isnan(fault.got)):
        hint = f"that is the answer with --correction {other.correction}, if you meant it"
        return replace(fault, details=(hint,))
    return fault


def _check_eps(trial: Trial) -> None:
    """With a variance near eps, it shows how large eps is and on which side of the root."""
    eps = trial.operator.parameters.eps
    size = 2.0 ** round(math.log2(eps) / 2) if eps else 0
    if size**2 < 64 * trial.format.least or size > 64:
        return
    sample = trial.sample(trial.layouts[0], Line((size, -size)), trial.small)
    if sample and sample.is_off and not sample.is_within(0.02):
        hint = f"the variance here is close to eps, which --eps sets: it is {eps:g}"
        trial.add(replace(sample.fault(faults.WRONG_VALUE), details=(hint,)))


def check_special_values(trial: Trial) -> None:
    given, op, layout, n = trial.format, trial.op, trial.layouts[0], trial.small
    lines: list[tuple[Line, Cause]] = []
    if op.core is Core.EXTREME:
        edge = given.largest if op.name == "min" else given.lowest
        lines.append((Line((edge,)), faults.WRONG_VALUE))
        if given.is_float:
            lines.append((Line((1, math.nan, 3, 2)), NAN_DROPPED))
    elif op.skips_nan and given.is_float:
        lines.append((Line((1, math.nan, 3, 2)), NAN_KEPT))
    elif op.core is Core.EXPONENTIALS:
        lines.append((Line((0, -math.inf, 1, 0)), faults.WRONG_VALUE))
    elif op.core is Core.PRODUCT:
        lines.append((Line((1,), ((0, 2), (1, 0))), faults.WRONG_VALUE))
    if not given.is_float and any(f.cause.rule is rules.INEXACT_INTEGER for f in trial.faults):
        return
    for line, cause in lines:
        if (sample := trial.sample(layout, line, n)) and sample.is_off:
            trial.add(sample.fault(cause))
    if op.core is Core.EXPONENTIALS and CONTIGUOUS in trial.layouts and not trial.faults:
        # Subtracting the whole array's maximum leaves nothing of the lower row.
        rows = Array(given.name, (2, n), (0,), ((1, 1024),))
        if fault := trial.compare(Call(op, (rows,), 1)):
            trial.add(fault)
