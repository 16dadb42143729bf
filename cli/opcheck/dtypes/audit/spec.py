"""What defines an operation: its operands, its right answer and its error bound."""

import decimal
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from opcheck.dtypes.audit import exact
from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.recipes import CONTIGUOUS, VECTOR, Layout, Line, Operand, Recipe
from opcheck.guest.dtypes import DType
from opcheck.guest.operations import OPERATIONS, Form

Answer = tuple[NDArray[Any], NDArray[Any]]
"""The right result, and for each element the magnitude that rounding errors scale with."""

# A prime period, so that no two rows or lanes are alike, and a zero sum, so that totals stay small.
_DENSE = (3, -1, 2, -3, 1, 2, -2, -1, 3, -2, 1, -1, -2)


@dataclass(frozen=True)
class Parameters:
    """The constants that an operator's right answer, or its inputs, depend on."""

    eps: float = 1e-5
    correction: float = 0
    affine: tuple[str, ...] = ()
    """Which of "weight" and "bias" a norm is given."""
    size: int | None = None
    """The only length that the operator takes, if it has a fixed size."""
    groups: int | None = None
    """The only number of groups that a group norm takes."""


@dataclass(frozen=True)
class Rounding:
    """The errors that an operator is allowed."""

    stored: float
    """The unit roundoff of the input and the result."""
    accumulated: float
    """The unit roundoff of partial results."""
    smallest: float
    """The smallest positive value of the input's dtype or the result's, whichever is larger."""


@dataclass(frozen=True)
class Convention:
    """Another form in which people commonly take an operation's operands, or return its result."""

    notice: str
    operands: Mapping[str, str] = field(default_factory=dict)
    """An operand's name -> the source to pass in its place."""
    result: str = "{}"
    """The source that turns what is returned, {}, into the usual result."""
    rank: int | None = None
    """Set if it leaves no room for a batch."""


