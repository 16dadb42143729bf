"""What a watched process reports of torch's layers, gradients and optimizers."""

from dataclasses import dataclass, field
from typing import ClassVar

from ..records import LineRecord, SourceSpan


@dataclass(frozen=True, kw_only=True)
class AbsorbedSteps(LineRecord):
    """An optimizer's steps on 16-bit parameters so far, however little they have lost."""

    kind: ClassVar[str] = "steps"
    steps: int
    lost: float
    """The share of the updates' total size that left its weights as they were."""


@dataclass(frozen=True)
class LayerName:
    model: str
    """The class of the outermost module."""
    name: str
    """As `named_modules` gives it: empty for the model itself."""
    layer_class: str


@dataclass(frozen=True, kw_only=True)
class GradientOverflow(LineRecord):
    """`span` is the line that starts the backward pass."""

    kind: ClassVar[str] = "gradient"
    layer: LayerName | None
    fate: str = "seen"
    """May be followed by applied or skipped, for what the optimizer did with the gradients."""


@dataclass(frozen=True, kw_only=True)
class StalledStatistic(LineRecord):
    """`op` is the buffer's name, and `span` the user's call of the model."""

    kind: ClassVar[str] = "statistic"
    layer: LayerName
    steps: int = field(compare=False)
    start: float = field(compare=False)


@dataclass(frozen=True)
class LayerMeasure:
    """The worst that was seen of a layer's output."""

    kind: ClassVar[str] = "layer"
    layer: LayerName
    dtype: str
    output: str
    """The dtype of its output, which may be float32."""
    peak: float
    error: float


@dataclass(frozen=True, kw_only=True)
class LayerFault:
    kind: ClassVar[str] = "layer-fault"
    layer: LayerName
    dtype: str
    overflows: bool
    op: str | None = field(compare=False)
    """None if the call was not shadowed. `span` is then the layer's call, and `want` is None."""
    span: SourceSpan | None = field(compare=False)
    caller: SourceSpan | None = field(compare=False)
    got: float = field(compare=False)
    want: float | None = field(compare=False)
    error: float = field(compare=False)
    """Relative, in the worst row of the layer's output."""
    under_autocast: bool = field(compare=False)
    buffer: str = ""
    """The running statistic that has overflowed, if it is not the output."""


@dataclass(frozen=True)
class LayerAftermath:
    """What followed from a fault, until the end of that forward pass."""

    kind: ClassVar[str] = "aftermath"
    layer: LayerName
    inheritors: int
    also_faulty: tuple[LayerName, ...]
    keep: tuple[LayerName, ...]
    """The layers to compute in float32."""
    fits_again: bool
    """False if even the model's own result is too large for the dtype."""
    shares_weights: bool
    """One of `keep` has a parameter that another layer uses too."""
    is_absorbed: bool
    """The enclosing layer's result, or the model's, is right all the same."""
