"""Reads which macros a file defines and tests, without a compiler."""

import functools
import os
import re
from collections.abc import Iterator

from opcheck.sizes.sources import split_lines, without_comments

_REST = rb"((?:[^\r\n\\]|\\\r?\n?)*)"
_CONDITION = re.compile(rb"#[ \t]*(?:el)?if(n?def)?\b" + _REST)
_BRANCH = re.compile(rb"#[ \t]*((?:el|end)?if\w*|else)" + _REST)
_HOST_PROBE = re.compile(
    rb"\b(?!__)\w*(?:HA(?:VE|S)_\w*INT_?128\w*|SIZEOF_(?:VOID_?P|LONG|SIZE_T)\b)", re.IGNORECASE
)
_DEFINITION = re.compile(rb"#[ \t]*(?:define|undef)[ \t]+(\w+)")
_NAME = re.compile(rb"[A-Za-z_]\w*")
_NEGATED = re.compile(rb"!\s*(?:defined\s*\(?\s*)?\w+")
_HEADER_NAME = re.compile(rb'[<"]([\w./+-]+)[>"]')
_NAMES_A_HEADER = re.compile(rb'#[ \t]*define[ \t]+\w+[ \t]+[<"]([\w./+-]+\.h\w*)[>"]')
_GUARD = re.compile(
    rb"#\s*pragma\s+once|\A\s*#\s*if(?:ndef\s+|\s*!\s*defined\s*\(?\s*)(\w+)[\s)]*#\s*define\s+\1\b"
)
_IMPLEMENTATION = re.compile(r"(?!(?:\w+_)?(?:USE|HAS|HAVE|NO)_)\w+_IMPLEMENTATION")


def _decoded(names: list[bytes]) -> frozenset[str]:
    return frozenset(map(bytes.decode, set(names)))


@functools.cache
def defined_in(content: bytes) -> frozenset[str]:
    """The macros that it defines or undefines."""
    return _decoded(
        _DEFINITION.findall(without_comments(content)) if _DEFINITION.search(content) else []
    )


@functools.cache
def tested_in(content: bytes) -> frozenset[str]:
    return _decoded(_NAME.findall(b" ".join(text for _, text in _CONDITION.findall(content))))


@functools.cache
def mentioned_in(content: bytes) -> frozenset[str]:
    return _decoded(_NAME.findall(content))


@functools.cache
def has_include_guard(content: bytes) -> bool:
    return bool(_GUARD.search(without_comments(content)))


@functools.cache
def probed_headers(content: bytes) -> tuple[str, ...]:
    """The names that __has_include may be asked about, directly or through a macro."""
    conditions = b" ".join(text for _, text in _CONDITION.findall(content))
    names = _HEADER_NAME.findall(conditions) + _NAMES_A_HEADER.findall(content)
    return tuple(map(os.fsdecode, names))


def enabling_macros(content: bytes) -> Iterator[tuple[int, str]]:
    """Each macro that switches code on, as `#ifdef X` does and `#ifndef X` does not, by line."""
    code = b"\n".join(split_lines(without_comments(content)))
    line, counted = 1, 0
    for found in _CONDITION.finditer(code):
        line, counted = line + code.count(b"\n", counted, found.start()), found.start()
        if found[1] != b"ndef":
            yield from ((line, n.decode()) for n in _NAME.findall(_NEGATED.sub(b"", found[2])))


def host_probe_around(uncommented: bytes, line: int) -> str:
    """The macro in an #if around `line` that says what a configure step found on its host."""
    code = b"\n".join(split_lines(uncommented)[:line])
    conditions: list[bytes] = []
    for directive, text in _BRANCH.findall(code):
        if directive.startswith(b"if"):
            conditions.append(b"")
        if directive == b"endif":
            del conditions[-1:]
        elif conditions:  # The code for hosts that lack the feature has to build.
            conditions[-1] = b"" if directive.endswith(b"ndef") else _NEGATED.sub(b"", text)
    found = _HOST_PROBE.search(b" ".join(conditions))
    return found[0].decode() if found else ""


def implementation_macros(path: str, content: bytes) -> list[str]:
    """Those under which a single-header library keeps its code: STB_IMAGE_IMPLEMENTATION."""
    if b"_IMPL" not in content:
        return []
    short = re.sub(r"\W", "_", os.path.splitext(os.path.basename(path))[0]).upper() + "_IMPL"
    names = dict.fromkeys(name for _, name in enabling_macros(content))
    return [name for name in names if name == short or _IMPLEMENTATION.fullmatch(name)]