@dataclass(frozen=True)
class OperationSpec:
    """The defaults suit an operation along one axis of one array, which need only define `solve`.

    One of several inputs also overrides `layouts`, `shape`, `length`, `answer`, `embed` and
    `dense_in`, as `Dot` does in operations/matmul.py.
    """

    name: str
    """Its row in guest/operations.py."""
    skips_nan: bool = False
    calls: Mapping[str, str] = field(default_factory=dict, compare=False)
    """A framework -> its function, or a whole `Operator.template` if its arguments are unusual.

    Only those need an entry in which a search for the name and the aliases would go wrong.
    """

    floats_only: ClassVar[bool] = True
    counts: ClassVar[bool] = False
    """It divides by the number of elements."""
    centres: ClassVar[bool] = False
    """It subtracts the mean."""
    selects: ClassVar[bool] = False
    """The result is one of the inputs, so it is exact and keeps their dtype."""
    has_correction: ClassVar[bool] = False
    """It divides by n − `Parameters.correction`."""
    identity: ClassVar[int | None] = None
    """The result of a reduction over no elements, if it has one."""
    is_loss: ClassVar[bool] = False
    """Its result may well be float32 for any input, as nothing is computed from it."""
    conventions: ClassVar[Sequence[Convention]] = ()
    size_is_length: ClassVar[bool] = True
    """`Parameters.size` fixes `length`. Otherwise `layouts` puts it in another dimension."""

    @functools.cached_property
    def form(self) -> Form:
        return OPERATIONS[self.name].form

    @property
    def takes_axis(self) -> bool:
        return self.form in (Form.REDUCTION, Form.SCAN, Form.SOFTMAX)

    def arguments(self, call: ProbeCall, parameters: Parameters) -> dict[str, Operand]:
        """The operands, by the names that the source of a call has for them."""
        return dict(zip(OPERATIONS[self.name].operands, call.operands, strict=True))

    def layouts(self, block: int, parameters: Parameters) -> Sequence[Layout]:
        """The layouts to try first, for an operator whose sizes must be multiples of `block`."""
        return [VECTOR, CONTIGUOUS]

    def shape(self, call: ProbeCall) -> tuple[int, ...]:
        """The shape of the result."""
        shape = call.x.shape
        if self.form is not Form.REDUCTION or not shape:
            return shape
        gone = range(len(shape)) if call.axis is None else [call.axis % len(shape)]
        if call.keepdims:
            return tuple(1 if i in gone else size for i, size in enumerate(shape))
        return tuple(size for i, size in enumerate(shape) if i not in gone)

    def length(self, call: ProbeCall) -> int:
        """The length of the dimension that is reduced."""
        return call.x.size if call.axis is None else call.x.shape[call.axis]

    def terms(self, call: ProbeCall) -> int:
        """How many additions can round one element of the result."""
        return self.length(call)

    def cost(self, call: ProbeCall) -> int:
        """A measure of the work, from which the time of a larger call is predicted."""
        return call.x.size

    def signature(self, call: ProbeCall) -> str:
        """The operands' types, as they appear in a finding's key."""
        return call.x.dtype

    def describe(self, call: ProbeCall) -> str:
        if len(call.operands) == 1:
            return call.x.describe(call.axis)
        named = zip(OPERATIONS[self.name].operands, call.operands, strict=True)
        return "; ".join(f"{name} = {operand.describe(name=name)}" for name, operand in named)

    def solve(self, terms: exact.Terms, n: Decimal, parameters: Parameters) -> exact.Solution:
        """The exact result for a line of `n` values."""
        raise NotImplementedError

    def _solution(self, pairs: Any, parameters: Parameters, count: float | None) -> exact.Solution:
        terms = [(Decimal(v), k) for v, k in pairs if not (self.skips_nan and math.isnan(v))]
        n = sum(k for _, k in terms) if count is None else count
        return self.solve(terms, Decimal(n), parameters)

    @functools.lru_cache(maxsize=4096)  # noqa: B019 (the specs live as long as the process)
    def line_answer(
        self, line: Line, n: int, parameters: Parameters, count: float | None = None
    ) -> tuple[Decimal, float]:
        """The first result of a line (for a scan, the last), and its scale.

        With `count`, what an operator would give that divides by it in place of `n`.
        """
        with decimal.localcontext(exact.CONTEXT):
            solution = self._solution(line.histogram(n), parameters, count)
            want, scale = solution(Decimal(line.at(0, n)))
        return want, float(scale)

    def along(self, line: NDArray[Any], parameters: Parameters) -> NDArray[Any]:
        """Every result of a line in the first row, and their scales in the second."""
        values, counts = np.unique(line, return_counts=True)
        pairs = zip(values.tolist(), counts.tolist(), strict=True)
        solution = self._solution(pairs, parameters, None)
        if self.form is Form.REDUCTION:
            return np.array([solution(Decimal(0))], np.float64).T
        table = np.array([solution(Decimal(value)) for value in values.tolist()], np.float64)
        return table[np.searchsorted(values, line)].T

    def along_axis(self, x: NDArray[Any], axis: int, parameters: Parameters) -> Answer:
        moved = np.moveaxis(x, axis, -1)
        lines = moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1])
        keys = [line.tobytes() for line in lines]
        distinct = dict(zip(keys, lines, strict=True))
        with decimal.localcontext(exact.CONTEXT):
            solved = {key: self.along(line, parameters) for key, line in distinct.items()}
        want, scale = np.stack([solved[key] for key in keys], 1).reshape(2, *moved.shape[:-1], -1)
        return np.moveaxis(want, -1, axis), np.moveaxis(scale, -1, axis)

    def answer(self, call: ProbeCall, parameters: Parameters) -> Answer:
        x = call.x.values().reshape(-1 if call.axis is None else call.x.shape)
        want, scale = self.along_axis(x, call.axis or 0, parameters)
        return want.reshape(self.shape(call)), scale.reshape(self.shape(call))

    def bound(self, rounding: Rounding, n: int, want: Any, scale: Any) -> Any:
        """No order of evaluation is further off than this, while n × `accumulated` is small."""
        underflow = rounding.smallest * (n if self.counts and self.form is Form.REDUCTION else 1)
        return (8 * rounding.stored + 2 * (n + 8) * rounding.accumulated) * scale + underflow

    def dense_bound(self, rounding: Rounding, n: int, want: Any, scale: Any) -> Any:
        """The bound for inputs that are multiples of ½. None if rounding could hide a fault."""
        if n * rounding.accumulated > 1 / 8:
            return None
        # A pairwise sum in 16 bits loses too little to be diagnosed, but more than a wide one.
        stored = rounding.stored * (3 if rounding.stored > 2**-12 else 1)
        return self.bound(Rounding(stored, rounding.accumulated, rounding.smallest), n, want, scale)

    def embed(self, dtype: DType, layout: Layout, line: Line, n: int, lines: int = 2) -> ProbeCall:
        """A call whose first result is what `solve` gives for `line`.

        Any other inputs get neutral values, such as ones for a dot product.
        """
        return ProbeCall((layout.array(dtype.name, line, n, lines),), layout.axis)

    def dense_values(self, dtype: DType) -> tuple[float, ...]:
        """A cycle in which every element changes the result."""
        if dtype.is_float:
            return tuple(value / 2 for value in _DENSE)
        return _DENSE if dtype.is_signed else tuple(map(abs, _DENSE))

    def dense(self, dtype: DType, shape: tuple[int, ...], axis: int | None) -> ProbeCall:
        return ProbeCall((Recipe(dtype.name, shape, self.dense_values(dtype)),), axis)

    def dense_in(self, dtype: DType, layout: Layout, n: int) -> ProbeCall:
        return self.dense(dtype, layout.shape(n), layout.axis)

    def longest_dense(self, dtype: DType) -> float:
        """The longest dense line whose result fits the dtype and shows one wrong element."""
        return 4099 if dtype.is_float else min(dtype.largest, 2048) // 3

    def sparse(self, dtype: DType, n: int) -> list[Line]:
        """Lines whose result depends on the first, middle and last elements, at any length."""
        return [Line.spread(n, 0, 24, 40, 56)]
