"""Decides what to compile next from what the compiler has seen so far.

Sources come first. Later waves pick up what those left out: headers that nothing includes, the
code of single-header libraries, templates that nothing instantiates, and calls that never return.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opcheck.sizes.linking.functions import never_returning
from opcheck.sizes.project import macros
from opcheck.sizes.project.includes import IncludeGraph
from opcheck.sizes.project.plan import BuildPlan, included_by_skipped
from opcheck.sizes.project.request import Unit
from opcheck.sizes.project.sharing import share_headers
from opcheck.sizes.running import Result, UnitRunner
from opcheck.sizes.templates import template_lines


def run_plan(plan: BuildPlan, runner: UnitRunner) -> list[Result]:
    results = _sources(plan, runner)
    results += _remaining_headers(plan, runner, results)
    results = _through_includers(plan, runner, _without_parts(results))
    results = _without_parts(_after_main_header(plan, runner, results))
    results += runner.run("Checking single-header libraries", _implementations(plan, results))
    results = _with_orphans(plan.includes, runner, results)
    return _with_endings(runner, _with_templates(plan.includes, runner, results))


def idle_templates(
    includes: IncludeGraph, results: Sequence[Result]
) -> dict[str, list[tuple[int, int]]]:
    """By file, the first and last lines of the template functions that no unit compiled,
    apart from those that #if is known to leave out."""
    compiled = defaultdict[str, set[int]](set)
    for result in results:
        if (analysis := result.outcome.analysis) and result.unit.flags.language == "c++":
            for path in filter(includes.owns, result.outcome.includes):
                compiled[path].update(analysis.function_lines.get(path, ()))
    for place in (place for result in results for place in result.outcome.inactive_templates):
        compiled[place.path].add(place.line)
    idle = {}
    for path, lines in sorted(compiled.items()):
        starts = sorted(lines)
        idle[path] = [
            (first, last)
            for first, last in template_lines(includes.sources.content(path))
            if bisect.bisect_left(starts, first) == bisect.bisect_right(starts, last)
        ]
    return {path: spans for path, spans in idle.items() if spans}


def _sources(plan: BuildPlan, runner: UnitRunner) -> list[Result]:
    # Headers that no source names need not wait to see what the compiler includes.
    alone = _outermost(plan, _headers_except(plan, _named_by(plan, plan.units)))
    units = sorted(plan.units, key=lambda unit: unit.is_optional)
    results = runner.run("Checking files", share_headers([*units, *alone], plan.includes))
    # What a source includes is a part of it, be it another source or a header named by a macro.
    parts = _included([result for result in results if not result.unit.is_header])
    return [
        result
        for result in results
        if result.unit.path not in parts or not (result.unit.is_header or result.unit.is_optional)
    ]


def _remaining_headers(plan: BuildPlan, runner: UnitRunner, done: Sequence[Result]) -> list[Result]:
    results = list(done)
    for outermost_only in (True, False):
        # What only a failed file includes is likely to fail for the same reason.
        failed = [result for result in results if result.outcome.failure]
        suspect = {path for result in failed for path in result.outcome.includes}
        suspect |= _named_by(plan, [result.unit for result in failed])
        suspect -= plan.selection.named
        headers = [
            replace(unit, is_optional=True) if unit.path in suspect else unit
            for unit in _headers_except(plan, _included(results) | {r.unit.path for r in results})
        ]
        headers = _outermost(plan, headers) if outermost_only else headers
        results += runner.run("Checking headers", share_headers(headers, plan.includes))
    return results[len(done) :]


def _without_parts(results: Sequence[Result]) -> list[Result]:
    """A file that fails alone may be a part of another, and is checked with that one."""
    compiled = [result for result in results if not result.outcome.failure]
    parts = {(path, r.target) for r in compiled for path in r.outcome.includes[1:]}
    return [r for r in results if not (r.outcome.failure and (r.unit.path, r.target) in parts)]


