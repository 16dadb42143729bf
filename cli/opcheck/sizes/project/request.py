"""What the user asked to check, and the translation units that it comes to."""

from dataclasses import dataclass
from pathlib import Path

from opcheck.sizes.project.flags import Flags


@dataclass(frozen=True)
class Request:
    paths: tuple[Path, ...] = ()
    database: Path | None = None
    flags: Flags = Flags()  # noqa: RUF009
    """From -I, -D, --std and --python."""
    excludes: tuple[str, ...] = ()
    excludes_from: Path | None = None
    """The folder of the config file that gave `excludes`, if one did."""
    api: tuple[str, ...] = ()
    allocators: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unit:
    path: str
    flags: Flags
    is_header: bool = False
    is_optional: bool = False
    """The project may never compile it alone, so a failure goes under `coverage`."""
    covered: tuple[str, ...] = ()
    """Headers whose functions another unit analyses."""
    templates: tuple[tuple[str, int], ...] = ()
    """The file and last line of each function template to instantiate."""
    endings: tuple[str, ...] = ()
    """Functions that it calls, and that other units show never to return."""
