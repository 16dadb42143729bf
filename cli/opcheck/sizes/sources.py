"""The text of source files, read once."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from opcheck.sizes.summaries import Place

_T = TypeVar("_T")
_NEWLINE = re.compile(rb"\r\n|\n|\r")
_NOT_CODE = re.compile(
    rb"//(?:[^\r\n\\]|\\\r?\n?)*|/\*.*?\*/|R\"([^\s()\\]{0,16})\(.*?\)\1\""
    rb"|\"(?:[^\"\\\r\n]|\\\r?.)*\"|(?<![0-9A-Fa-f])'(?:[^'\\\r\n]|\\.){1,8}'",
    re.DOTALL,
)
_FUNCTION = re.compile(rb"\b([A-Za-z_]\w*)\s*(?:\)\s*)?\(")
_STATIC_PROTOTYPE = re.compile(rb"\bstatic\s[\w\s*]{0,200}?\b(\w+)\s*\([^;{}]{0,2000};")
_BLANK = bytes(byte if byte in b"\r\n" else 32 for byte in range(256))


def split_lines(content: bytes) -> list[bytes]:
    """At the line ends that clang counts, which are fewer than Python's."""
    return _NEWLINE.split(content)


def only_code(content: bytes, line_end: bytes = b"\n") -> bytes:
    """`content` with spaces in place of its comments and literals, and `line_end` within them."""
    return _NOT_CODE.sub(lambda found: found[0].translate(_BLANK).replace(b"\n", line_end), content)


def function_names(code: bytes) -> set[str]:
    """The names that `code` declares, defines or calls."""
    return {name.decode() for name in _FUNCTION.findall(only_code(code))}


def static_prototypes(code: bytes) -> set[str]:
    """The static functions that `code` declares without a body."""
    return {name.decode() for name in _STATIC_PROTOTYPE.findall(only_code(code))}


def without_comments(content: bytes) -> bytes:
    """`content` with spaces in place of its comments."""
    return _NOT_CODE.sub(
        lambda found: found[0].translate(_BLANK) if found[0].startswith(b"/") else found[0], content
    )


class Sources:
    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}
        self._derived: dict[object, Any] = {}
        self._lines: dict[str, list[bytes]] = {}

    def content(self, path: str) -> bytes:
        """Without its byte order mark. Empty if it cannot be read: clang reports that."""
        if path not in self._contents:
            try:
                content = Path(path).read_bytes() if Path(path).is_file() else b""
            except OSError:
                content = b""
            self._contents[path] = content.removeprefix(codecs.BOM_UTF8)
        return self._contents[path]

    def derived(self, path: str, change: Callable[[bytes], _T]) -> _T:
        """What `change` makes of the content, worked out once."""
        if (path, change) not in self._derived:
            self._derived[path, change] = change(self.content(path))
        result: _T = self._derived[path, change]
        return result

    def line(self, path: str, number: int) -> bytes:
        if path not in self._lines:
            self._lines[path] = split_lines(self.content(path))
        lines = self._lines[path]
        return lines[number - 1] if 0 < number <= len(lines) else b""

    def around(self, place: Place) -> tuple[str, str]:
        """The text that leads up to `place`, from the line before, and the rest of its line."""
        line, at = self.line(place.path, place.line), max(place.column - 1, 0)
        before = self.line(place.path, place.line - 1) + b"\n" + line[:at]
        return before.decode(errors="replace"), line[at:].decode(errors="replace")

    def spells(self, path: str, words: str) -> bool:
        if (path, words) not in self._derived:
            found = re.search(rb"\b%s\b" % re.escape(words.encode()), self.content(path))
            self._derived[path, words] = found is not None
        return bool(self._derived[path, words])
