"""Finds the program's own text for a watched span."""

import ast
import importlib.util
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar
from warnings import catch_warnings

from opcheck.guest.watch.records import LineRecord, SourceSpan
from opcheck.report import Finding, Key, Location, Rule, Step, Value

R = TypeVar("R", bound=LineRecord, covariant=True)

_LONGEST_CODE = 120

_Ends = dict[tuple[int | None, int | None], list[ast.expr | ast.AugAssign]]


@dataclass(frozen=True)
class Excerpt:
    location: Location
    line: str | None
    """None if the file has gone, as temporary ones do."""
    width: int
    code: str
    """The expression on one line, spelt so that reformatting does not change it."""


@dataclass(frozen=True)
class Sighting(Generic[R]):
    """A record, and how often it was seen."""

    record: R
    count: int

    def finding(
        self,
        rule: Rule,
        variant: str,
        message: str,
        *details: str,
        evidence: Mapping[str, Value] = {},
        **fields: Any,
    ) -> Finding:
        """`variant` tells it from others of the same rule on this code."""
        seen, where = self.record, excerpt_at(self.record.span)
        common: dict[str, Value] = {"op": seen.op, "dtype": seen.dtype, "library": seen.library}
        values = {} if seen.got is None else {"got": seen.got, "want": seen.want}
        return Finding(
            rule=rule.name,
            key=Key(file=where.location.path, code=where.code, variant=variant),
            message=message,
            details=tuple(filter(None, details)),
            location=where.location,
            snippet=where.line,
            end=where.location.after(where.width),
            evidence={**common, **values, **evidence, "count": self.count},
            **{"severity": rule.severity, **fields},
        )

    @property
    def how_often(self) -> str:
        return f"seen at least {self.count:,} times" if self.count > 1 else ""


def step_at(span: SourceSpan, text: str) -> Step:
    return Step(Location.of(span.path, span.line), text)


@cache
def _by_end(path: str) -> _Ends:
    """The expressions that end at each line and column, the outermost first."""
    ends: _Ends = {}
    with suppress(SyntaxError, ValueError, RecursionError), catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse("\n".join(_read_lines(path)))):
            if isinstance(node, ast.expr | ast.AugAssign):
                ends.setdefault((node.end_lineno, node.end_col_offset), []).append(node)
    return ends


@cache
def _read_lines(path: str) -> list[str]:
    try:
        # Not splitlines, which also breaks at characters that end no line of Python.
        return importlib.util.decode_source(Path(path).read_bytes()).split("\n")
    except (OSError, SyntaxError, UnicodeError):
        return []


def excerpt_at(span: SourceSpan) -> Excerpt:
    lines = _read_lines(span.path)[span.line - 1 : span.end_line]
    if not lines:
        return Excerpt(Location.of(span.path, span.line), None, 1, span.operator)
    parts = [line.encode(errors="replace") for line in lines]
    column = len(parts[0][: span.column].decode(errors="ignore"))
    parts[-1] = parts[-1][: span.end_column]
    parts[0] = parts[0][span.column :]
    texts = [part.decode(errors="ignore") for part in parts]
    code = " ".join((_spelt(span) or " ".join(texts)).split())[:_LONGEST_CODE]
    location = Location.of(span.path, span.line, column + 1)
    return Excerpt(location, lines[0], max(1, len(texts[0].rstrip())), code)


def _spelt(span: SourceSpan) -> str | None:
    """Found by its end, since the span of a wrapped method call starts at the method."""
    nodes = _by_end(span.path).get((span.end_line, span.end_column), [])
    around = [n for n in nodes if (n.lineno, n.col_offset) <= (span.line, span.column)]
    with suppress(ValueError, RecursionError):
        return ast.unparse(around[-1]) if around else None
    return None
