"""Measures the error of a network's outputs on all samples, for any choice of kept nodes."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opcheck.dtypes.graph import measures
from opcheck.dtypes.graph.diagnosis import DiagnosingWalk
from opcheck.dtypes.graph.emulation import EmulatedWalk, Emulator
from opcheck.dtypes.graph.network import Data, Edge, Kept
from opcheck.dtypes.graph.sessions import NodeFailedError, rounded
from opcheck.dtypes.graph.suspects import GraphDiagnosis
from opcheck.errors import OpcheckError
from opcheck.guest.dtypes import DType
from opcheck.models.samples import InputSample

_REMEMBERED_BYTES = 1 << 28
"""Beyond this, the float32 outputs are computed again for each trial."""


def _arrays(data: Data) -> Iterator[Data]:
    """The arrays in a tensor, a sequence, a map or an empty optional."""
    if isinstance(data, list):
        yield from (array for item in data for array in _arrays(item))
    elif data is not None:
        yield np.array([*data.values()]) if isinstance(data, dict) else data


def _is_close_quantity(exact: Data, emulated: Data, dtype: DType) -> bool:
    """Pixels and audio samples are integers too, but being one step off does them no harm."""
    if exact.dtype.kind not in "iu" or exact.itemsize > 2:
        return False
    apart = measures.distance(exact.astype(np.float32), emulated.astype(np.float32))
    return apart.error <= measures.tolerance(dtype)


@dataclass(frozen=True)
class _Float32Run:
    steps: int
    outputs: list[Data] | None


class Trials:
    """The constructor diagnoses every sample, which also gives the float32 outputs."""

    def __init__(self, emulator: Emulator, samples: Sequence[InputSample]) -> None:
        self.emulator = emulator
        self.network = emulator.network
        self.samples = samples
        self.diagnosis = GraphDiagnosis()
        self.not_finite: dict[Edge, str] = {}
        """The outputs that have no reference, and a sample in which float32 itself gives NaN."""
        self._runs: list[_Float32Run] = []
        self._errors: dict[Kept, dict[Edge, float]] = {}
        judged = emulator.network.judged
        sizes: list[list[float]] = [[] for _ in judged]
        remembered = 0
        for sample in samples:
            walk = DiagnosingWalk(emulator, self.diagnosis, sample.name)
            try:
                outputs = walk.diagnose(sample.load())
            except NodeFailedError as error:
                advice = f"Check {sample.name}" if sample.name else "Check --input and --dim"
                raise OpcheckError(
                    f"the model does not run in float32: {error}. {advice}"
                ) from error
            for edge, data, seen in zip(judged, outputs, sizes, strict=True):
                for array in filter(measures.is_float_array, _arrays(data)):
                    finite = array if np.isfinite(array).all() else array[np.isfinite(array)]
                    seen.append(measures.norm(finite) / math.sqrt(max(finite.size, 1)))
                    if finite.size < array.size and (np.isnan(array).any() or not finite.size):
                        self.not_finite.setdefault(edge, sample.name)
            remembered += sum(array.nbytes for array in _arrays(outputs))
            self._runs.append(
                _Float32Run(walk.steps, outputs if remembered < _REMEMBERED_BYTES else None)
            )
        # A score that happens to be near 0 in one sample is judged on the scale of the others.
        self._typical = [
            statistics.median(seen) if seen and edge not in self.diagnosis.masks else 0
            for edge, seen in zip(judged, sizes, strict=True)
        ]

    def errors(self, kept: Kept) -> dict[Edge, float]:
        """For each output: the worst relative error, or the share of its integers that differ.

        It is infinite if the output has infinities, NaNs or another shape.
        """
        if (key := frozenset(kept)) not in self._errors:
            self._errors[key] = dict(zip(self.network.judged, self._measure(key), strict=True))
        return self._errors[key]

    def worst(self, kept: Kept) -> float:
        return max(self.errors(kept).values(), default=0)

    def _measure(self, kept: Kept) -> list[float]:
        judged = self.network.judged
        worst, wrong, total = ([0.0] * len(judged) for _ in range(3))
        for sample, run in zip(self.samples, self._runs, strict=True):
            arrays, everything = sample.load(), self.network.narrow_nodes
            expected = run.outputs or EmulatedWalk(self.emulator, everything).run(arrays)
            try:
                outputs = EmulatedWalk(self.emulator, kept, 4 * run.steps + 1000).run(arrays)
            except NodeFailedError:
                return [math.inf] * len(judged)
            for at, edge in enumerate(judged):
                exact, emulated = list(_arrays(expected[at])), list(_arrays(outputs[at]))
                if [array.shape for array in exact] != [array.shape for array in emulated]:
                    worst[at] = math.inf
                    continue
                for want, got in zip(exact, emulated, strict=True):
                    if measures.is_float_array(want):
                        worst[at] = max(worst[at], self._error(edge, want, got, self._typical[at]))
                    elif not _is_close_quantity(want, got, self.network.dtype):
                        wrong[at] += np.count_nonzero(want != got)
                    total[at] += want.size
        return [max(e, w / max(t, 1)) for e, w, t in zip(worst, wrong, total, strict=True)]

    def _error(self, edge: Edge, exact: Data, emulated: Data, typical: float) -> float:
        emulated = rounded(emulated, edge.declared)
        if edge in self.diagnosis.masks:
            exact, emulated = measures.without_mask(exact, emulated, self.network.dtype)
        apart = measures.distance(exact, emulated, typical)
        return math.inf if apart.is_broken else apart.error