def _through_includers(plan: BuildPlan, runner: UnitRunner, results: list[Result]) -> list[Result]:
    """Check a named header that does not compile alone through a file that includes it."""
    done = {result.unit.path for result in results}
    failed = {r.unit.path for r in results if r.outcome.failure and r.unit.is_header}
    includers = map(plan.includer_of, sorted(failed & plan.selection.named))
    units = {unit.path: unit for unit in includers if unit and unit.path not in done}
    more = runner.run("Checking includers", list(units.values()))
    more = [r for r in more if not r.outcome.failure and failed & set(r.outcome.includes)]
    mended = {(path, r.target) for r in more for path in failed & set(r.outcome.includes)}
    return [r for r in results if (r.unit.path, r.target) not in mended] + more


def _after_main_header(plan: BuildPlan, runner: UnitRunner, results: list[Result]) -> list[Result]:
    """Check a header that does not parse alone after its library's main one, as its users do.

    The main header is the one with the most includes, in the same folder or above if any is.
    """
    compiled = {path for r in results if not r.outcome.failure for path in r.outcome.includes}
    candidates, again = sorted(compiled & plan.headers.keys()), {}
    for result in results:
        unit, outcome = result.unit, result.outcome
        does_not_parse = outcome.failure and outcome.includes and not outcome.missing_header
        if candidates and does_not_parse and unit.is_header and not unit.is_optional:
            folders = Path(unit.path).parents
            main = max(
                candidates, key=lambda p: (Path(p).parent in folders, len(plan.includes.names(p)))
            )
            flags = replace(unit.flags, forced=(*unit.flags.forced, main))
            again[unit] = replace(unit, flags=flags, covered=tuple(candidates))

    def better(first: Result, second: Result) -> Result:
        return second if first.outcome.failure and not second.outcome.failure else first

    return _run_again(runner, "Checking headers", results, again, better)


def _implementations(plan: BuildPlan, results: Sequence[Result]) -> list[Unit]:
    """The single-header libraries that were included, but never with their code switched on."""
    content, done = plan.includes.sources.content, {result.unit.path for result in results}

    def defines(result: Result, header: str, name: str) -> bool:
        files = filter(plan.includes.owns, result.outcome.includes)
        return any(
            macro.partition("=")[0] == f"-D{name}" for macro in result.unit.flags.macros
        ) or any(name in macros.defined_in(content(path)) for path in files if path != header)

    units = []
    for header in sorted(plan.headers.keys() & _included(results) - done):
        if names := macros.implementation_macros(header, content(header)):
            users = [r for r in results if r.outcome.analysis and header in r.outcome.includes]
            if not any(defines(result, header, name) for result in users for name in names):
                is_named = header in plan.selection.named
                units.append(replace(plan.header_unit(header), is_optional=not is_named))
    return units


def _with_orphans(
    includes: IncludeGraph, runner: UnitRunner, results: list[Result]
) -> list[Result]:
    """Check a unit again if it includes a header that no unit analysed.

    That happens when the unit that the header was given to failed, or left it out under an #if.
    """
    analysed = [result for result in results if result.outcome.analysis]
    answered = {
        (path, result.target)
        for result in analysed
        for path in set(filter(includes.owns, result.outcome.includes)) - {*result.unit.covered}
    }
    again: dict[Unit, Unit] = {}
    for result in analysed:
        included = {*result.outcome.includes} & {*result.unit.covered}
        if orphans := {path for path in included if (path, result.target) not in answered}:
            answered.update((path, result.target) for path in orphans)
            unit = again.get(result.unit, result.unit)
            covered = tuple(path for path in unit.covered if path not in orphans)
            again[result.unit] = replace(unit, covered=covered)
    return _run_again(runner, "Checking headers", results, again, lambda _, second: second)


