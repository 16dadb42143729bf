"""What a watched process reports. Equal records are counted together, and the first is kept."""

from dataclasses import dataclass, field
from typing import ClassVar


@dataclass(frozen=True)
class SourceSpan:
    path: str
    line: int
    column: int
    """From 0, in bytes of UTF-8, like `end_column`."""
    end_line: int
    end_column: int
    operator: str
    """For a call, the attribute that it calls, or () if there is none."""


@dataclass(frozen=True)
class ProcessStart:
    kind: ClassVar[str] = "start"
    unwatched: str | None
    """How the interpreter got code that is in no file, if it did."""


@dataclass(frozen=True)
class WatchedFile:
    kind: ClassVar[str] = "file"
    path: str
    module: str


@dataclass(frozen=True, order=True)
class Unwatched:
    """A file, an interpreter or a library's loader that could not be watched."""

    kind: ClassVar[str] = "unwatched"
    subject: str
    reason: str


@dataclass(frozen=True)
class UnwatchedChild:
    kind: ClassVar[str] = "child"
    argv: tuple[str, ...]
    folder: str
    cause: str
    is_own: bool
    """It runs a file that would have been watched, and not, say, a library's probe."""


@dataclass(frozen=True)
class SiteEvent:
    kind: ClassVar[str] = "site"
    span: SourceSpan
    event: str
    """arrays (it computed with some), idle, judged, not-judged, narrowed (its widened result was
    cast back), or error (one of opcheck's own)."""
    reason: str = ""


@dataclass(frozen=True)
class LostValue:
    side: int
    """0 for the left operand."""
    value: int | float
    becomes: int | float


@dataclass(frozen=True, kw_only=True)
class LineRecord:
    span: SourceSpan
    library: str
    caller: SourceSpan | None = field(default=None, compare=False)
    """If `span` is in an installed package, the user's line that led there."""


@dataclass(frozen=True, kw_only=True)
class Mix(LineRecord):
    """Operands of different dtypes."""

    kind: ClassVar[str] = "mix"
    operator: str
    dtypes: tuple[str, ...]
    forms: tuple[str, ...]
    """array, 0-d, scalar (a library's own), weak (jax's), list or python."""
    result: str
    under_autocast: bool
    has_loss: bool
    lost: LostValue | None = field(compare=False)


@dataclass(frozen=True)
class WorstOutput:
    index: tuple[int, ...]
    """Along the axes that are kept; for a scan, along all of the input's."""
    got: float | str
    """A complex or non-finite number is text."""
    want: float | str


@dataclass(frozen=True, kw_only=True)
class Drift(LineRecord):
    """A reduction that is far from its reference."""

    kind: ClassVar[str] = "drift"
    op: str
    dtype: str
    result: str
    axis: int | tuple[int, ...] | None
    shape: tuple[int, ...] = field(compare=False)
    terms: int | None = field(compare=False)
    """None for the sums inside another call. `shape` is then that of its result."""
    is_scatter: bool = False
    has_dtype: bool = field(compare=False)
    worst: WorstOutput = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class LineOverflow(LineRecord):
    kind: ClassVar[str] = "overflow"
    op: str
    dtype: str
    is_cast: bool
    fate: str = "seen"
    """mask, also-wide (float32 does the same), or seen, which may be followed by absorbed or
    harmful."""
    got: float = field(compare=False)
    want: float | None = field(default=None, compare=False)
    """None if the call could not be run again in float32."""
    guard: float | None = field(compare=False)
    """The call's `eps`, if that vanishes."""
    cause: SourceSpan | None = field(default=None, compare=False)
    """An earlier step, whose rounding is what makes this one fail."""
    harm: SourceSpan | None = field(default=None, compare=False)
    """A later step that turns the infinity into a finite, wrong number."""


@dataclass(frozen=True, kw_only=True)
class VanishedGuard(LineRecord):
    kind: ClassVar[str] = "guard"
    op: str
    dtype: str
    value: float = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class MergedValues(LineRecord):
    kind: ClassVar[str] = "merged"
    dtype: str
    buffer: str = field(compare=False)
    """Its name, if a whole torch module was cast."""
    distinct: int = field(compare=False)
    left: int = field(compare=False)
    pair: tuple[int | float, int | float] = field(compare=False)
    becomes: float = field(compare=False)
    largest: float = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class AbsorbedUpdate(LineRecord):
    kind: ClassVar[str] = "update"
    dtype: str
    steps: int = field(compare=False)
    start: float = field(compare=False)
    got: float = field(compare=False)
    want: float = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class AbsorbedSteps(LineRecord):
    """An optimizer's steps on 16-bit parameters so far, however little they have lost."""

    kind: ClassVar[str] = "steps"
    op: str
    dtype: str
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
    op: str
    layer: LayerName | None
    fate: str = "seen"
    """May be followed by applied or skipped, for what the optimizer did with the gradients."""
    got: float = field(compare=False)
    want: float = field(compare=False)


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


@dataclass(frozen=True)
class LayerNotJudged:
    kind: ClassVar[str] = "layer-not-judged"
    model: str
    reason: str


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
    """The enclosing layer's result is right all the same."""


Record = (
    ProcessStart
    | WatchedFile
    | Unwatched
    | UnwatchedChild
    | SiteEvent
    | Mix
    | Drift
    | LineOverflow
    | VanishedGuard
    | MergedValues
    | AbsorbedUpdate
    | AbsorbedSteps
    | GradientOverflow
    | LayerMeasure
    | LayerNotJudged
    | LayerFault
    | LayerAftermath
)


@dataclass
class JournalLine:
    record: Record
    tally: str
    """Names the counter. It is written again as it grows, and its highest count stands."""
    count: int
