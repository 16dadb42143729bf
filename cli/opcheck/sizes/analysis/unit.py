"""The analysis of one translation unit."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from opcheck.sizes.analysis.constants import wrapped_constants
from opcheck.sizes.analysis.cuts import Cuts
from opcheck.sizes.analysis.flow import Flow, distinct
from opcheck.sizes.analysis.layouts import layout_changes
from opcheck.sizes.analysis.products import Products
from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.ranges import Ranges
from opcheck.sizes.analysis.spelling import Spelling
from opcheck.sizes.analysis.traces import Event
from opcheck.sizes.ir.module import Module
from opcheck.sizes.records import Analysis, Site
from opcheck.sizes.sources import Sources


def analyse(
    module: Module, baseline: Module | None, is_own: Callable[[str], bool], *, subtract: bool
) -> Analysis:
    """`subtract` says that the target has a baseline, even if this file does not compile for it."""
    program = Program(module, baseline, is_own)
    roots = list(program.roots())
    ranges = Ranges(program)
    events = (event for trace in roots for event in trace.candidates)
    found: dict[object, Site] = {}
    for site in filter(None, _sites(events, program, ranges, subtract=subtract)):
        key = (site.operation, site.place, site.source, site.destination, site.traits)
        uses = distinct((*found[key].uses, *site.uses)) if key in found else site.uses
        found[key] = dataclasses.replace(site, uses=uses)
    wanted = {use.link for site in found.values() for use in site.uses}
    lines: dict[str, set[int]] = {}
    for function in program.own:
        lines.setdefault(function.path, set()).add(function.line)
    results = {f: ranges.result_of(f) for f in program.own if f.bits == 64 and f.is_exported}
    return Analysis(
        sites=(*found.values(), *wrapped_constants(program)),
        links=Flow(program).links(roots, wanted),
        small_results=tuple(
            f.symbol for f, (low, high) in results.items() if low > -(1 << 31) and high < 1 << 31
        ),
        layouts=tuple(layout_changes(module.debug, baseline.debug, program.is_own))
        if baseline
        else (),
        function_lines={path: tuple(sorted(numbers)) for path, numbers in lines.items()},
    )


def _sites(
    events: Iterable[Event], program: Program, ranges: Ranges, *, subtract: bool
) -> Iterator[Site | None]:
    spelling = Spelling(Sources())
    cuts = Cuts(program, ranges, spelling, subtract=subtract)
    products = Products(program, ranges, spelling)
    for event in events:
        op = event.instruction.op
        if op == "trunc":
            yield cuts.cut(event)
        elif op == "ptrtoint":
            yield cuts.from_pointer(event)
        elif op != "mul":
            yield products.shift(event)
        if op == "mul" or (op == "shl" and event.value.args[1].op == "const"):
            yield products.product(event)
