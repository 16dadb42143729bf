"""Compares flushed results with IEEE ones, allowing for what differs from run to run anyway."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from opcheck.denormals.workloads.results import Array, Leaf, RunResult

_SINGLE, _DOUBLE = np.finfo(np.float32), np.finfo(np.float64)
# A result that varies only as a reordered sum does can still show a much larger change. One that
# varies more, such as a printed timing, can show only new NaNs and infinities.
_ROUNDING_NOISE, _NOISE_MARGIN = 1e-4, 100
_ROUNDING_ULPS = 4
_MOST_TAIL_CHANGE = 1.1e-19
"""The square root of the largest float32 subnormal. A larger change was scaled up on the way."""


@dataclass(frozen=True)
class Example:
    place: str
    ieee: float | str
    flushed: float | str


@dataclass
class ResultDiff:
    total: int = 0
    differing: int = 0
    beyond_subnormal: int = 0
    """How many of those differ by more than the least normal number."""
    harmful: int = 0
    """How many of those differ by more than a rounding error."""
    new_nan: int = 0
    new_inf: int = 0
    largest: float = 0.0
    """The largest finite difference."""
    scale: float = 0.0
    """The largest finite IEEE value in the part that holds it."""
    example: Example | None = None
    """The worst difference."""
    reshaped: Example | None = None
    """A part that is missing, or has another shape or other words."""
    unstable: list[str] = field(default_factory=list)
    """The parts that differ between runs in one mode."""
    example_rank: tuple[bool, float] = (False, 0.0)
    """Whether `example` is harmful, and its size."""

    @property
    def changed(self) -> bool:
        return self.differing > 0 or self.reshaped is not None

    @property
    def matters(self) -> bool:
        return self.harmful > 0 or self.reshaped is not None


def _wide(leaf: Leaf) -> Array:
    values = leaf.values.ravel()
    return values if values.dtype.itemsize > 8 else values.astype(np.float64)


def _distance(first: Leaf, second: Leaf) -> Array:
    """0 where equal, NaNs included, and infinite where only one is finite."""
    a, b = _wide(first), _wide(second)
    equal = (first.values.ravel() == second.values.ravel()) | (np.isnan(a) & np.isnan(b))
    gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    if first.values.dtype.kind != "f":
        gap = np.maximum(gap, 1)
    return np.where(equal, 0, gap)


def _least_normal(leaf: Leaf) -> Array | float:
    values = _wide(leaf)
    if leaf.lines:
        # Text has lost its type. What a float32 could hold is judged as one.
        is_double = (values != 0) & (np.abs(values) < float(_SINGLE.smallest_subnormal) / 2)
        return np.where(is_double, float(_DOUBLE.tiny), float(_SINGLE.tiny))
    # float(x) of a float32 is still a float32 result.
    fits_single = np.array_equal(values, values.astype(np.float32), equal_nan=True)
    return float(_SINGLE.tiny if fits_single else _DOUBLE.tiny)


def _scale(leaf: Leaf) -> float:
    values = _wide(leaf)
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _rounding_error(leaf: Leaf, result_scale: float) -> Array | float:
    """For each value, the largest change that is harmless."""
    if leaf.values.dtype.kind != "f":
        return 0.0
    least_normal = _least_normal(leaf)
    is_single = leaf.lines or np.all(least_normal == float(_SINGLE.tiny))
    epsilon = float(_SINGLE.eps if is_single else _DOUBLE.eps)
    last_bits = _ROUNDING_ULPS * epsilon * np.nan_to_num(np.abs(_wide(leaf)), posinf=0)
    # As in the tail of a filter, which is lost in the rounding of its peak.
    in_array = min(epsilon * _scale(leaf), _MOST_TAIL_CHANGE)
    # Beside other parts of the result, only as much as flushed terms can add up to.
    in_result = np.minimum(epsilon * result_scale, least_normal / epsilon)
    return np.array(np.maximum(last_bits, in_array).clip(np.maximum(in_result, least_normal)))


def _form(leaf: Leaf | None) -> str:
    if leaf is None:
        return "nothing"
    if leaf.words is not None:
        return f"{leaf.values[0]} × {leaf.words[:60]!r}"
    return f"{leaf.values.dtype} of shape {leaf.values.shape}"


def _count_non_finite(leaf: Leaf) -> int:
    return int(np.count_nonzero(~np.isfinite(leaf.values)))


def _add_values(
    found: ResultDiff, ieee: list[Leaf], flushed: list[Leaf], result_scale: float
) -> None:
    before, after = _wide(ieee[0]), _wide(flushed[0])
    found.total += before.size
    gap = _distance(ieee[0], flushed[0])
    scale = _scale(ieee[0])
    spreads = (_distance(runs[0], run) for runs in (ieee, flushed) for run in runs[1:])
    if noise := max((float(spread.max(initial=0)) for spread in spreads), default=0.0):
        found.unstable.append(ieee[0].place(0) if ieee[0].lines else ieee[0].part)
        clear = (gap > _NOISE_MARGIN * noise) & (noise <= _ROUNDING_NOISE * scale)
        if min(map(_count_non_finite, flushed)) > 2 * max(map(_count_non_finite, ieee)):
            clear |= np.isfinite(before) & ~np.isfinite(after)
        gap = np.where(clear, gap, 0)
    if not gap.any():
        return
    found.differing += int(np.count_nonzero(gap))
    found.beyond_subnormal += int(np.count_nonzero(gap > _least_normal(ieee[0])))
    harmful = gap > _rounding_error(ieee[0], result_scale)
    found.harmful += int(np.count_nonzero(harmful))
    found.new_nan += int(np.count_nonzero((gap > 0) & np.isnan(after)))
    found.new_inf += int(np.count_nonzero((gap > 0) & np.isinf(after)))
    if (largest := float(gap[np.isfinite(gap)].max(initial=0))) > found.largest:
        found.largest, found.scale = largest, scale
    worst = int((np.where(harmful, gap, 0) if harmful.any() else gap).argmax())
    if (rank := (bool(harmful[worst]), float(gap[worst]))) > found.example_rank:
        found.example_rank = rank
        found.example = Example(ieee[0].place(worst), float(before[worst]), float(after[worst]))


@np.errstate(all="ignore")
def _compare(off: Sequence[RunResult], on: Sequence[RunResult], raw_type: str) -> ResultDiff:
    found = ResultDiff()
    ieee, flushed = ([run.leaves(raw_type) for run in runs] for runs in (off, on))
    floats = (leaf for leaf in ieee[0].values() if leaf.values.dtype.kind == "f")
    result_scale = max(map(_scale, floats), default=0.0)
    for key, leaf in {**flushed[0], **ieee[0]}.items():
        sides = [[run.get(key) for run in runs] for runs in (ieee, flushed)]
        before, after = ({_form(leaf) for leaf in side} for side in sides)
        place = leaf.place(0) if leaf.lines else leaf.part
        if len(before) > 1 or len(after) > 1:
            found.unstable.append(place)
        elif before != after:
            # Report a changed line once, by its words, and not again for each column.
            if leaf.words is not None or not leaf.lines:
                found.reshaped = found.reshaped or Example(place, before.pop(), after.pop())
        elif leaf.words is None:
            in_ieee, in_flushed = ([leaf for leaf in side if leaf] for side in sides)
            _add_values(found, in_ieee, in_flushed, result_scale)
    found.unstable = list(dict.fromkeys(found.unstable))
    return found


def compare(ieee: Sequence[RunResult], flushed: Sequence[RunResult]) -> ResultDiff:
    """Each side holds one or more runs from the same initial state."""
    found = _compare(ieee, flushed, "float32")
    # Raw doubles read as floats differ wildly in their low halves.
    if found.beyond_subnormal and found.example and " as float32" in found.example.place:
        as_doubles = _compare(ieee, flushed, "float64")
        if not as_doubles.matters:
            return as_doubles
    return found
