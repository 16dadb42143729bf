"""What the side-by-side runs of all samples showed: suspect nodes, and the size of each value."""

import enum
from dataclasses import dataclass, field

from opcheck.dtypes.graph.network import Edge, OnnxNode
from opcheck.dtypes.graph.regions import saturates


class NodeHarm(enum.Enum):
    """What goes wrong at a node, the gravest first."""

    RESULT_OVERFLOWS = enum.auto()
    SUM_OVERFLOWS = enum.auto()
    """The sum or the count inside a mean or a norm."""
    NOT_FINITE = enum.auto()
    """Infinity or NaN where the true result is in range, as after a division by zero."""
    CAST_OVERFLOWS = enum.auto()
    CONSTANT_CHANGES = enum.auto()
    NUMBERS_MERGE = enum.auto()
    RESULT_UNDERFLOWS = enum.auto()
    INTEGERS_CHANGE = enum.auto()
    ERROR_GROWS = enum.auto()
    ERROR_BUILDS_UP = enum.auto()
    """No single node is far off."""
    RESULT_AT_RISK = enum.auto()
    SUM_AT_RISK = enum.auto()

    @property
    def is_overflow(self) -> bool:
        return self.name.endswith("_OVERFLOWS") or self is NodeHarm.NOT_FINITE

    @property
    def is_risk(self) -> bool:
        """Nothing went wrong, but it might on other inputs or in another runtime."""
        return self in (NodeHarm.RESULT_AT_RISK, NodeHarm.SUM_AT_RISK)


@dataclass
class Suspect:
    """A node where harm may start."""

    node: OnnxNode
    harm: NodeHarm
    edge: Edge
    """The tensor at fault."""
    value: float
    """That tensor's largest magnitude in float32."""
    sample: str = ""
    error: float = 0
    """Of the node's result, or of the victim's."""
    terms: int = 0
    """How many values a mean sums, or how many distinct whole numbers there were."""
    distinct: int = 0
    """How many of those numbers are left."""
    victim: OnnxNode | None = None
    """A later node where the harm shows."""
    is_proven: bool = False
    """It is a fault even if the outputs of these samples hardly show it."""


@dataclass
class GraphDiagnosis:
    suspects: dict[OnnxNode, Suspect] = field(default_factory=dict)
    gains: dict[OnnxNode, float] = field(default_factory=dict)
    """Every node that ran, and how much it added to the squared relative error."""
    peaks: dict[Edge, float] = field(default_factory=dict)
    """The largest float32 magnitudes, leaving out masked elements."""
    sums: dict[OnnxNode, tuple[float, int]] = field(default_factory=dict)
    """The largest sum or count inside each mean or norm, and its number of terms."""
    masks: set[Edge] = field(default_factory=set)
    elements: int = 0
    """How many values the nodes made, as a measure of the work."""

    @property
    def proven(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects.values() if suspect.is_proven]

    def add_peak(self, edge: Edge, peak: float) -> None:
        self.peaks[edge] = max(peak, self.peaks.get(edge, 0))

    def add_gain(self, node: OnnxNode, gain: float = 0) -> None:
        self.gains[node] = self.gains.get(node, 0) + max(gain, 0)

    def add_suspect(self, new: Suspect) -> None:
        """A node has one entry: its gravest harm, with the largest value."""
        old = self.suspects.setdefault(new.node, new)
        if new.harm is old.harm and new.value > old.value:
            old.value, old.sample = new.value, new.sample
            old.terms, old.distinct = new.terms, new.distinct
            old.error = max(old.error, new.error)
            old.is_proven |= new.is_proven
        elif new.harm.value < old.harm.value:
            self.suspects[new.node] = new

    def prove(self, origins: frozenset[OnnxNode], victim: OnnxNode | None, error: float) -> None:
        """These suspects' damage was not absorbed. Only an overflow is then a fault in itself."""
        for suspect in (self.suspects[node] for node in origins):
            if suspect.harm.is_overflow and not suspect.is_proven:
                suspect.is_proven, suspect.error = True, error
                suspect.victim = None if victim is suspect.node else victim

    def largest(self, node: OnnxNode) -> float:
        """The largest magnitude that the node has to hold in 16 bits."""
        results = (self.peaks.get(edge, 0) for edge in node.results if edge in node.narrow)
        return max([self.sums.get(node, (0, 0))[0], *results])

    def near_limit(self, large: float) -> list[OnnxNode]:
        """The nodes at which values first pass `large`, unless an overflow there is harmless."""
        absorbed = {n for n, s in self.suspects.items() if s.harm.is_overflow and not s.is_proven}

        def inherits(node: OnnxNode) -> bool:
            earlier = (edge for edge in node.sources if edge.producer or edge.constant is not None)
            return any(self.peaks.get(edge, 0) > large for edge in earlier)

        return [
            node
            for node in self.gains
            if self.largest(node) > large
            and not (node in absorbed or inherits(node) or saturates(node))
        ]
