"""Analyses one translation unit, a function at a time, and gathers its summary."""

import gc
from collections.abc import Iterator, Sequence

from opcheck.sizes import checks
from opcheck.sizes.checks import layout_change, wrapped_constants
from opcheck.sizes.dataflow import exports, indirect
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.library import CallRole
from opcheck.sizes.dataflow.type_names import TypeNames
from opcheck.sizes.dataflow.unit import TranslationUnit
from opcheck.sizes.dataflow.uses import distinct
from opcheck.sizes.ir.module import Function, Module
from opcheck.sizes.sources import Sources
from opcheck.sizes.summaries import FunctionSummary, LayoutChange, Slot, Summary, Use

_LINES_PER_COLLECTION = 60_000
"""Of IR. The worker turns the collector off, and each function's graph of values has cycles."""
_KEPT_LINES = 800
"""A function longer than this is never executed inline, so its parsed body is freed after use."""


def summarise(
    module: Module,
    reference: Module | None,
    own: frozenset[str],
    *,
    has_reference: bool,
    allocators: Sequence[str] = (),
    covered: frozenset[str] = frozenset(),
) -> Summary:
    """`covered` are the headers whose functions, templates aside, another unit analyses."""
    unit = TranslationUnit(
        module, reference, own.__contains__, allocators, has_reference=has_reference
    )
    constants = tuple(wrapped_constants.in_globals(unit))
    layouts: dict[LayoutChange, None] = {}
    functions: dict[str, FunctionSummary] = {}
    uses: dict[Slot, tuple[Use, ...]] = {}
    targets = dict.fromkeys(indirect.initial_targets(unit))
    for analysis in _analyses(unit, covered):
        sites = [site for find in checks.FINDERS for site in find(analysis)]
        sites += wrapped_constants.in_function(analysis, constants)
        layouts |= dict.fromkeys(layout_change.find(analysis))
        functions[analysis.owner] = exports.summary_of(analysis, sites)
        for slot, found in exports.slot_uses(analysis):
            uses[slot] = distinct((*uses.get(slot, ()), *found))
        targets |= dict.fromkeys(indirect.stored_targets(unit, analysis.execution))
    lines: dict[str, set[int]] = {}
    for function in unit.own:
        lines.setdefault(function.path, set()).add(function.line)
    declared = dict.fromkeys(target for _, target in targets if module.has_function(target))
    return Summary(
        constants,
        tuple(layouts),
        functions,
        unit.fields,
        uses,
        tuple(targets),
        tuple(f for f in declared if unit.callee(f).role is CallRole.ALLOCATES),
        tuple(sorted(own)),
        {path: tuple(sorted(numbers)) for path, numbers in lines.items()},
    )


def _analyses(unit: TranslationUnit, covered: frozenset[str]) -> Iterator[FunctionAnalysis]:
    type_names, lines = TypeNames(Sources()), 0
    for function in unit.own:
        if function.path not in covered or _is_particular(function):
            yield FunctionAnalysis(unit, function, type_names)
            unit.match.release()
            if function.line_count > _KEPT_LINES:
                function.release()
            lines += function.line_count
            if lines > _LINES_PER_COLLECTION:
                lines = 0
                for done in unit.own:
                    done.release()
                gc.collect(1)


def _is_particular(function: Function) -> bool:
    """Whether other units that include its header may lack it."""
    return function.module.is_cxx and (function.is_instantiation or function.is_lambda)
