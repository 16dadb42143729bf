"""The right answers, to 80 digits, and how far rounding can move a result from them.

Probe inputs have few distinct values, so a line is reduced from its histogram. That takes the
same time for 4 elements as for 2^24.
"""

import decimal
import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.dtypes.calls import Array, Call, Line
from opcheck.dtypes.operations import Core, Kind, Operation, Parameters

# With no traps, division by zero and the like give infinity and NaN, as floats do.
_CONTEXT = decimal.Context(prec=80, traps=[])
_ZERO, _ONE = Decimal(0), Decimal(1)

Terms = Sequence[tuple[Decimal, int]]
Solution = Callable[[Decimal], tuple[Decimal, Decimal]]
"""From an element of the line to (the result there, its scale). A reduction ignores the element.

The scale is the magnitude that relative rounding errors apply to, such as Σ|x| for a sum.
"""


def _constant(want: Decimal, scale: Decimal) -> Solution:
    return lambda x: (want, scale)


def _total(terms: Terms, term: Callable[[Decimal], Decimal]) -> Decimal:
    return sum((term(value) * count for value, count in terms), _ZERO)


def _squares(op: Operation, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
    mean = _total(terms, lambda x: x) / n if op.centres else _ZERO
    centred, raw = _total(terms, lambda x: (x - mean) ** 2), _total(terms, lambda x: x * x)
    if op.name == "norm":
        return _constant(raw.sqrt(), raw.sqrt())
    if op.kind is Kind.NORMALISATION:
        spread = centred / n + Decimal(parameters.eps)
        sigma, condition = spread.sqrt(), raw / n / spread
        return lambda x: ((x - mean) / sigma, (abs(x - mean) * condition + abs(mean)) / sigma)
    # The scale allows for E[x²] − E[x]², so that only the probe for cancellation objects to it.
    freedom = n - Decimal(parameters.correction)
    if op.name == "var":
        return _constant(centred / freedom, raw / freedom)
    deviation = (centred / freedom).sqrt()
    return _constant(deviation, raw / freedom / deviation if deviation else (raw / freedom).sqrt())


def _exponentials(op: Operation, terms: Terms) -> Solution:
    top = max(value for value, _ in terms)
    total = _total(terms, lambda x: _exp(x - top))
    if op.kind is Kind.SOFTMAX:
        return lambda x: (_exp(x - top) / total, (1 + abs(top)) / total)
    want = top + total.ln()
    return _constant(want, 1 + abs(want))


@functools.lru_cache(maxsize=256)
def _exp(x: Decimal) -> Decimal:
    return x.exp()


def _solve(
    op: Operation,
    histogram: Sequence[tuple[float, int]],
    parameters: Parameters,
    count: float | None = None,
) -> Solution:
    terms = [(Decimal(v), k) for v, k in histogram if not (op.skips_nan and math.isnan(v))]
    n = Decimal(sum(k for _, k in terms) if count is None else count)
    if op.core is Core.SUM:
        divisor = n if op.counts else _ONE
        return _constant(_total(terms, lambda x: x) / divisor, _total(terms, abs) / divisor)
    if op.core is Core.PRODUCT:
        product = math.prod((value**k for value, k in terms), start=_ONE)
        return _constant(Decimal(product), abs(Decimal(product)))
    if op.core is Core.EXTREME:
        values = [value for value, _ in terms]
        missing = [value for value in values if value.is_nan()]
        return _constant((min if op.name == "min" else max)(missing or values), _ZERO)
    if op.core is Core.SQUARES:
        return _squares(op, terms, n, parameters)
    return _exponentials(op, terms)


def of_line(
    op: Operation, line: Line, n: int, parameters: Parameters, count: float | None = None
) -> tuple[Decimal, float]:
    """One result of a line, and its scale: the last of a scan, otherwise the first.

    With `count`, what an operator would give that divides by it in place of `n`.
    """
    with decimal.localcontext(_CONTEXT):
        want, scale = _solve(op, line.histogram(n), parameters, count)(Decimal(line.at(0, n)))
    return want, float(scale)


def shape_of(call: Call) -> tuple[int, ...]:
    shape = call.x.shape
    if call.op.kind is Kind.BINARY:
        return max((x.shape for x in call.operands if isinstance(x, Array)), key=len)
    if call.op.kind is not Kind.REDUCTION:
        return shape
    gone = range(len(shape)) if call.axis is None else [call.axis % len(shape)]
    if call.keepdims:
        return tuple(1 if i in gone else size for i, size in enumerate(shape))
    return tuple(size for i, size in enumerate(shape) if i not in gone)


def _along(op: Operation, line: NDArray[Any], parameters: Parameters) -> NDArray[np.float64]:
    """Two rows: the results and their scales."""
    if op.kind is Kind.SCAN:
        # Whole scans are judged only on small multiples of ½, on which float64 is exact.
        wide = line.astype(np.float64)
        if op.core is Core.SUM:
            return np.stack([wide.cumsum(), abs(wide).cumsum()])
        return np.stack([wide.cumprod(), abs(wide).cumprod()])
    values, counts = np.unique(line, return_counts=True)
    solution = _solve(op, list(zip(values.tolist(), counts.tolist(), strict=True)), parameters)
    if op.kind is Kind.REDUCTION:
        return np.array([solution(_ZERO)], np.float64).T
    table = np.array([solution(Decimal(value)) for value in values.tolist()], np.float64)
    return table[np.searchsorted(values, line)].T


def of_call(
    call: Call, parameters: Parameters, affine: Collection[str]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Every result of a call, and their scales. `affine` says which of weight and bias it gets."""
    x = call.x.values()
    moved = x.reshape(-1) if call.axis is None else np.moveaxis(x, call.axis, -1)
    lines = moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1])
    with decimal.localcontext(_CONTEXT):
        both = np.stack([_along(call.op, line, parameters) for line in lines], axis=1)
    want, scale = (
        np.moveaxis(part.reshape(*moved.shape[:-1], -1), -1, call.axis or 0).reshape(shape_of(call))
        for part in both
    )
    if "weight" in affine:
        weight = call.affine("weight").values()
        want, scale = want * weight, scale * abs(weight)
    if "bias" in affine:
        bias = call.affine("bias").values()
        want, scale = want + bias, scale + abs(bias)
    return want, scale


@dataclass(frozen=True)
class Rounding:
    """The errors that an operator is allowed, as unit roundoffs."""

    stored: float
    """Of the input and the result."""
    accumulated: float
    least: float
    """The smallest positive value of the input's dtype or the result's, whichever is larger."""

    def bound(self, op: Operation, n: int, want: Any, scale: Any) -> Any:
        """No order of evaluation is further off than this, while n × `accumulated` is small."""
        if op.core is Core.EXTREME:
            return 0 * scale
        underflow = self.least * (n if op.counts and op.kind is Kind.REDUCTION else 1)
        summing = 2 * (n + 8) * self.accumulated * scale
        if op.core is not Core.SUM:
            return 8 * self.stored * scale + summing + underflow
        return 2 * self.stored * (scale if op.counts else abs(want)) + summing + underflow
