"""Runs float32 and 16 bits side by side, to find the nodes where they part.

A node is a suspect if its result is broken or far off while its inputs are not. Its result is then
reset to the float32 one, so that it cannot hide later suspects. An infinity is first followed
for a few nodes, since tanh or softmax may yet turn it into the right answer.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opcheck.dtypes.graph import measures
from opcheck.dtypes.graph.emulation import LONG_SUM, Emulator, inner_sum
from opcheck.dtypes.graph.network import NONE_KEPT, Data, Edge, OnnxNode
from opcheck.dtypes.graph.operators import CASTS, MEANS, MOVES, SHAPE_ONLY
from opcheck.dtypes.graph.sessions import NodeFailedError, rounded
from opcheck.dtypes.graph.suspects import GraphDiagnosis, NodeHarm, Suspect
from opcheck.dtypes.graph.walking import GraphWalk

_GROWTH = 3
"""A suspect's error is at least this many times that of its inputs."""
_HORIZON = 8
"""An infinity that outlives this many nodes is harmful."""
_SPIKE = 10
"""After an infinity, one element that is this many tolerances off is harm, however many are not."""
_MAKES_WHOLE_NUMBERS = CASTS | {"Range", "CumSum"}


@dataclass(frozen=True)
class _Twin:
    """One value in both runs."""

    exact: Data
    emulated: Data
    peak: float = 0
    error: float = 0
    mask: float = 0
    """The magnitude of the constant that it holds, if that may be a mask."""
    origins: frozenset[OnnxNode] = frozenset()
    """The suspects whose damage it still holds."""
    age: int = 0
    """For how many nodes it has been infinite, although its true values were in range."""
    absorbed: frozenset[OnnxNode] = frozenset()
    """Suspects whose infinities the last step turned into about the right numbers."""


def _joined(twins: Sequence[_Twin]) -> _Twin:
    """What a node inherits from its inputs: the worst of each measure, and no data."""
    peak = error = mask = 0.0
    origins, absorbed, age = frozenset[OnnxNode](), frozenset[OnnxNode](), 0
    for twin in twins:
        peak, error, mask = max(peak, twin.peak), max(error, twin.error), max(mask, twin.mask)
        origins, absorbed = origins | twin.origins, absorbed | twin.absorbed
        age = max(age, twin.age)
    return _Twin(None, None, peak, error, mask, origins, age, absorbed)


