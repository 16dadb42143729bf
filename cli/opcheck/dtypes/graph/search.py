"""Chooses a small set of nodes to keep in float32, by emulating the candidates.

It starts from the nodes that need float32's range. If that is not enough, it adds ever more
nodes, the most suspicious first, and then takes back those that prove needless.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from opcheck.dtypes.graph import measures
from opcheck.dtypes.graph.network import NONE_KEPT, Kept, OnnxNode, in_order, reachable
from opcheck.dtypes.graph.regions import index_arithmetic, upstream, without_needless_casts
from opcheck.dtypes.graph.suspects import NodeHarm
from opcheck.dtypes.graph.trials import Trials

_AIM = 0.4
"""The share of the tolerance to aim for, which leaves room for other inputs."""
_FEW = 0.25
"""The share of the nodes that may be kept only to get from the tolerance to that aim."""
_DEPTHS = (0, 1, 2, 4, 8, 16)
"""How far before a suspect to try float32."""
_SHRINKING_ELEMENTS = 1e8
_SHRINKING_TRIALS = (4, 64)
"""The least and the most. In between, as many as make `_SHRINKING_ELEMENTS` values."""
_NODE_ELEMENTS = 1e4
"""Starting a node costs about as much as making this many values."""


class KeepSearch:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._network = trials.network
        self._found = trials.diagnosis
        self._tolerance = measures.tolerance(self._network.dtype)
        self._large = self._network.dtype.largest / measures.HEADROOM
        proven = [suspect.node for suspect in self._found.proven]
        self._for_range = self._with_range(proven + self._found.near_limit(self._large))

    def run(self) -> Kept | None:
        """None if the outputs are off even with every node in float32."""
        is_healthy = self._trials.worst(NONE_KEPT) <= self._tolerance
        aim = self._tolerance * (1 if is_healthy else _AIM)
        required, optional = self._required(), list[OnnxNode]()
        most_for_aim = _FEW * len(self._network.nodes) - len(required)
        passing: list[OnnxNode] | None = None
        for tier in self._tiers():
            optional += in_order(tier - required - {*optional})
            if passing is not None and len(optional) > most_for_aim:
                break
            error = self._error(required | {*optional})
            if error <= aim or (passing is None and error <= self._tolerance):
                passing = list(optional)
            if error <= aim:
                break
        if passing is None:
            return None
        bound = max(aim, self._error(required | {*passing}))
        kept = required | {*self._shrunk(required, passing, bound)}
        return without_needless_casts(self._network, kept)

    def matters(self, suspects: Iterable[OnnxNode], kept: Kept) -> bool:
        """Whether the outputs suffer once the nodes that lead to `suspects` are no longer kept."""
        rest = kept - (self._with_range(upstream(suspects, _DEPTHS[-1])) - self._for_range)
        return self._error(rest) > max(_AIM * self._tolerance, 1.5 * self._error(kept))

    def _error(self, kept: Kept) -> float:
        return self._trials.worst(without_needless_casts(self._network, kept))

    def _required(self) -> Kept:
        """What stays in float32 even if these samples would pass without it."""
        narrow = self._network.narrow_nodes
        untested = set() if self._network.is_mixed else narrow - self._found.gains.keys()
        unavailable = {node for node in narrow if not node.is_convertible}
        return self._for_range | (index_arithmetic(self._network) & narrow) | untested | unavailable

    def _with_range(self, nodes: Iterable[OnnxNode]) -> set[OnnxNode]:
        """Adds each node that shares a tensor with them which 16 bits cannot safely hold."""
        smallest = self._network.dtype.smallest_normal
        merged = {s.edge for s in self._found.suspects.values() if s.harm is NodeHarm.NUMBERS_MERGE}

        def sharing(node: OnnxNode) -> Iterator[OnnxNode]:
            for edge in (*node.sources, *node.results):
                peak = self._found.peaks.get(edge, 0)
                is_unsafe = peak > self._large or 0 < peak < smallest or edge in merged
                if is_unsafe and edge.constant is None:
                    yield from filter(None, (edge.producer, *edge.readers))

        return reachable(nodes, sharing) & self._network.narrow_nodes

    def _tiers(self) -> Iterator[set[OnnxNode]]:
        """Ever less likely candidates. The last tier holds every node."""
        narrow, found = self._network.narrow_nodes, self._found
        # Range alone cures an overflow. The other harms need more exact inputs.
        inexact = [
            node
            for node, suspect in found.suspects.items()
            if suspect.harm is NodeHarm.NOT_FINITE or not suspect.harm.is_overflow
        ]
        yield set()
        for depth in _DEPTHS:
            yield self._with_range(upstream(inexact, depth))
        ranked = sorted(in_order(narrow), key=lambda node: -found.gains.get(node, 0))
        for share in (1 / 32, 1 / 8, 1 / 4, 1 / 2):
            yield self._with_range(upstream(ranked[: int(share * len(ranked)) + 1], 1))
        yield set(narrow)

    def _shrunk(self, required: Kept, optional: list[OnnxNode], bound: float) -> list[OnnxNode]:
        """Drops runs of nodes that the error allows, halving each run that it does not."""
        work = self._found.elements / len(self._trials.samples)
        work += _NODE_ELEMENTS * (1 + len(self._network.nodes))
        least, most = _SHRINKING_TRIALS
        # Counterparts in repeated blocks lie side by side, so that they tend to go together.
        first = {node.pattern: at for at, node in reversed(list(enumerate(optional)))}
        optional = sorted(optional, key=lambda node: first[node.pattern])
        runs = deque([optional] if optional else [])
        for _ in range(min(max(int(_SHRINKING_ELEMENTS / work), least), most)):
            if not runs:
                break
            dropped = set(run := runs.popleft())
            rest = [node for node in optional if node not in dropped]
            if self._error(required | {*rest}) <= bound:
                optional = rest
            elif len(run) > 1:
                runs += (run[len(run) // 2 :], run[: len(run) // 2])
        return optional
