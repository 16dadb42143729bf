"""Constants that clang folded with a wrap: large on the baseline, cut on the target."""

import re
from collections.abc import Iterator

from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.traces import Frame
from opcheck.sizes.analysis.twins import instructions
from opcheck.sizes.ir.module import Function, Module
from opcheck.sizes.records import Operation, Place, Site

_LARGE = re.compile(r" \d{10,15}\b")
_NUMBER = re.compile(r"(?:constant|global) i\d+ (-?\d+),.* !dbg (!\d+)")
_FOLDED = re.compile(r"DW_OP_const[us], (\d+)")
_SIZES = range(1 << 32, 1 << 48)
"""Larger numbers are masks, limits and hash multipliers, which are cut on purpose."""


def wrapped_constants(program: Program) -> Iterator[Site]:
    baseline = program.twins.baseline
    if baseline is None:
        return
    named, theirs = set(), _variables(baseline)
    for (place, name), got in _variables(program.module).items():
        wanted = theirs.get((place, name), got)
        if program.is_own(place.path) and _wraps(wanted, got):
            named.add(wanted)
            yield _site(place, name, wanted, got)
    for function in program.own:
        twin = program.twins.function(function)
        if twin and _LARGE.search(twin.text):
            yield from (site for site in _operands(function, twin) if site.operands[0] not in named)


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


def _operands(function: Function, twin: Function) -> Iterator[Site]:
    large: dict[tuple[str, tuple[int, int]], list[int]] = {}
    for instruction in instructions(twin):
        if numbers := [int(t) for t in instruction.operands if t.isdigit() and int(t) in _SIZES]:
            position = twin.module.debug.position(instruction.location)
            large.setdefault((instruction.op, position), []).extend(numbers)
    for instruction in instructions(function):
        if instruction.op in ("and", "or", "xor", "getelementptr"):
            continue
        position = function.module.debug.position(instruction.location)
        place = Frame(function, is_own=True).place(instruction) if position[0] else None
        for wanted in large.get((instruction.op, position), ()):
            if place is None or str(wanted) in instruction.operands:
                continue
            for text in instruction.operands:
                if text.lstrip("-").isdigit() and _wraps(wanted, int(text)):
                    yield _site(place, function.name, wanted, int(text))


def _site(place: Place, function: str, wanted: int, got: int) -> Site:
    return Site(
        operation=Operation.CONSTANT,
        place=place,
        function=function,
        source="",
        destination="",
        operands=(wanted,),
        result=got,
    )
