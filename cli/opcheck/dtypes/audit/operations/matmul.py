"""dot and matmul."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import TYPICAL
from opcheck.dtypes.audit.faults import NARROW
from opcheck.dtypes.audit.operations.sums import Sum
from opcheck.dtypes.audit.probes.accumulator import Accumulator, Order
from opcheck.dtypes.audit.probes.overflow import OVERFLOWS, Overflow
from opcheck.dtypes.audit.probes.scenario import Builder, Scenario
from opcheck.dtypes.audit.probes.values import Values
from opcheck.dtypes.audit.recipes import VECTOR, Layout, Line, Recipe, Storage
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import Answer, Convention, Parameters
from opcheck.guest.dtypes import DType

_ONES = Line((1,))
# No zeros, and a period that shares no factor with that of the other operand.
_FACTORS = (1, -0.5, 1.5, 1, -1, 0.5, -1.5, 0.5, 1, -1, 1.5)
_SIDES = (*range(1, 10), 15, 16, 17, 31, 33, 63, 65, 127, 129, 257, 1031)
"""Numbers of rows and of columns, around every likely tile size."""


class Dot(Sum):
    """With ones as the second operand, it is a sum of the first."""

    floats_only = True
    grain = 0.25

    def layouts(self, block: int, parameters: Parameters) -> Sequence[Layout]:
        return [VECTOR]

    def shapes(self, layout: Layout, n: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (n,), (n,)

    def shape(self, call: ProbeCall) -> tuple[int, ...]:
        a, b = call.arrays
        return (*a.shape[:-1], *b.shape[1:])

    def length(self, call: ProbeCall) -> int:
        return call.x.shape[-1]

    def cost(self, call: ProbeCall) -> int:
        return self.length(call) * math.prod(self.shape(call))

    def answer(self, call: ProbeCall, parameters: Parameters) -> Answer:
        # Every probe's products and sums are exact in float64.
        a, b = call.values()
        return np.asarray(a @ b), np.asarray(abs(a) @ abs(b))

    def pair(self, dtype: DType, a: Line, b: Line, layout: Layout, n: int) -> ProbeCall:
        """Each row of the first operand is `a`, and each column of the second is `b`."""
        left, right = self.shapes(layout, n)
        return ProbeCall((a.array(dtype.name, left, len(left) - 1), b.array(dtype.name, right, 0)))

    def embed(self, dtype: DType, layout: Layout, line: Line, n: int, lines: int = 2) -> ProbeCall:
        return self.pair(dtype, line, _ONES, layout, n)

    def dense_in(self, dtype: DType, layout: Layout, n: int) -> ProbeCall:
        left, right = self.shapes(layout, n)
        a = Recipe(dtype.name, left, self.dense_values(dtype))
        return ProbeCall((a, Recipe(dtype.name, right, _FACTORS)))


class Matmul(Dot):
    """A layout's `sizes` are the rows and the columns of the result."""

    conventions = (Convention("It takes b transposed, as a linear layer does.", {"b": "b.T"}),)

    def layouts(self, block: int, parameters: Parameters) -> Sequence[Layout]:
        if block > 4:
            return [Layout("tiles", 2, None, "whole tiles", (block, block), 2**18 // block)]
        # Libraries have separate kernels for each of these.
        return [
            Layout("small", 2, None, "two rows and columns", (2, 2)),
            Layout("one row", 2, None, "a single row", (1, 3)),
            Layout("one column", 2, None, "a single column", (3, 1)),
            Layout("large", 2, None, "at least 64 rows and columns", (64, 64), 128),
            Layout("tiles", 2, None, "many rows and columns", (17, 18), TYPICAL // 2),
        ]

    def shapes(self, layout: Layout, n: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        rows, columns = layout.sizes
        return (rows, n), (n, columns)


_DOT = {"tensorflow": "tf.tensordot(a, b, 1)", "tvm": "relax.op.matmul", "array-api": "xp.vecdot"}
SPECS = [Dot("dot", calls=_DOT), Matmul("matmul")]


def _other_shapes(known: Diagnosis) -> Iterator[ProbeCall]:
    """Each number of rows and of columns, then transposed and sliced operands."""
    layout, is_exhaustive = known.layouts[-1], known.effort.exhaustive
    if not (is_exhaustive or known.tests_all_shapes):
        return
    if layout.sizes:
        (n,), (rows, columns) = known.fitted(layout, max(known.small, 5)), layout.sizes
        sides = _SIDES if is_exhaustive else (7, 65)
        shapes = [shape for side in sides for shape in ((side, columns), (rows, side))]
        for sizes in (
            [*shapes, (67, 131), (259, 263)] if known.small == 4 else [(2 * rows, 3 * columns)]
        ):
            yield known.op.dense_in(known.dtype, replace(layout, sizes=sizes), n)
    a, b = known.op.dense_in(known.dtype, layout, known.small).arrays
    for storage in [Storage.COLUMN_MAJOR] * bool(layout.sizes) + [Storage.SLICED] * is_exhaustive:
        yield ProbeCall((replace(a, storage=storage), b))
        yield ProbeCall((a, replace(b, storage=storage)))


def _narrow_factors(op: Dot, dtype: DType) -> Iterator[Scenario]:
    """x·y − z leaves just the last bit of x·y, which is lost if x, y or the product is rounded."""

    def residue(x: float, y: float, z: float) -> Builder:
        # The factor keeps the residue a normal float16.
        a, b = Line.starting(0, 128 * x, -128 * z), Line.starting(0, 128 * y, 128)
        return partial(op.pair, dtype, a, b)

    def scenario(build: Builder, message: str, bits: int) -> Scenario:
        # Some libraries round the inputs only of products that are large enough to repay it.
        return Scenario(build, NARROW, 0.49, message, (0, 64), residue(2, 1, 1), bits)

    precision = dtype.precision
    for bits in sorted(each for each in {8, 11, 24, precision - 1} if each < precision):
        odd = 1 + 2.0**-bits
        for name, build in (("a", residue(odd, 1, 1)), ("b", residue(1, odd, 1))):
            message = f"{name} is rounded to {bits} bits or fewer before it is multiplied"
            yield scenario(build, message, bits)
    i, j = (precision - 1,) * 2 if dtype.is_half else ((precision - 1) // 2, precision // 2)
    product = residue(1 + 2.0**-i, 1 + 2.0**-j, 1 + 2.0**-i + 2.0**-j)
    message = f"each product is rounded to {dtype.name if dtype.is_half else 'too few bits'}"
    kept = 8 if precision == 24 else min(precision, 24)
    yield scenario(product, f"{message} before it is added", kept)


def probes(op: Dot, dtype: DType) -> Probes:
    yield from (Accumulator(), Order())
    yield from _narrow_factors(op, dtype)
    large = partial(op.pair, dtype, Line.starting(0, 300, 300, 1), Line.starting(0, 300, -300, 1))
    yield Scenario(large, OVERFLOWS, 0.5, "a product overflows, though the answer fits")
    yield Overflow(Line.starting(0, 40000, 40000, -40000), is_implied_by_width=True)
    yield Values(_other_shapes)
