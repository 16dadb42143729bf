"""The part of size-overflow for constants that clang folded: large in 64 bits, wrapped in 32."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from opcheck.sizes import fixes, ranking
from opcheck.sizes.checks.drafts import DraftFinding, Hearing, truncation
from opcheck.sizes.checks.size_overflow import SIZE_OVERFLOW
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.unit import TranslationUnit
from opcheck.sizes.ir.module import Module
from opcheck.sizes.summaries import Place, Site, SiteKind, Term, TermKind

_LARGE = re.compile(r" \d{10,15}\b")
_NUMBER = re.compile(r"(?:constant|global) i\d+ (-?\d+),.* !dbg (!\d+)")
_FOLDED = re.compile(r"DW_OP_const[us], (\d+)")
_SIZES = range(1 << 32, 1 << 48)
"""Larger numbers are masks, limits and hash multipliers, which are truncated on purpose."""


def in_globals(unit: TranslationUnit) -> Iterator[Site]:
    theirs = _variables(unit.match.reference) if unit.match.reference else {}
    if any(number in _SIZES for number in theirs.values()):
        for (place, name), got in _variables(unit.module).items():
            wanted = theirs.get((place, name), got)
            if unit.is_own(place.path) and _wraps(wanted, got):
                yield _site(place, name, wanted, got)


def in_function(analysis: FunctionAnalysis, named: Sequence[Site]) -> Iterator[Site]:
    """`named` are the wrapped globals, which are reported once, where they are defined."""
    function, frame = analysis.function, analysis.execution.frame
    twin = analysis.unit.match.function(function)
    if twin is None or not _LARGE.search(twin.text):
        return
    reported = {site.operands[0].most for site in named}
    large: dict[tuple[str, tuple[int, int]], list[int]] = {}
    for instruction in twin.body:
        numbers = (int(text) for text in instruction.operands if text.isdigit())
        if sizes := [number for number in numbers if number in _SIZES and number not in reported]:
            position = twin.module.debug.position(instruction.location)
            large.setdefault((instruction.op, position), []).extend(sizes)
    for instruction in function.body:
        position = function.module.debug.position(instruction.location)
        if instruction.op in ("and", "or", "xor", "getelementptr") or not position[0]:
            continue
        for wanted in large.get((instruction.op, position), ()):
            for text in instruction.operands if str(wanted) not in instruction.operands else ():
                if text.lstrip("-").isdigit() and _wraps(wanted, int(text)):
                    yield _site(frame.place(instruction), function.name, wanted, int(text))


def _wraps(wanted: int, got: int) -> bool:
    is_mask = wanted & (wanted + 1) == 0 and wanted > 1 << 40
    return wanted in _SIZES and not is_mask and got != wanted and (got - wanted) % (1 << 32) == 0


def _variables(module: Module) -> dict[tuple[Place, str], int]:
    debug = module.debug
    found = [m.groups() for text in module.globals.values() if (m := _NUMBER.search(text))]
    for node in debug.containing("DW_OP_const"):
        if folded := _FOLDED.search(debug.raw(node)):
            found.append((folded[1], node))
    variables = ((debug.fields(node).get("var", ""), int(number)) for number, node in found)
    return {
        (Place(debug.path(variable), debug.position(variable)[0]), debug.name(variable)): number
        for variable, number in variables
        if variable
    }


def _site(place: Place, function: str, wanted: int, got: int) -> Site:
    operands = (Term(TermKind.CONSTANT, wanted), Term(TermKind.CONSTANT, got))
    return Site(kind=SiteKind.CONSTANT, place=place, function=function, operands=operands)


def judge(hearing: Hearing) -> DraftFinding:
    wanted, got = (term.most for term in hearing.site.operands)
    draft = hearing.draft(
        SIZE_OVERFLOW,
        f"a constant wraps, as it is computed in 32 bits {hearing.where}",
        truncation(wanted, got),
        fixes.with_code(
            "keep it in a uint64_t, and check it against SIZE_MAX where it becomes a size",
            [f"UINT64_C({wanted})"],
        ),
        {"got": got, "value": wanted},
        weight=ranking.CERTAIN,
    )
    return dataclasses.replace(draft, is_symptom=True)