class DiagnosingWalk(GraphWalk[_Twin]):
    def __init__(self, emulator: Emulator, found: GraphDiagnosis, sample_name: str) -> None:
        super().__init__(emulator.network)
        self._emulator = emulator
        self._found = found
        self._sample = sample_name
        self._dtype = emulator.network.dtype
        self._large = self._dtype.largest / measures.HEADROOM
        self._tolerance = measures.tolerance(self._dtype)
        self._already_cast: set[Edge] = set()

    def diagnose(self, sample: Mapping[str, Data]) -> list[Data]:
        """Adds to the diagnosis, and returns the float32 outputs."""
        outputs = self.run(sample)
        self._found.prove(_joined(outputs).origins, None, math.inf)
        return [twin.exact for twin in outputs]

    def given(self, edge: Edge, data: Data) -> _Twin:
        is_constant = edge.constant is not None
        if is_constant and edge in self._found.peaks:
            peak = self._found.peaks[edge]
        else:
            peak = measures.peak(data) if edge.is_float else 0
        is_mask = peak > self._large and (is_constant or measures.is_mask(data, peak, self._dtype))
        self._found.add_peak(edge, peak if is_constant or not is_mask else 0)
        return _Twin(data, data, peak, mask=peak if is_mask else 0)

    def hand_over(self, node: OnnxNode, edge: Edge, value: _Twin) -> _Twin:
        self._found.add_gain(node)
        self._found.add_peak(edge, value.peak)
        if value.mask:
            self._found.masks.add(edge)
        return value

    def combine(self, function: Callable[[list[Data]], Data], values: Sequence[_Twin]) -> _Twin:
        exact, emulated = [twin.exact for twin in values], [twin.emulated for twin in values]
        return replace(_joined(values), exact=function(exact), emulated=function(emulated))

    def peek(self, value: _Twin) -> Data:
        return value.exact

    def compute(self, node: OnnxNode, inputs: list[_Twin | None]) -> list[_Twin]:
        self._found.add_gain(node)
        exact = self._emulator.sessions.run(node, [twin and twin.exact for twin in inputs])
        if node.op in SHAPE_ONLY:
            return [_Twin(data, data) for data in exact]
        present = [twin for twin in inputs if twin]
        emulated = exact
        if node.narrow or any(twin.emulated is not twin.exact for twin in present):
            operands = [twin and twin.emulated for twin in inputs]
            try:
                emulated = self._emulator.compute(node, operands, NONE_KEPT)
            except NodeFailedError:
                emulated = [None] * len(exact)
        read = zip(node.sources, present, strict=True)
        inherited = _joined([self._check_operand(node, edge, twin) for edge, twin in read])
        if present and node.narrow and not inherited.origins:
            inherited = self._check_sum(node, present[0].exact, exact[0], inherited)
        results = zip(node.results, exact, emulated, strict=True)
        return [self._check_result(node, inherited, *result) for result in results]

    def _suspect(
        self, node: OnnxNode, harm: NodeHarm, edge: Edge, value: float, error: float = 0
    ) -> frozenset[OnnxNode]:
        """Returns the node as the origin of what follows."""
        self._found.add_suspect(Suspect(node, harm, edge, value, self._sample, error))
        return frozenset({node})

    def _check_operand(self, node: OnnxNode, edge: Edge, twin: _Twin) -> _Twin:
        """Looks at the cast that a 16-bit node needs to read an input or a float32 result."""
        if edge not in node.narrow or edge.dtype(NONE_KEPT).is_half:
            return twin
        if edge not in self._already_cast:
            self._already_cast.add(edge)
            self._check_merging(node, edge, twin.exact, twin.peak)
        overflows = twin.peak > node.narrow[edge].largest and edge.constant is None
        if not overflows or twin.origins or twin.mask:
            return twin
        first = next(reader for reader in edge.readers if edge in reader.narrow)
        return replace(twin, origins=self._suspect(first, NodeHarm.CAST_OVERFLOWS, edge, twin.peak))

    def _check_merging(self, node: OnnxNode, edge: Edge, exact: Data, peak: float) -> None:
        dtype = node.narrow[edge]
        if not 2**dtype.precision < peak <= dtype.largest or not np.all(exact == np.rint(exact)):
            return
        whole = np.unique(exact)
        if (left := np.unique(rounded(whole, dtype)).size) < whole.size:
            suspect = Suspect(node, NodeHarm.NUMBERS_MERGE, edge, peak, self._sample)
            suspect.terms, suspect.distinct = whole.size, left
            # Positions and time stamps count up. Audio samples, which may merge, do not.
            suspect.is_proven = any(
                size > 2 and np.all(np.diff(exact, axis=axis) > 0)
                for axis, size in enumerate(exact.shape)
            )
            self._found.add_suspect(suspect)

    def _check_sum(self, node: OnnxNode, operand: Data, result: Data, inherited: _Twin) -> _Twin:
        if not (inner := inner_sum(node, operand, result)):
            return inherited
        total, terms = inner
        size = max(measures.peak(total), terms if node.op in MEANS and terms >= LONG_SUM else 0)
        self._found.sums[node] = max((size, terms), self._found.sums.get(node, (0, 0)))
        if size <= node.dtype(edge := node.results[0], NONE_KEPT).largest or terms < LONG_SUM:
            return inherited
        suspect = Suspect(node, NodeHarm.SUM_OVERFLOWS, edge, size, self._sample, terms=terms)
        self._found.add_suspect(suspect)
        return replace(inherited, origins=frozenset({node}))

    def _check_result(
        self, node: OnnxNode, inherited: _Twin, edge: Edge, exact: Data, emulated: Data
    ) -> _Twin:
        if not isinstance(exact, np.ndarray):
            return replace(inherited, exact=exact, emulated=exact if emulated is None else emulated)
        self._found.elements += exact.size
        is_comparable = emulated is not None and emulated.shape == exact.shape
        if is_comparable and measures.is_float_array(exact):
            return self._check_floats(node, inherited, edge, exact, emulated)
        if exact is not emulated:
            share = np.count_nonzero(exact != emulated) / max(exact.size, 1) if is_comparable else 1
            if share and inherited.origins:
                self._found.prove(inherited.origins, node, share)
            elif share:
                self._suspect(node, NodeHarm.INTEGERS_CHANGE, edge, inherited.peak, share)
        return _Twin(exact, exact)

    def _check_floats(
        self, node: OnnxNode, inherited: _Twin, edge: Edge, exact: Data, emulated: Data
    ) -> _Twin:
        want, got, peak = exact, emulated, measures.peak(exact)
        mask = peak if node.op == "ConstantOfShape" else inherited.mask
        if min(mask, peak) > self._large and measures.is_mask(exact, mask, self._dtype):
            self._found.masks.add(edge)
            want, got = measures.without_mask(exact, emulated, self._dtype)
            peak = measures.peak(exact[exact >= -self._large])
        else:
            mask = 0
        self._found.add_peak(edge, peak)
        if edge in node.narrow and node.op in _MAKES_WHOLE_NUMBERS:
            self._check_merging(node, edge, want, peak)
        apart = measures.distance(want, got)
        twin = _Twin(exact, emulated, peak, apart.error, mask)
        is_far = apart.error > max(self._tolerance, _GROWTH * inherited.error)
        earlier = inherited.origins or inherited.absorbed
        if earlier and not apart.is_broken:
            pairs = zip(measures.chunks(got), measures.chunks(want), strict=True)
            spike = max((measures.peak(a - b) for a, b in pairs), default=0)
            is_far = is_far or spike > _SPIKE * self._tolerance * peak > 0
            inherited = replace(inherited, origins=earlier) if is_far else inherited
        if is_far or apart.is_broken:
            return self._follow_damage(node, inherited, edge, twin, apart.is_broken)
        self._found.add_gain(node, apart.error**2 - inherited.error**2)
        # 1 / inf is close to the true small number, until the next step multiplies by it.
        watched = inherited.origins if node.computes else earlier
        return replace(twin, absorbed=watched) if watched else twin

    def _follow_damage(
        self, node: OnnxNode, inherited: _Twin, edge: Edge, twin: _Twin, is_broken: bool
    ) -> _Twin:
        """Passes an infinity on, or else charges the damage to its origins and resets the value."""
        origins = inherited.origins or self._blame(node, edge, twin, is_broken)
        dtype = node.dtype(edge, NONE_KEPT)
        is_out_of_range = twin.peak > dtype.largest or 0 < twin.peak < dtype.smallest_normal
        age = 0 if is_out_of_range else inherited.age + (node.op not in MOVES)
        if is_broken and age < _HORIZON:
            return replace(twin, error=inherited.error, origins=origins, age=age)
        self._found.prove(origins, node, math.inf if is_broken else twin.error)
        # Rounding damages a value that is out of range again, which is no new fault.
        lasting = origins if is_out_of_range else frozenset()
        return replace(twin, emulated=rounded(twin.exact, dtype), error=0, origins=lasting)

    def _blame(
        self, node: OnnxNode, edge: Edge, twin: _Twin, is_broken: bool
    ) -> frozenset[OnnxNode]:
        """Records why a node with sound inputs gave a bad result."""
        dtype, value = node.narrow.get(edge, self._dtype), twin.peak
        stored = [e for e in node.narrow if e.constant is not None and not e.declared.is_half]
        if lost := [e for e in stored if dtype.loses(self._found.peaks[e])]:
            harm, edge, value = NodeHarm.CONSTANT_CHANGES, lost[0], self._found.peaks[lost[0]]
        elif node.op == "ConstantOfShape":
            harm = NodeHarm.CONSTANT_CHANGES
        elif is_broken and value > dtype.largest * (1 - self._tolerance):
            harm = NodeHarm.CAST_OVERFLOWS if node.op in CASTS else NodeHarm.RESULT_OVERFLOWS
        elif is_broken:
            harm = NodeHarm.NOT_FINITE
        elif 0 < value < dtype.smallest_normal:
            harm = NodeHarm.RESULT_UNDERFLOWS
        else:
            harm = NodeHarm.ERROR_GROWS
        return self._suspect(node, harm, edge, value, twin.error)
