"""Runs the probes on one operator and dtype, in an order that keeps their verdicts apart.

The probes for narrow types come first, and the check of values then allows for what they found.
If values are wrong all the same, the weaker of those diagnoses are withdrawn.
"""

import functools
from collections.abc import Sequence

from opcheck.dtypes import faults
from opcheck.dtypes.operations import Core, Kind
from opcheck.dtypes.probes import (
    accumulator,
    axes,
    contact,
    count,
    elementwise,
    growth,
    integers,
    operands,
    precision,
    specials,
    values,
)
from opcheck.dtypes.probes.trial import Trial

_UNSAFE_IF_WRONG = (
    faults.NARROW,
    precision.OVERFLOWS,
    precision.EXP_OVERFLOWS,
    integers.INEXACT,
    count.NARROW_COUNT,
)


def examine(trial: Trial, *, partners: Sequence[str], with_axes: bool) -> None:
    """`partners` are the dtypes to mix with, for a binary operation."""
    if trial.op.kind is Kind.BINARY:
        _examine_operands(trial, partners)
        return
    trial.attempt(contact.check_small_inputs)
    if not trial.layouts:
        return
    _diagnose(trial)
    # Squares that wrap leave no input on which a variance is right.
    if not (trial.op.centres and trial.found(integers.INEXACT)):
        _check_values(trial)
        if with_axes:
            trial.attempt(axes.check_valid_axes)
            trial.attempt(axes.check_rank_0)
    if with_axes and trial.operator.takes_axis and trial.operator.checks_axis:
        trial.attempt(axes.check_invalid_axes)
        trial.attempt(axes.check_huge_axes)
    if with_axes or trial.format.name == "int32":
        trial.attempt(axes.check_empty_arrays)


def _diagnose(trial: Trial) -> None:
    if trial.format.is_float:
        if trial.op.core is Core.SUM:
            trial.attempt(accumulator.check_accumulator)
            trial.attempt(accumulator.check_order)
        trial.attempt(precision.check_precision)
        trial.attempt(precision.check_rounded_mean)
    if trial.op.counts:
        trial.attempt(count.check_count)
    trial.attempt(precision.check_range if trial.format.is_float else integers.check_integers)
    if trial.op.core is Core.EXPONENTIALS:
        trial.attempt(precision.check_peaks)


def _check_values(trial: Trial) -> None:
    trial.attempt(values.check_values)
    if trial.found(faults.WRONG_VALUE):
        trial.faults = [fault for fault in trial.faults if fault.cause not in _UNSAFE_IF_WRONG]
        return
    trial.attempt(specials.check_special_values)
    if trial.format.is_float:
        if trial.op.centres:
            trial.attempt(growth.check_cancellation)
        trial.attempt(growth.check_growth)


def _examine_operands(trial: Trial, partners: Sequence[str]) -> None:
    numbers = ("int", "float") if trial.operator.framework.target.takes_numbers else ()
    for other in (*partners, *numbers):
        probe = functools.partial(operands.check_pair, other=other)
        trial.attempt(functools.update_wrapper(probe, operands.check_pair))
    if numbers:
        trial.attempt(operands.check_large_numbers)
    trial.attempt(elementwise.check_lengths)
