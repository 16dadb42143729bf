"""cross_entropy: the mean over rows of −log_softmax(logits)[label]."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import LARGE, TYPICAL
from opcheck.dtypes.audit.exact import Solution, Terms
from opcheck.dtypes.audit.faults import NARROW
from opcheck.dtypes.audit.operations.log_softmax import LOG_OF_ZERO, LogSoftmax, narrow_logarithms
from opcheck.dtypes.audit.probes.count import NARROW_COUNT
from opcheck.dtypes.audit.probes.overflow import OVERFLOWS, Peaks
from opcheck.dtypes.audit.probes.scenario import Builder, Scenario
from opcheck.dtypes.audit.probes.specials import SpecialValue
from opcheck.dtypes.audit.probes.values import Values
from opcheck.dtypes.audit.recipes import Layout, Line, Recipe
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import Answer, Convention, Parameters
from opcheck.guest.dtypes import DType

TOTAL_OVERFLOWS = replace(
    OVERFLOWS,
    title="the sum of the rows' losses overflows, though their mean fits",
    fix="Convert the logits to float32 before the loss.",
)
_MOST_LOGITS = 2**23
_ROWS = (1, 3, 5, 7, 8, 9, 17, 33, 65, 129, 257, 1031, 4099)


class CrossEntropy(LogSoftmax):
    """A line is the logits of each row. A layout's `sizes` holds the number of rows."""

    is_loss = True
    conventions = (
        Convention(
            "It returns each row's loss, and their mean is audited.",
            result="float(np.mean({}.tolist()))",
        ),
        Convention(
            "It takes one-hot labels.",
            {"labels": "(labels[:, None] == np.arange(logits.shape[1]))"},
        ),
    )

    def layouts(self, block: int, parameters: Parameters) -> Sequence[Layout]:
        return [Layout("classes", 2, None, "rows of logits", (2 if block == 4 else block,))]

    def shape(self, call: ProbeCall) -> tuple[int, ...]:
        return ()

    def length(self, call: ProbeCall) -> int:
        return call.x.shape[1]

    def terms(self, call: ProbeCall) -> int:
        return sum(call.x.shape)

    def solve(self, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
        log_softmax = super().solve(terms, n, parameters)
        return lambda x: (-log_softmax(x)[0], log_softmax(x)[1])

    def answer(self, call: ProbeCall, parameters: Parameters) -> Answer:
        logits, labels = call.values()
        top = logits.max(1)
        chosen = logits[np.arange(len(labels)), labels.astype(int)]
        loss = np.mean(top - chosen + np.log(np.exp(logits - top[:, None]).sum(1)))
        return np.asarray(loss), np.asarray(1 + loss + abs(top).mean())

    def embed(self, dtype: DType, layout: Layout, line: Line, n: int, lines: int = 2) -> ProbeCall:
        return _batch(dtype, line, Line((0,)), layout.sizes[0], n)

    def dense_in(self, dtype: DType, layout: Layout, n: int) -> ProbeCall:
        logits = Recipe(dtype.name, (*layout.sizes, n), self.dense_values(dtype))
        return ProbeCall((logits, Recipe("int64", layout.sizes, (n - 1, n // 3, 0, n // 2, 1 % n))))


_CALLS = {
    "mlx": "nn.losses.cross_entropy(logits, labels, reduction='mean')",
    "tensorflow": "tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))",
    "tvm": "relax.op.nn.nll_loss(relax.op.nn.log_softmax(logits), labels)",
}
SPECS = [CrossEntropy("cross_entropy", calls=_CALLS)]


def _batch(dtype: DType, row: Line, labels: Line, rows: int, n: int) -> ProbeCall:
    return ProbeCall((row.array(dtype.name, (rows, n), 1), labels.array("int64", (rows,), 0)))


def _three_losses(dtype: DType, rows: int, n: int) -> ProbeCall:
    """Only the first, middle and last rows have a loss, so their sum is exact in any type."""
    row = Line.starting(-16384, 0)
    return _batch(dtype, row, Line.spread(rows, 0, 1, 1, 1), rows, n)


def _other_batches(known: Diagnosis) -> Iterator[ProbeCall]:
    layout, n = known.layouts[0], known.small
    if not known.faults:
        # One maximum for all rows would make the first underflow.
        logits, labels = known.op.dense_in(known.dtype, layout, n).arrays
        yield ProbeCall((replace(logits, spots=((1, 1024),)), labels))
    counts = _ROWS if known.effort.exhaustive else (7, 1031) if known.tests_all_shapes else ()
    for rows in counts if layout.sizes == (2,) else (3 * layout.sizes[0],):
        rows = min(rows, _MOST_LOGITS // n)
        yield known.op.dense_in(known.dtype, replace(layout, sizes=(rows,)), n)
        if n > 1 and not known.found(LOG_OF_ZERO):
            yield _three_losses(known.dtype, rows, n)


def probes(op: CrossEntropy, dtype: DType) -> Probes:
    yield from narrow_logarithms(op, dtype)

    def equal_losses(loss: float, rows: int) -> Builder:
        """All classes but two are out of the running, so the loss is the same for any number."""
        row = Line.starting(-64, 0, math.log(math.expm1(loss))).rounded(dtype.name)
        return lambda layout, n: _batch(dtype, row, Line((0,)), min(rows, _MOST_LOGITS // n), n)

    message = "the sum of the rows' losses keeps too few bits"
    for rows in (TYPICAL, LARGE // 2):
        share = 8 * dtype.roundoff + 2 * rows * min(dtype.roundoff, 2.0**-24)
        control = equal_losses(0.7, 256 if rows > TYPICAL else 2)
        yield Scenario(equal_losses(0.7, rows), NARROW, share, message, (0,), control, 8)
    if dtype.name == "float16":
        yield Scenario(equal_losses(4, LARGE // 2), TOTAL_OVERFLOWS, 0.99)
        message = f"a count of {LARGE} rows acts as inf, as it would in float16"
        yield Scenario(equal_losses(0.7, LARGE), NARROW_COUNT, 0.99, message)
    yield from (Peaks(), Values(_other_batches), SpecialValue(Line((0, -math.inf, 1, 0))))
