"""Finds the program's own text for a watched place."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

from opcheck.guest.watch.sites import Place
from opcheck.report import Location

_LONGEST_CODE = 120


@dataclass(frozen=True)
class Excerpt:
    location: Location
    line: str | None
    """None if the file has gone, as temporary ones do."""
    span: int
    code: str
    """The expression on one line."""

    def subject(self, what: str) -> str:
        return f"{self.location.path}: {self.code} ({what})"


class Sources:
    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {}

    def excerpt(self, place: Place) -> Excerpt:
        lines = self._read(place.path)[place.line - 1 : place.end_line]
        if not lines:
            return Excerpt(Location.of(place.path, place.line), None, 1, place.operator)
        parts = [line.encode(errors="replace") for line in lines]
        column = len(parts[0][: place.column].decode(errors="ignore"))
        parts[-1] = parts[-1][: place.end_column]
        parts[0] = parts[0][place.column :]
        texts = [part.decode(errors="ignore") for part in parts]
        code = " ".join(" ".join(texts).split())[:_LONGEST_CODE]
        location = Location.of(place.path, place.line, column + 1)
        return Excerpt(location, lines[0], max(1, len(texts[0].rstrip())), code)

    def _read(self, path: str) -> list[str]:
        if path not in self._lines:
            try:
                # Not splitlines, which also breaks at characters that end no line of Python.
                lines = importlib.util.decode_source(Path(path).read_bytes()).split("\n")
            except (OSError, SyntaxError, UnicodeError):
                lines = []
            self._lines[path] = lines
        return self._lines[path]
