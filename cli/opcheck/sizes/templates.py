"""Finds the templates in a source file by its brackets alone."""

import re
from collections.abc import Iterator

from opcheck.sizes.sources import only_code, split_lines

_DIRECTIVE = re.compile(rb"^[ \t]*#(?:[^\r\n\\]|\\\r?\n?)*", re.MULTILINE)
_TEMPLATE = re.compile(rb"\btemplate\s*<(?!\s*>)")
_BRACKET = re.compile(rb"[(){};]")
_FUNCTION_BODY = re.compile(rb"\)[\w\s&>:<*-]*\{")


def templates_in(content: bytes) -> Iterator[tuple[int, int]]:
    """The first and last lines of the outermost ones that define functions."""
    if b"template" not in content:
        return
    code = only_code(b"\n".join(split_lines(content)))
    code = _DIRECTIVE.sub(lambda found: re.sub(rb"[^\n]", b" ", found[0]), code)
    at, line, counted = 0, 1, 0
    while start := _TEMPLATE.search(code, at):
        opening, at = _body(code, start.end())
        if opening is None:
            continue
        line += code.count(b"\n", counted, start.start())
        counted = start.start()
        if _FUNCTION_BODY.search(code, counted, at):
            yield line, line + code.count(b"\n", counted, at)


def _body(code: bytes, start: int) -> tuple[int | None, int]:
    """Where the first braces after `start` open, unless a semicolon comes first, and the end."""
    depth, opening = 0, None
    for bracket in _BRACKET.finditer(code, start):
        mark = bracket[0]
        if mark == b"{" and depth == 0:
            opening = bracket.start()
        depth += (mark in b"({") - (mark in b")}")
        if depth < 0 or (depth == 0 and mark in b"};"):
            return opening, bracket.end()
    return None, len(code)
