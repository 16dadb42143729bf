"""Reads clang's diagnostics, and keeps those that tell the target from its 64-bit reference."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.sizes import rules
from opcheck.sizes.clang.outcome import ClangDiagnostic
from opcheck.sizes.summaries import Place
from opcheck.sizes.targets import Target

TOLERATED = (
    "c++11-narrowing",
    "c++11-narrowing-const-reference",
    "implicit-function-declaration",
    "implicit-int",
    "int-conversion",
    "incompatible-pointer-types",
    "incompatible-function-pointer-types",
    "return-mismatch",
    "register",
    "invalid-specialization",
    "invalid-constexpr",
    "missing-template-arg-list-after-template-kw",
    "reserved-user-defined-literal",
    "dynamic-exception-spec",
)
"""Errors that clang can go on from, and that gcc often accepts. The analysis still runs."""

_RULES = {
    "shift-count-overflow": rules.SHIFT_WIDTH,
    "shift-overflow": rules.SHIFT_WIDTH,
    "integer-overflow": rules.SIZE_OVERFLOW,
    "constant-conversion": rules.SIZE_TRUNCATION,
    "shorten-64-to-32": rules.NARROWING,
}
WANTED = ("format", *(group for group in _RULES if group != "shorten-64-to-32"))
"""The analysis supersedes that one, and every unit would repeat it for every header."""

_LINE = re.compile(r"(?:(.*?):(\d+):(\d+): |[\w .-]+: )?(?:fatal )?(error|warning|note): (.*)")
_INCLUDED = re.compile(r"In file included from (.*):(\d+):")
_FLAG = re.compile(r"(.*) \[(?:-Werror,)?-W([^\],]+)[^\]]*\]")
_INVALIDATES = re.compile(r"(?:not|by) a constant expression|array is too large")
_LACKS_MEMBER = re.compile(r"no (?:member named|viable overloaded|matching member)|not provide a")
_TYPE = r"'([^']*)'(?: \(aka '([^']*)'\))?"
_FORMAT = re.compile(
    rf"format specifies type {_TYPE} but the argument has (?:underlying )?type {_TYPE}"
)


@dataclass(frozen=True)
class Diagnostic:
    is_error: bool
    message: str
    flag: str
    place: Place | None
    notes: tuple[Place, ...] = ()
    """Such as the instantiations that led here, the innermost first."""
    includers: tuple[Place, ...] = ()

    @property
    def breaks_build(self) -> bool:
        return self.is_error or self.flag in TOLERATED

    @property
    def missing_header(self) -> str | None:
        found = re.match(r"'(.*)' file not found", self.message)
        return found[1] if found else None

    @property
    def lacks_declaration(self) -> bool:
        return bool(
            re.search(
                r"undeclared|unknown type|no (?:member|type|template) named|incomplete",
                self.message,
            )
        )

    def own_place(self, is_own: Callable[[str], bool]) -> Place | None:
        return next((p for p in (self.place, *self.notes) if p and is_own(p.path)), None)


def parse_diagnostics(text: str) -> tuple[Diagnostic, ...]:
    found: list[Diagnostic] = []
    includers: list[Place] = []
    paths: dict[str, str] = {}

    def place(path: str, line: str, column: str = "0") -> Place:
        if path not in paths:
            paths[path] = path if path.startswith("<") else os.path.realpath(path)
        return Place(paths[path], int(line), int(column))

    for line in re.split(r"\r?\n", text):
        if included := _INCLUDED.fullmatch(line):
            includers.append(place(included[1], included[2]))
        elif parts := _LINE.fullmatch(line):
            at = place(parts[1], parts[2], parts[3]) if parts[1] else None
            if parts[4] != "note":
                flagged = _FLAG.fullmatch(parts[5])
                message, flag = flagged.groups() if flagged else (parts[5], "")
                found.append(
                    Diagnostic(parts[4] == "error", message, flag, at, (), tuple(includers))
                )
            elif found and at and len(found[-1].notes) < 200:
                found[-1] = replace(found[-1], notes=(*found[-1].notes, at))
            includers = []
    return tuple(found)


def only_on_target(
    target: Sequence[Diagnostic], reference: Sequence[Diagnostic]
) -> list[Diagnostic]:
    """By place, not by message: the types in a message differ."""
    shared = {(d.place, d.flag) for d in reference}
    return [d for d in target if (d.place, d.flag) not in shared]


def build_breaks(
    diagnostics: Sequence[Diagnostic], is_own: Callable[[str], bool], main: str
) -> Iterator[ClangDiagnostic]:
    """After an error that makes a class invalid, every use of its members fails too."""
    includer, has_invalid_class = Place(main, 1), False
    for diagnostic in diagnostics:
        # clang names the chain of includes only when it changes.
        includer = next((p for p in reversed(diagnostic.includers) if is_own(p.path)), includer)
        is_sequel = has_invalid_class and _LACKS_MEMBER.search(diagnostic.message)
        has_invalid_class |= bool(_INVALIDATES.search(diagnostic.message))
        if diagnostic.breaks_build and diagnostic.place and not is_sequel:
            place = diagnostic.own_place(is_own) or includer
            inside = diagnostic.place if diagnostic.place != place else None
            yield ClangDiagnostic(
                rules.BUILD_BREAK.name, place, diagnostic.message, diagnostic.flag, inside
            )


def width_warnings(
    diagnostics: Iterable[Diagnostic], is_own: Callable[[str], bool]
) -> Iterator[ClangDiagnostic]:
    for diagnostic in diagnostics:
        rule, place = _RULES.get(diagnostic.flag), diagnostic.own_place(is_own)
        # All ones stay all ones, which is what a mask or a sentinel wants.
        is_mask = "from 18446744073709551615 to" in diagnostic.message
        if rule and place and not is_mask:
            yield ClangDiagnostic(rule.name, place, diagnostic.message, diagnostic.flag)


def format_faults(
    diagnostics: Sequence[Diagnostic],
    reference: Sequence[Diagnostic],
    target: Target,
    is_own: Callable[[str], bool],
) -> Iterator[ClangDiagnostic]:
    """clang also warns of types that differ only in name, such as long and long long."""
    base = target.reference
    shared = {d.place for d in reference if base and _differs_in_width(d, base)}
    for diagnostic in diagnostics:
        place = diagnostic.own_place(is_own)
        if place and diagnostic.place not in shared and _differs_in_width(diagnostic, target):
            yield ClangDiagnostic(
                rules.FORMAT_WIDTH.name, place, diagnostic.message, diagnostic.flag
            )


def _differs_in_width(diagnostic: Diagnostic, target: Target) -> bool:
    if not (types := _FORMAT.match(diagnostic.message)):
        return False
    wanted, given = types[2] or types[1], types[4] or types[3]
    # scanf takes pointers on both sides, and then it is what they point to that counts.
    mixed = ("*" in wanted) != ("*" in given)
    widths = {
        target.pointer_bits if mixed and "*" in n else _bits(n, target) for n in (wanted, given)
    }
    return widths == {32, 64}


def _bits(name: str, target: Target) -> int | None:
    words = name.replace("*", " ").split()
    if "double" in words or "float" in words:
        return None
    if "long" in words:
        return 64 if words.count("long") == 2 else target.long_bits
    return target.int_bits if {"int", "unsigned", "short", "char"} & set(words) else None
