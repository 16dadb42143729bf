"""What the command and its worker tell each other."""

from dataclasses import dataclass, field
from pathlib import Path

from opcheck.report import Report


@dataclass(frozen=True, kw_only=True)
class GraphRequest:
    model: Path
    dtype: str | None = None
    sources: tuple[tuple[str, Path], ...] = ()
    """Each --input, as (name, path). The name is empty for whole samples."""
    dims: dict[str, int] = field(default_factory=dict)
    convert_to: Path | None = None
    force: bool = False
    draft: Path | None = None
    """Where the worker writes the converted model. The command then moves it to `convert_to`."""


@dataclass(frozen=True)
class GraphReply:
    """Until the report or a failure comes, each reply names the stage that has begun."""

    stage: str = ""
    failure: str = ""
    report: Report | None = None
    files_read: tuple[Path, ...] = ()
    """External data and samples, which the converted model must not replace."""