def _with_templates(
    includes: IncludeGraph, runner: UnitRunner, results: list[Result]
) -> list[Result]:
    """Check a few units again, with calls to the templates that no unit compiled."""
    idle, users = idle_templates(includes, results), defaultdict(list)
    for result in (result for result in results if result.outcome.analysis):
        for path in idle.keys() & result.outcome.includes:
            users[path].append(result)
    again: dict[Unit, Unit] = {}
    for path in sorted(idle, key=lambda path: len(users[path])):
        chosen = max(users[path], key=lambda result: _fitness(result, path, again)).unit
        unit, lines = again.get(chosen, chosen), ((path, last) for _, last in idle[path])
        again[chosen] = replace(unit, templates=(*unit.templates, *lines))

    def better(first: Result, second: Result) -> Result:
        """If none could be instantiated the first outcome stands, and `coverage` lists them."""
        inactive = replace(first.outcome, inactive_templates=second.outcome.inactive_templates)
        return second if second.outcome.analysis else replace(first, outcome=inactive)

    return _run_again(runner, "Checking templates", results, again, better)


def _with_endings(runner: UnitRunner, results: list[Result]) -> list[Result]:
    """Check a unit again if it has `if (n > MAX) fatal()`, and only another shows that to exit."""
    analysed = [(r.unit, r.outcome.analysis) for r in results if r.outcome.analysis]
    endings = never_returning([summary for _, summary in analysed])
    called = defaultdict[Unit, set[str]](set)
    for unit, summary in analysed:
        called[unit].update(*(endings.intersection(f.handlers) for f in summary.functions.values()))
    again = {u: replace(u, endings=tuple(sorted(names))) for u, names in called.items() if names}

    def better(first: Result, second: Result) -> Result:
        return second if second.outcome.analysis else first

    return _run_again(runner, "Checking calls that never return", results, again, better)


def _run_again(
    runner: UnitRunner,
    label: str,
    results: Sequence[Result],
    again: Mapping[Unit, Unit],
    better: Callable[[Result, Result], Result],
) -> list[Result]:
    """`again` gives some units in another form, and `better` chooses between the two results."""
    more = {(r.unit, r.target): r for r in runner.run(label, list(again.values()))}
    return [better(r, more[again[r.unit], r.target]) if r.unit in again else r for r in results]


def _fitness(result: Result, path: str, chosen: Collection[Unit]) -> tuple[bool, bool, bool, int]:
    """How well a unit suits for instantiating a file's templates: best if it uses some already."""
    lines = result.outcome.analysis.function_lines.get(path, ()) if result.outcome.analysis else ()
    return result.unit.flags.language == "c++", bool(lines), result.unit in chosen, len(lines)


def _headers_except(plan: BuildPlan, done: Collection[str]) -> list[Unit]:
    unwanted = {*done, *included_by_skipped(plan)}
    return [plan.header_unit(path) for path in plan.headers if path not in unwanted]


def _named_by(plan: BuildPlan, units: Sequence[Unit]) -> set[str]:
    reaches = (plan.includes.reach(unit.path, unit.flags) for unit in units)
    return {plan.includes.real(path) for reach in reaches for path in reach.files[1:]}


def _outermost(plan: BuildPlan, headers: Sequence[Unit]) -> list[Unit]:
    """Those that no other includes, since an included header may not compile alone.

    Of headers that include each other, the one with the most includes stands for all.
    """
    graph = plan.includes
    reach = {unit.path: _named_by(plan, [unit]) for unit in headers}
    rank = {path: (len(graph.names(path)), path) for path in reach}
    nested = {
        inner
        for outer, inners in reach.items()
        for inner in inners & reach.keys()
        if outer not in reach[inner] or rank[outer] > rank[inner]
    }
    return [unit for unit in headers if unit.path not in nested]


def _included(results: Sequence[Result]) -> set[str]:
    """The files that the units which compiled include, apart from those units themselves."""
    return {path for r in results if not r.outcome.failure for path in r.outcome.includes[1:]}
