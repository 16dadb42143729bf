"""The statement at a place, spelt so that reformatting the file does not change it."""

import re

from opcheck.sizes.records import Place
from opcheck.sizes.sources import Sources, only_code, without_comments

_LONGEST = 120
_LINE_END = re.compile(rb"\r\n?")
_DIRECTIVE = re.compile(rb"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_INITIALISER = re.compile(rb"\{\s*+[^;{}]++\}")
_ENDS = bytes.maketrans(b"{}", b";;")
_LABELS = re.compile(r"(?:(?:case\b(?:[^:]|::)+|\w+):(?!:))*")
_SPACE = re.compile(r"(?<!\w) | (?!\w)")


def _text(content: bytes) -> bytes:
    return _LINE_END.sub(b"\n", without_comments(content))


def _outline(content: bytes) -> bytes:
    """As long as `_text`, with a semicolon at each end of a statement and all over a directive."""
    code = only_code(_text(content))
    code = _DIRECTIVE.sub(lambda found: b";" * len(found[0]), code)
    return _INITIALISER.sub(lambda found: b" " * len(found[0]), code).translate(_ENDS)


def statement_at(place: Place, sources: Sources) -> str:
    text, outline = sources.derived(place.path, _text), sources.derived(place.path, _outline)
    *before, rest = text.split(b"\n", max(place.line - 1, 0))
    line = rest.partition(b"\n")[0]
    column = place.column - 1 if place.column else len(line) - len(line.lstrip())
    at = sum(map(len, before)) + len(before) + column
    if outline[at : at + 1] in (b";", b""):
        code = line
    else:
        end = outline.find(b";", at)
        code = text[outline.rfind(b";", 0, at) + 1 : end if end >= 0 else None]
    spelt = _SPACE.sub("", " ".join(code.decode(errors="replace").split()))
    return _LABELS.sub("", spelt, count=1)[:_LONGEST]
