"""Shows clang altered copies of some files, under their own names."""

import functools
import json
import os
import re
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from opcheck.sizes import toolchain
from opcheck.sizes.clang import configured
from opcheck.sizes.project.flags import Flags
from opcheck.sizes.project.includes import IncludeGraph, included_names
from opcheck.sizes.project.request import Unit
from opcheck.sizes.sources import Sources, only_code, split_lines
from opcheck.sizes.targets import Platform, Target

_PUSH = b"#pragma clang attribute opcheck.push(__attribute__((destructor)), apply_to = function)"
_POP = b"#pragma clang attribute opcheck.pop"
_DIRECTIVE = re.compile(rb"[ \t]*#[ \t]*(\w*)")
_BRACE_OR_DIRECTIVE = re.compile(rb"[{}]|#(?:[^\n\\]|\\\n?)*")
_OPENS_NAMESPACE = re.compile(rb"\b(?:namespace\b[\w\s:()]*|extern|export)$")
_SYSTEM_HEADER = re.compile(rb"#[ \t]*pragma[ \t]+(?:GCC|clang)[ \t]+system_header")

PLATFORM_MACROS = {
    Platform.MSVC: {
        "_MSC_VER": "1940",
        "_MSC_FULL_VER": "194000000",
        "_MSVC_LANG": "__cplusplus",
        **dict.fromkeys(("__GNUC__", "__GNUG__", "__MINGW32__", "__MINGW64__"), ""),
    },
    Platform.ANDROID: {"__BIONIC__": "1", "__GLIBC__": ""},
}
"""What the user's code sees where a bundled C library stands in. "" is undefined."""


@functools.cache
def inner_includes(content: bytes) -> Mapping[int, str]:
    """By line, the file names that are included in the middle of a class, function or list.

    No pragma may stand there, so those files take the mark of the file that includes them.
    """
    text = b"\n".join(split_lines(content))
    code, found, opened, start = only_code(text), {}, list[bool](), 0
    end = code.rfind(b"include")
    for token in _BRACE_OR_DIRECTIVE.finditer(code):
        if token.start() > end:
            break
        head = code[max(start, token.start() - 200) : token.start()].rstrip()
        if token[0] == b"{":
            opened.append(not _OPENS_NAMESPACE.search(head))
        elif token[0] == b"}":
            del opened[-1:]
        elif any(opened) or head[-1:] in (b",", b"(", b"="):
            for _, name in included_names(text[token.start() : token.end()]):
                found[code.count(b"\n", 0, token.start()) + 1] = os.path.basename(name)
        start = token.end()
    return found


def keep_functions(content: bytes) -> bytes:
    """`content` with a mark on its functions that makes clang compile those nothing calls.

    -femit-all-decls does that too, but for every library header, at three times the cost. Of the
    attributes that force a function out, the pragma takes `destructor` and not `used`. The code
    never runs, so nothing else comes of it. The mark is lifted around includes.
    """
    lines = split_lines(content)
    # A comment hides its line ends from the preprocessor: here they become backslashes.
    code = only_code(b"\n".join(lines), line_end=b"\\\n").split(b"\n")
    out = [_PUSH, b"#line 1"]
    inner, lifted, directive = inner_includes(content), False, None
    between_declarations = True
    for number, (line, bare) in enumerate(zip(lines, code, strict=True), 1):
        if directive is None and (found := _DIRECTIVE.match(bare)):
            directive = found[1]
            if directive == b"line" or directive.isdigit():
                # It would place the code in a file that is not checked, and hide the findings.
                line = b""
            is_outer = between_declarations and number not in inner
            if lifted := directive.startswith(b"include") and is_outer:
                out += [_POP, b"#line %d" % number]
        out.append(line)
        if directive is None:
            last = bare.rstrip(b" \t\\")[-1:]
            between_declarations = last not in b",(=" if last else between_declarations
        elif not bare.endswith(b"\\"):
            # Lines added in a branch that is skipped still count, and its #line is not obeyed.
            if lifted or directive.startswith((b"el", b"endif")):
                out += [_PUSH] * lifted + [b"#line %d" % (number + 1)]
            directive = None
    return b"\n".join([*out, b"", _POP, b""])


def with_warnings(flags: Flags, sources: Sources) -> dict[str, bytes]:
    """CMake's precompiled header silences every header that it includes: these copies do not."""
    contents = {path: sources.content(path) for path in flags.forced if os.path.isabs(path)}
    return {
        path: _SYSTEM_HEADER.sub(b"", content)
        for path, content in contents.items()
        if _SYSTEM_HEADER.search(content)
    }


def library_copies(unit: Unit, target: Target, includes: IncludeGraph) -> dict[str, bytes]:
    """The libraries' headers that must be altered or added to suit `target`."""
    copies = configured.other_headers(unit, includes)
    if target.is_windows:
        missing = includes.reach(unit.path, unit.flags).missing
        copies |= _windows_spellings(missing, toolchain.libc_folders(target)[0])
    return copies


def as_platform(content: bytes, platform: Platform) -> bytes:
    """The user's `content`, in which the macros that tell platforms apart have `platform`'s values.

    They are renamed, to lower case so that columns stay. Defining _MSC_VER itself would mislead
    the bundled headers too, which are not Microsoft's.
    """
    names = "|".join(PLATFORM_MACROS.get(platform, ())).encode()
    return re.sub(rb"\b(?:%s)\b" % names, lambda m: m[0].lower(), content) if names else content


def platform_flags(platform: Platform) -> list[str]:
    """The flags that go with `as_platform`."""
    macros = PLATFORM_MACROS.get(platform, {})
    dialect = ["-fms-extensions"] if platform is Platform.MSVC else []
    return [*dialect, *(f"-D{name.lower()}={value}" for name, value in macros.items() if value)]


def _windows_spellings(names: Iterable[str], folder: Path) -> dict[str, bytes]:
    """Headers such as Windows.h, which mingw-w64 spells in lower case."""
    return {
        str(folder / name): b"#include <%s>\n" % os.fsencode(name.lower())
        for name in names
        if os.path.isfile(folder / name.lower()) and not os.path.isfile(folder / name)
    }


class OverlayStore:
    """Keeps the altered copies of a whole run in `folder`, each written once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths: dict[bytes, str] = {}
        self._lock = threading.Lock()

    def flags(self, copies: Mapping[str, bytes]) -> list[str]:
        """The flags that put `copies` in place of the files that they are named for."""
        roots = [
            {"type": "file", "name": path, "external-contents": self.path_of(content)}
            for path, content in copies.items()
        ]
        overlay = {"version": 0, "use-external-names": False, "roots": roots}
        listing = os.fsencode(json.dumps(overlay, ensure_ascii=False))
        return ["-ivfsoverlay", self.path_of(listing)] if roots else []

    def path_of(self, content: bytes) -> str:
        with self._lock:
            if content not in self._paths:
                (path := self._folder / f"copy{len(self._paths)}").write_bytes(content)
                self._paths[content] = str(path)
            return self._paths[content]
