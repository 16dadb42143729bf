"""Computes a sample of a reduction's outputs again, and finds one that rounding cannot explain.

The reference sums float64 pairwise, so its own error is about 1e-15 of the terms' total size, and
it reads the input in blocks, so it needs a few megabytes whatever the array's size.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import DTYPES, DType
from .libraries import NotJudgedError, tolerance, widen
from .reductions import Reduction

Typed = tuple[Any, str]
"""A numpy array, and the dtype that it stands for."""

_BLOCK = 1 << 17
_FEWEST_OUTPUTS = 4


class WorstOutput(NamedTuple):
    place: tuple[int, ...]
    """Along the axes that are kept; for a scan, along all of the input's."""
    got: float | str
    """A complex number is text."""
    want: float | str


def _pieces(shape: tuple[int, ...], limit: int) -> Iterator[tuple[slice, ...]]:
    """Indices that cut an array into parts of at most `limit` elements, in C order."""
    if prod(shape) <= limit:
        yield ()
    elif step := limit // prod(shape[1:]):
        yield from ((slice(start, start + step),) for start in range(0, shape[0], step))
    else:
        for row in range(shape[0]):
            yield from ((slice(row, row + 1), *rest) for rest in _pieces(shape[1:], limit))


class _Lanes:
    """The terms of the chosen outputs, an output a row."""

    def __init__(self, shape: tuple[int, ...], axes: tuple[int, ...], chosen: Any) -> None:
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        self.order = (*kept, *axes)
        self.reduced = tuple(shape[axis] for axis in axes)
        self.index = np.unravel_index(chosen, [shape[axis] for axis in kept]) if kept else ()
        self._rows = len(chosen)

    def blocks(self, array: Typed) -> Iterator[Any]:
        view = array[0].transpose(self.order)
        for piece in _pieces(self.reduced, max(1, _BLOCK // self._rows)):
            yield widen(view[(*self.index, *piece, ...)], array[1]).reshape(self._rows, -1)


def _choose(outputs: int, most: int, got: Any) -> Any:
    """Evenly spread outputs, and the extreme ones, where overflow and large means show."""
    if outputs <= most:
        return np.arange(outputs)
    size = np.abs(got)
    spread = np.linspace(0, outputs - 1, most - 2).astype(np.intp)
    return np.array(sorted({*spread.tolist(), int(size.argmax()), int(size.argmin())}))


def compare(
    request: Reduction, array: Typed, weights: Typed | None, result: Typed, budget: int
) -> WorstOutput | None:
    """The worst output among those that are too far off, if there is one."""
    values, source, target = array[0], DTYPES[array[1]], DTYPES[result[1]]
    terms = prod(values.shape[axis] for axis in request.axes)
    outputs = values.size // terms
    is_scan = request.op in ("cumsum", "cumprod")
    if result[0].size != (values.size if is_scan else outputs):
        raise NotJudgedError("its result has another shape than was expected")
    if source.kind == "complex" and target.kind != "complex" and request.has_dtype:
        raise NotJudgedError("dtype= drops its imaginary parts")
    if source.is_inexact and not target.is_inexact and not request.has_dtype:
        raise NotJudgedError("out= drops its fractions")
    most = max(_FEWEST_OUTPUTS, min(budget // terms, 4096))
    last = result[0]
    if is_scan:
        result = result[0].reshape(values.shape), result[1]
        ends = tuple(-1 if axis in request.axes else slice(None) for axis in range(values.ndim))
        last = result[0][ends]
    # Raw bfloat16 bits order as their sizes do within one sign, which is enough to choose by.
    chosen = _choose(outputs, most, last)
    lanes = _Lanes(values.shape, request.axes, chosen)

    def blocks() -> Iterator[tuple[Any, Any]]:
        """Terms, each with its weight: None for 1, and 0 for a NaN that is skipped."""
        factors = weights and lanes.blocks(weights)
        for block in lanes.blocks(array):
            weight = next(factors) if factors else None
            if request.has_dtype and not target.is_inexact:
                block = np.trunc(block)
            if request.skips_nan:
                weight = ~np.isnan(block)
                block = np.where(weight, block, 1.0 if "prod" in request.op else 0.0)
            yield block, weight

    if is_scan:
        return _compare_scan(request, blocks(), lanes, result, terms)
    got = widen(np.asarray(result[0].flat[chosen]), result[1])
    want, allowed = _REFERENCES[request.op](request, blocks, target)
    worst = _worst(got, want, allowed + _underflow(target, terms))
    if worst is None:
        return None
    index = tuple(int(along[worst]) for along in lanes.index)
    return WorstOutput(index, _plain(got[worst]), _plain(want[worst]))


def _plain(value: Any) -> float | str:
    return f"{complex(value):.7g}" if np.iscomplexobj(value) else float(value)


def _underflow(target: DType, terms: int) -> float:
    """An absolute allowance: whole numbers are cut, and hardware may flush wide subnormals."""
    if not target.is_inexact:
        return 1.0
    return 2 * target.smallest if target.largest < 1e30 else terms * target.smallest_normal


def _worst(got: Any, want: Any, allowed: Any) -> int | None:
    """Where the input holds inf or NaN, so does `want`, and nothing is judged."""
    excess = np.where(np.isfinite(got), np.abs(got - want) / allowed, np.inf)
    excess = np.where(np.isfinite(want) & np.isfinite(allowed), excess, 0.0).ravel()
    worst = int(excess.argmax())
    return worst if excess[worst] > 1 else None


def _noise(target: DType) -> float:
    """What a sound accumulator, float32 or wider, may lose of its terms' total size."""
    return 16 * min(target.roundoff or 2.0**-53, 2.0**-24)


Blocks = Callable[[], Iterator[tuple[Any, Any]]]


def _totals(blocks: Blocks) -> tuple[Any, Any, Any, Any]:
    """Each row's weighted sum, its terms' total size and sum of squares, and its total weight."""
    total = size = squares = count = 0
    for block, weight in blocks():
        block = block if weight is None else block * weight
        magnitude = np.abs(block)
        total = total + block.sum(axis=1)
        size = size + magnitude.sum(axis=1)
        squares = squares + np.einsum("ij,ij->i", magnitude, magnitude)
        count = count + (block.shape[1] if weight is None else weight.sum(axis=1))
    return total, size, squares, count


def _sum(request: Reduction, blocks: Blocks, target: DType) -> tuple[Any, Any]:
    total, size, squares, count = _totals(blocks)
    # Terms that cancel leave a sum near zero, so its error is set against their root sum of
    # squares: the size that such a sum has by chance.
    scale = np.maximum(np.abs(total), np.minimum(np.sqrt(squares), size))
    allowed = tolerance(target) * scale + _noise(target) * size
    return (total / count, allowed / np.abs(count)) if request.op == "mean" else (total, allowed)


def _spread(request: Reduction, blocks: Blocks, target: DType) -> tuple[Any, Any]:
    total, _, _, count = _totals(blocks)
    mean = total / count
    squares: Any = 0
    for block, weight in blocks():
        distance = np.abs(block - mean[:, None])
        distance = distance if weight is None else distance * weight
        squares = squares + np.einsum("ij,ij->i", distance, distance)
    freedom = np.where(count > request.correction, count - request.correction, np.nan)
    variance = squares / freedom
    # A mean that is off by d adds d squared. Constant data has no spread to set that against.
    constant = variance <= (2.0**-45 * np.abs(mean)) ** 2
    slip = np.where(constant, tolerance(target), max(4 * target.roundoff, _noise(target)))
    allowed = (
        max(0.01, 2 * tolerance(target)) * variance + (slip * np.abs(mean)) ** 2 * count / freedom
    )
    if request.op == "var":
        return variance, allowed
    return np.sqrt(variance), np.sqrt(variance + allowed) - np.sqrt(variance)


def _product(request: Reduction, blocks: Blocks, target: DType) -> tuple[Any, Any]:
    want: Any = 1
    for block, _ in blocks():
        want = want * block.prod(axis=1)
    return want, tolerance(target) * np.abs(want)


def _norm(request: Reduction, blocks: Blocks, target: DType) -> tuple[Any, Any]:
    total = sum((np.abs(block) ** request.power).sum(axis=1) for block, _ in blocks())
    # Where float64 itself underflows, the reference knows less than a library that rescales.
    want = np.where(total < 1e-290, np.nan, total) ** (1 / request.power)
    return want, tolerance(target) * want


def _logsumexp(request: Reduction, blocks: Blocks, target: DType) -> tuple[Any, Any]:
    want: Any = -np.inf
    for block, _ in blocks():
        if np.iscomplexobj(block):
            raise NotJudgedError("its input is complex")
        top = block.max(axis=1)
        top = np.where(np.isfinite(top), top, 0.0)
        want = np.logaddexp(want, top + np.log(np.exp(block - top[:, None]).sum(axis=1)))
    return want, tolerance(target) * np.maximum(np.abs(want), 1)


_REFERENCES = {
    "sum": _sum,
    "mean": _sum,
    "dot": _sum,
    "var": _spread,
    "std": _spread,
    "prod": _product,
    "norm": _norm,
    "logsumexp": _logsumexp,
}


def _compare_scan(
    request: Reduction, blocks: Iterator[tuple[Any, Any]], lanes: _Lanes, result: Typed, terms: int
) -> WorstOutput | None:
    target = DTYPES[result[1]]
    carry: Any = float(request.op == "cumprod")
    peak: Any = 0.0
    found, furthest, start = None, 0.0, 0
    for (block, present), got in zip(blocks, lanes.blocks(result), strict=True):
        if request.op == "cumprod":
            want = carry * block.cumprod(axis=1)
            scale = np.abs(want)
        else:
            # A running sum keeps the rounding of its largest value so far.
            want = carry + block.cumsum(axis=1)
            scale = np.maximum(peak, np.maximum.accumulate(np.abs(want), axis=1))
        carry, peak = want[:, -1:], scale[:, -1:]
        if present is not None:  # pandas leaves NaN where it has skipped one.
            got = np.where(np.isnan(got) & ~present, want, got)
        allowed = tolerance(target) * scale + _underflow(target, terms)
        if (worst := _worst(got, want, allowed)) is not None:
            row, column = divmod(worst, block.shape[1])
            excess = np.nan_to_num(abs(got - want)[row, column] / allowed[row, column], nan=np.inf)
            if excess > furthest:
                along = np.unravel_index(start + column, lanes.reduced) if lanes.reduced else ()
                place = [*(kept[row] for kept in lanes.index), *along]
                index = tuple(int(place[lanes.order.index(axis)]) for axis in range(len(place)))
                found = WorstOutput(index, _plain(got[row, column]), _plain(want[row, column]))
                furthest = excess
        start += block.shape[1]
    return found
