"""What a watched process reports. Equal records are counted together, and the first is kept."""

from dataclasses import dataclass, field
from typing import Any, ClassVar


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
class NotJudged:
    """A call of a torch model, backward pass or optimizer."""

    kind: ClassVar[str] = "not-judged"
    subject: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class LineRecord:
    span: SourceSpan
    library: str
    op: str
    dtype: str
    got: Any = field(default=None, compare=False)
    """A number, or text for one that is complex or not finite."""
    want: Any = field(default=None, compare=False)
    caller: SourceSpan | None = field(default=None, compare=False)
    """If `span` is in an installed package, the user's line that led there."""


@dataclass(frozen=True, kw_only=True)
class Mix(LineRecord):
    """Operands of different dtypes. `dtype` is the result's."""

    kind: ClassVar[str] = "mix"
    dtypes: tuple[str, ...]
    forms: tuple[str, ...]
    """array, 0-d, scalar (a library's own), weak (jax's), list or python."""
    under_autocast: bool = False
    lost_side: int | None = None
    """The operand, 0 for the left, whose value `want` becomes `got`."""


@dataclass(frozen=True, kw_only=True)
class Drift(LineRecord):
    """A reduction that is far from its reference. `dtype` is the input's."""

    kind: ClassVar[str] = "drift"
    result: str
    shape: tuple[int, ...] = field(compare=False)
    index: tuple[int, ...] = field(compare=False)
    """Of the worst output."""
    axis: int | tuple[int, ...] | None = None
    terms: int | None = field(default=None, compare=False)
    """None for the sums inside another call. `shape` is then that of its result."""
    is_scatter: bool = False
    has_dtype: bool = field(default=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class LineOverflow(LineRecord):
    """`want` is None if the call could not be run again in float32."""

    kind: ClassVar[str] = "overflow"
    is_cast: bool
    fate: str = "seen"
    """mask, also-wide (float32 does the same), or seen, which may be followed by absorbed or
    harmful."""
    guard: float | None = field(default=None, compare=False)
    """The call's `eps`, if that vanishes."""
    cause: SourceSpan | None = field(default=None, compare=False)
    """An earlier step, whose rounding is what makes this one fail."""
    harm: SourceSpan | None = field(default=None, compare=False)
    """A later step that turns the infinity into a finite, wrong number."""


@dataclass(frozen=True, kw_only=True)
class VanishedGuard(LineRecord):
    kind: ClassVar[str] = "guard"


@dataclass(frozen=True, kw_only=True)
class MergedValues(LineRecord):
    """`got` and `want` count the distinct values."""

    kind: ClassVar[str] = "merged"
    part: str = field(compare=False)
    """Such as "the buffer positions", if more than one array was cast."""
    pair: tuple[int | float, int | float] = field(compare=False)
    becomes: float = field(compare=False)
    largest: float = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class AbsorbedUpdate(LineRecord):
    kind: ClassVar[str] = "update"
    steps: int = field(compare=False)
    start: float = field(compare=False)


@dataclass
class JournalLine:
    record: Any
    tally: str
    """Names the counter. It is written again as it grows, and its highest count stands."""
    count: int
