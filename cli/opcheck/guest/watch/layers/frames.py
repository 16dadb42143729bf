"""One call of a module."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..journal import journal
from ..records import NotJudged
from .histories import LayerHistory, history_of, whole_model
from .lanes import Lane
from .records import LayerName


@dataclass(eq=False)
class LayerCall:
    module: Any
    parent: "LayerCall | None"
    history: LayerHistory
    inputs: list[Any]
    dtype: str = ""
    """The 16-bit dtype that it computes in, if any."""
    under_autocast: bool = False
    is_resting: bool = False
    """It is part of a pass that comes between the samples of a busy model."""
    lane: Lane | None = None
    error: float = 0.0
    is_judged: bool = False
    """A fault of its own has been found, and one is enough."""
    measured: tuple[Any, float] = (None, 0.0)
    """A tensor whose peak is known, since the next layer usually takes it."""
    statistics: set[str] = field(default_factory=set)
    """The names of its float16 buffers that were finite as it began."""
    first_node: int = 0
    """The sequence number of the next autograd node, as it began."""
    on_narrow_output: list[Callable[[], None]] = field(default_factory=list)

    @property
    def is_leaf(self) -> bool:
        return not self.module._modules

    @property
    def root(self) -> "LayerCall":
        return self.parent.root if self.parent else self

    @property
    def name(self) -> LayerName:
        if self.history.name is None:
            model = whole_model(self.root.module)
            for name, module in model.named_modules():
                history = history_of(module)
                history.name = LayerName(type(model).__name__, name, type(module).__name__)
        if self.history.name is None:  # It was made inside a `forward`, and belongs to no module.
            assert self.parent is not None
            self.history.name = self.parent.name
        return self.history.name

    def count_not_judged(self, reason: str) -> None:
        journal.add(NotJudged(type(self.root.module).__name__, reason))
