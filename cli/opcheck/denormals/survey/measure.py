"""Times one kernel on subnormal data against itself on normal data."""

import random
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from opcheck.denormals.ratios import THRESHOLD, Ratio, paired_ratio, severity
from opcheck.denormals.survey.operands import axis_for, code_for, operands
from opcheck.denormals.survey.plan import SurveyPlan, Variant
from opcheck.kernels.arrays import Array
from opcheck.kernels.bound import BoundKernel
from opcheck.kernels.modes import flush_denormals
from opcheck.kernels.subnormals import count_subnormals

SAMPLE_SECONDS = 40e-6
"""Far below a scheduler's time slice, so that few samples are interrupted."""
LEAST_ROUNDS = 12


@dataclass(frozen=True)
class OutputChange:
    """What a mode does to the result."""

    share: float
    """The share of the outputs that differ from the IEEE ones."""
    largest: float


@dataclass(frozen=True)
class Measurement:
    variant: Variant
    ratios: Mapping[tuple[float, str], Ratio]
    """By density and mode."""
    changes: Mapping[tuple[float, str], OutputChange]
    unproven: tuple[float, ...]
    """Densities at which it met subnormals where it should not, or none where it should."""
    normal_seconds: float
    """The median time of one run on normal data."""

    @property
    def worst_density(self) -> float:
        """With flushing off. Some CPUs pay most when subnormals are rare."""
        ieee = {density: ratio for (density, mode), ratio in self.ratios.items() if mode == "ieee"}
        worst = max(ieee.values(), key=severity).outcome
        alike = {density: ratio for density, ratio in ieee.items() if ratio.outcome == worst}
        # The densest stands for the rest, unless another is clearly worse.
        densest, highest = max(alike), max(alike, key=lambda density: alike[density].low)
        return highest if alike[highest].low > THRESHOLD * alike[densest].low else densest

    def worst(self, mode: str = "ieee") -> Ratio:
        return self.ratios[self.worst_density, mode]


@dataclass
class _Pairs:
    density: float
    mode: str
    repeats: int
    subnormal_first: bool
    subnormal: list[float] = field(default_factory=list)
    normal: list[float] = field(default_factory=list)


# The data must be built and compared in IEEE mode, whatever a preloaded library has set.
@flush_denormals(ftz=False, daz=False)
def measure(variant: Variant, plan: SurveyPlan) -> Measurement:
    deadline = time.perf_counter() + plan.seconds_each
    data = {
        density: operands(variant.kernel, variant.dtype, plan.size, density)
        for density in {0.0, *plan.densities}
    }
    call = BoundKernel(
        code_for(variant.kernel), variant.isa, *data[0], axis=axis_for(variant.kernel)
    )
    usual = _seconds(call, "ieee")
    repeats = max(1, round(SAMPLE_SECONDS / usual))

    unproven, changes, cells = [], {}, []
    for density, arrays in data.items():
        call.load(*arrays)
        # An exact subnormal result raises no flag.
        if bool(call.meets_subnormals() or count_subnormals(call.run())) != (density > 0):
            unproven.append(density)
        for mode in plan.modes if density in plan.densities else ():
            changes[density, mode] = _change(call.run(mode), call.run())
            # Both sides run the same loop, unless that would take this one far longer.
            slower = _seconds(call, mode) / usual
            fewer = max(1, round(repeats / slower)) if slower > 4 else repeats
            cells.append(_Pairs(density, mode, fewer, random.random() < 0.5))

    while len(cells[0].normal) < LEAST_ROUNDS or time.perf_counter() < deadline:
        random.shuffle(cells)
        for cell in cells:
            _time_pair(call, cell, data[cell.density], data[0], repeats)
    ratios = {(c.density, c.mode): paired_ratio(c.subnormal, c.normal) for c in cells}
    normal = statistics.median(seconds for cell in cells for seconds in cell.normal)
    return Measurement(variant, ratios, changes, tuple(unproven), normal)


def _seconds(call: BoundKernel, mode: str) -> float:
    rough = max(min(call.seconds(mode, 1) for _ in range(2)), 1e-8)
    repeats = max(1, round(SAMPLE_SECONDS / 4 / rough))
    return max(min(call.seconds(mode, repeats) for _ in range(3)), 1e-9)


def _time_pair(
    call: BoundKernel,
    cell: _Pairs,
    subnormal: Sequence[Array],
    normal: Sequence[Array],
    repeats: int,
) -> None:
    sides = [(normal, repeats, cell.normal), (subnormal, cell.repeats, cell.subnormal)]
    # Taking turns cancels any cost of going first, which a coin would only cancel on average.
    cell.subnormal_first = not cell.subnormal_first
    for arrays, count, times in reversed(sides) if cell.subnormal_first else sides:
        call.load(*arrays)
        times.append(call.seconds(cell.mode, count))


def _change(got: Array, want: Array) -> OutputChange:
    errors = np.abs(got.astype(np.float64) - want)
    return OutputChange(float(np.count_nonzero(errors) / errors.size), float(errors.max()))
