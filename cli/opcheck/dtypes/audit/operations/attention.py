"""attention: softmax(q kᵀ / √d) v, on arrays of shape (batch, heads, n, d), with no mask."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import LARGE, TYPICAL
from opcheck.dtypes.audit.faults import NARROW
from opcheck.dtypes.audit.operations.sums import Mean
from opcheck.dtypes.audit.probes.accumulator import Accumulator
from opcheck.dtypes.audit.probes.overflow import EXP_OVERFLOWS, OVERFLOWS, Overflow
from opcheck.dtypes.audit.probes.precision import Precision, narrow_bits
from opcheck.dtypes.audit.probes.scenario import Builder, Scenario
from opcheck.dtypes.audit.probes.values import Values
from opcheck.dtypes.audit.recipes import Layout, Line, Recipe
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import Answer, Convention, Parameters, Rounding
from opcheck.guest.dtypes import DType

_ZEROS, _ONES = Line((0,)), Line((1,))
# Periods that share no factor with each other, nor with that of the values.
_QUERIES = (1, -0.5, 1.5, 1, -1, 0.5, -1.5)
_KEYS = (0.5, 1, -1.5, 1, 0.5, -1, -0.5, 1.5, -1, 1, -0.5)
_HEAD_SIZES = (1, 2, 3, 5, 7, 8, 9, 12, 17, 24, 33, 40, 64, 65, 80, 96, 128, 130)


def _taking(shape: str, operand: str, result: str) -> Convention:
    operands = {name: operand.format(name) for name in "qkv"}
    return Convention(f"It takes arrays of shape {shape}.", operands, result)


class Attention(Mean):
    """Where all scores are equal, it is a mean of the values.

    A layout's `sizes` are the batch, the heads, the queries (0 for one a key) and d.
    """

    floats_only = True
    conventions = (
        _taking("(batch, n, heads, d)", "{0}.swapaxes(1, 2)", "{}.swapaxes(1, 2)"),
        _taking("(batch, n, d)", "{0}.reshape(-1, *{0}.shape[2:])", "{}.reshape(q.shape)"),
        replace(_taking("(n, d)", "{0}[0, 0]", "{}[None, None]"), rank=2),
    )

    def layouts(self, block: int, parameters: Parameters) -> Sequence[Layout]:
        # √d is a power of two, so that scaling is exact wherever it is done.
        d = 16 if block == 4 else 64
        square = Layout("square", 4, None, "as many queries as keys", (1, 1, 0, d), 512)
        # The work grows with queries × keys, so only a single query can have very many keys.
        decoding = Layout("one query", 4, None, "a single query", (1, 1, 1, d), is_optional=True)
        return [square] if parameters.size else [square, decoding]

    def shapes(self, layout: Layout, n: int) -> list[tuple[int, ...]]:
        batch, heads, queries, d = layout.sizes
        return [(batch, heads, rows, d) for rows in (queries or n, n, n)]

    def shape(self, call: ProbeCall) -> tuple[int, ...]:
        return call.x.shape

    def length(self, call: ProbeCall) -> int:
        return call.arrays[1].shape[2]

    def terms(self, call: ProbeCall) -> int:
        return self.length(call) + call.x.shape[-1]

    def cost(self, call: ProbeCall) -> int:
        return call.x.size * self.length(call)

    def answer(self, call: ProbeCall, parameters: Parameters) -> Answer:
        q, k, v = call.values()
        q, k = q / math.sqrt(q.shape[-1]), k.swapaxes(-1, -2)
        scores = q @ k
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        # An absolute error in a score is a relative error in its weight.
        score_scale = abs(q) @ abs(k).max(-1, keepdims=True)
        return weights @ v, (weights @ abs(v)) * (1 + score_scale)

    def bound(self, rounding: Rounding, n: int, want: Any, scale: Any) -> Any:
        # Fused kernels round the weights to the input's dtype before they multiply the values.
        weights = (2 * rounding.stored + n * rounding.smallest) * scale
        return weights + super().bound(rounding, n, want, scale)

    def scored(
        self, dtype: DType, query: float, keys: Line, values: Line, layout: Layout, n: int
    ) -> ProbeCall:
        """A call in which the score of key i is `query` × `keys[i]`."""
        lines = (Line((query / math.sqrt(layout.sizes[-1]),)), keys, values)
        pairs = zip(lines, self.shapes(layout, n), strict=True)
        return ProbeCall(tuple(line.array(dtype.name, shape, 2) for line, shape in pairs))

    def embed(self, dtype: DType, layout: Layout, line: Line, n: int, lines: int = 2) -> ProbeCall:
        return self.scored(dtype, 0, _ZEROS, line, layout, n)

    def dense_in(self, dtype: DType, layout: Layout, n: int) -> ProbeCall:
        cycles = (_QUERIES, _KEYS, self.dense_values(dtype))
        pairs = zip(self.shapes(layout, n), cycles, strict=True)
        return ProbeCall(tuple(Recipe(dtype.name, shape, cycle) for shape, cycle in pairs))

    def longest_dense(self, dtype: DType) -> float:
        return 257


def _heads_last(function: str, swap: str) -> str:
    """The call of an attention that takes (batch, n, heads, d). `swap` swaps axes 1 and 2."""
    return swap.format(f"{function}({', '.join(map(swap.format, 'qkv'))})")


_CALLS = {
    # Without jit, each of its twenty steps is compiled on its own.
    "jax": _heads_last("jax.jit(jax.nn.dot_product_attention)", "{}.swapaxes(1, 2)"),
    "mlx": "mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5)",
    "paddle": _heads_last(
        "paddle.nn.functional.scaled_dot_product_attention", "{}.transpose([0, 2, 1, 3])"
    ),
    "tensorflow": _heads_last(
        "tf.keras.ops.dot_product_attention", "tf.transpose({}, [0, 2, 1, 3])"
    ),
    "tvm": _heads_last("relax.op.nn.attention", "relax.op.permute_dims({}, [0, 2, 1, 3])"),
}
ATTENTION = Attention("attention", calls=_CALLS)
SPECS = [ATTENTION]


def _peak(dtype: DType, score: float, where: float, layout: Layout, n: int) -> ProbeCall:
    """One key, `where` of the way along, has this score and a value of its own."""
    at = round(where * (n - 1))
    keys, values = Line((0,), ((at, score),)), Line((1,), ((at, -3),))
    return ATTENTION.scored(dtype, 1, keys, values, layout, n)


def _other_shapes(known: Diagnosis) -> Iterator[ProbeCall]:
    """Several heads, each head size, and a late peak, for which a running sum must be rescaled."""
    op, dtype, square = known.op, known.dtype, known.layouts[0]
    (n,) = known.fitted(square, 5 if known.small == 4 else 0)
    if known.operator.rank != 2:
        yield op.dense_in(dtype, replace(square, sizes=(2, 3, *square.sizes[2:])), n)
    if not known.faults:
        # One maximum for all queries would make every other row underflow.
        q, k, v = ATTENTION.scored(dtype, 0, _ONES, Line.starting(1, 2), square, known.small).arrays
        yield ProbeCall((replace(q, spots=((0, 256),)), k, v))
    if not known.tests_all_shapes:
        return
    for layout in known.layouts:
        for length in known.fitted(layout, 0, 64, 512, TYPICAL):
            yield from (_peak(dtype, 6, where, layout, length) for where in (0.5, 1))
    sizes = _HEAD_SIZES if known.effort.exhaustive else (7, 40)
    for d in sizes if known.small == 4 else (128,):
        q, k, v = op.dense_in(
            dtype, replace(square, sizes=(1, 1 if known.operator.rank == 2 else 2, 0, d)), n
        ).arrays
        yield ProbeCall((q, k, v))
        # Only the last dimension decides these scores.
        last = Line((0,), ((-1, round(math.sqrt(d))),)).array(dtype.name, q.shape, 3)
        yield ProbeCall((last, k, v))


def probes(op: Attention, dtype: DType) -> Probes:
    def scored(query: float, keys: Line, values: Line) -> Builder:
        return partial(op.scored, dtype, query, keys.rounded(dtype.name), values)

    yield Accumulator()
    yield Precision()
    last, bits = Line((0,), ((-1, 1),)), narrow_bits(dtype)

    # ¾ of these keys need two bits more than the keys have.
    key = 2.0 ** ((dtype.precision if dtype.is_half else dtype.precision // 2 + 1) - 1)
    close = scored(0.75, Line((key,), ((-1, key + 1),)), last)
    message = "the scores are rounded before the softmax"
    yield Scenario(close, NARROW, 0.08, message, control=scored(0.75, last, last), kept_bits=bits)

    # Each weight but the first is just under half an ulp of the first.
    tiny = scored(1, Line.starting(math.log(0.75 * 2.0**-bits), 0), _ONES)
    message = "the sum of the softmax's exponentials keeps too few bits"
    control, share = scored(1, Line.starting(-32, 0), _ONES), 0.01 + 4 * dtype.roundoff
    yield Scenario(tiny, NARROW, share, message, (512, TYPICAL), control, kept_bits=bits)

    for where in (1, 0.5, 0):
        peak = partial(_peak, dtype, 1024, where)
        yield Scenario(peak, EXP_OVERFLOWS, 0.1, lengths=(0, 512, TYPICAL))
    yield Scenario(scored(1, Line((-1024,)), last), EXP_OVERFLOWS, 0.1)
    message = "the scores overflow before they are divided by √d, though the answer fits"
    yield Scenario(scored(256, Line((80,)), last), OVERFLOWS, 0.1, message)
    yield Overflow(Line((40000,)), is_implied_by_width=True)
    yield Overflow(_ONES, LARGE, is_implied_by_width=True)
    yield Values(_other_shapes)
