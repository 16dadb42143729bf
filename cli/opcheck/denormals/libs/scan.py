"""scan-libs: from paths and module names to a report."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from opcheck import inputs
from opcheck.denormals.libs import importing, packages, sources
from opcheck.denormals.libs.dependencies import Libraries
from opcheck.denormals.libs.elf import NotALibraryError
from opcheck.denormals.libs.findings import Culprit, finding, import_key
from opcheck.denormals.libs.sources import LibraryFile, Listing
from opcheck.denormals.libs.startup import examine
from opcheck.denormals.libs.tracing.reach import can_set_mode
from opcheck.errors import OpcheckError
from opcheck.process import Worker, find_interpreter, require_linux
from opcheck.progress import Advance, Progress
from opcheck.report import Extent, Key, Report, Row, Table, Unchecked, coverage, display_path


@dataclass
class _Results:
    culprits: list[Culprit] = field(default_factory=list)
    libraries: dict[Key, Row] = field(default_factory=dict)
    imports: dict[Key, Row] = field(default_factory=dict)


def scan_libs(
    paths: Sequence[Path],
    modules: Sequence[str],
    *,
    python: str | None,
    timeout: float,
    progress: Progress,
) -> Report:
    if modules or not paths:
        require_linux("scan-libs --import" if modules else "scan-libs on a Python environment")
    interpreter, results, searched, notices = find_interpreter(python), _Results(), paths, []
    if not paths and not modules:
        with Worker(importing.WORKER, python=interpreter) as worker:
            environment = worker.ask({}, timeout=timeout).body
        searched = [Path(folder) for folder in environment["folders"]]
        notices.append(f"No path was given: scanning the environment {environment['prefix']}")
    with progress("Looking for libraries", None):
        listing = sources.find(searched)
    with progress("Reading libraries", len(listing.sources)) as advance:
        _scan(listing, results, advance)
    if not (results.libraries or listing.unchecked):
        _refuse_empty_scan(paths, listing)
    with progress("Importing", len(set(modules))) as advance:
        for module in dict.fromkeys(modules):
            with listing.accounting_for(import_key(module)):
                _import(module, interpreter, timeout, results)
            advance()
    tables = (
        Table("imports", "Imports", tuple(results.imports.values()), detail=True),
        Table("libraries", "Libraries", tuple(results.libraries.values()), detail=True),
        coverage([*listing.limits, *_possible_writers(results)]),
    )
    return Report(
        command="scan-libs",
        findings=tuple(map(finding, results.culprits)),
        tables=tuple(table for table in tables if table.rows),
        unchecked=tuple(listing.unchecked),
        extent=Extent(
            checked=(*results.libraries, *results.imports),
            searched=tuple(display_path(path) for path in searched if os.path.isdir(path)),
        ),
        notices=tuple(notices),
        conclusion=_conclusion(results, listing),
    )


def _scan(listing: Listing, results: _Results, advance: Advance, *, in_wheel: bool = False) -> None:
    libraries = Libraries(source.path for source in listing.sources)
    # A library often has several names. Report the file itself, not a link to it.
    queue = sorted(listing.sources, key=lambda source: os.path.islink(source.path))
    listed, seen = len(queue), set()
    for index, source in enumerate(queue):
        if (real := os.path.realpath(source.path)) not in seen:
            seen.add(real)
            ignored = () if source.claimed else (NotALibraryError,)
            with listing.accounting_for(source.label), suppress(*ignored):
                if source.is_wheel:
                    with sources.unpacked(source, listing) as members:
                        _scan(members, results, lambda: None, in_wheel=True)
                else:
                    for path in () if in_wheel else libraries.bundled(source.path):
                        queue.append(LibraryFile(path, Key(file=display_path(path)), claimed=True))
                    _scan_library(source, libraries, results)
        if index < listed:
            advance()


def _refuse_empty_scan(paths: Sequence[Path], listing: Listing) -> None:
    """A scan that judged no library must not pass, unless it opened a pure-Python wheel."""
    if listing.limits:
        reason = "no library was judged, as only x86-64 and AArch64 ELF libraries can be"
    elif any(source.is_wheel for source in listing.sources):
        return
    else:
        reason = "it holds no shared library or wheel"
    listing.unchecked += [Unchecked(display_path(path), reason) for path in paths]


def _scan_library(source: LibraryFile, libraries: Libraries, results: _Results) -> None:
    images = libraries.with_dependencies(source.path)
    if flush := examine(images):
        package = source.package or packages.owner(source.path)
        results.culprits.append(Culprit(source.label, package, flush.modes, flush))
    mode = "+".join(flush.modes) if flush else "ieee"
    row = {"library": str(source.label), "arch": images[0].machine, "mode": mode}
    results.libraries[source.label] = {**row, "writes": can_set_mode(images[0])}


def _import(module: str, python: str, timeout: float, results: _Results) -> None:
    culprits, loaded, failure = importing.check_import(module, python, timeout)
    results.culprits += culprits
    if failure:
        raise OpcheckError(f"the import raised {failure}")
    modes = {mode for culprit in culprits for mode in culprit.modes}
    mode = "+".join(sorted(modes, reverse=True)) or "ieee"
    results.imports[import_key(module)] = {"module": module, "libraries": loaded, "mode": mode}


def _possible_writers(results: _Results) -> list[tuple[str, str]]:
    """Libraries that can write the mode but have no finding. Most are fine, so they share a row."""
    writers = [key for key, r in results.libraries.items() if r["writes"] and r["mode"] == "ieee"]
    names = inputs.first_few([os.path.basename(str(writer)) for writer in writers])
    reason = "has code that changes the mode, but none was seen to leave flushing on at load"
    return [(names, reason)] if writers else []


def _conclusion(results: _Results, listing: Listing) -> str:
    sentences = []
    if total := len(results.libraries):
        flushing = sum(row["mode"] != "ieee" for row in results.libraries.values())
        libraries = "1 library" if total == 1 else f"{total:,} libraries"
        sentences.append(
            f"Loading turns flushing on in {flushing:,} of {libraries}."
            if flushing
            else f"Read {libraries}, and found no start-up code that turns flushing on. A static "
            "scan cannot see every path: --import MODULE tests a real import."
        )
    for is_clean, outcome in ((False, "turns flushing on"), (True, "leaves flushing off")):
        rows = results.imports.values()
        names = [str(row["module"]) for row in rows if (row["mode"] == "ieee") == is_clean]
        sentences += [f"Importing {inputs.first_few(names)} {outcome}."] if names else []
    if results.culprits:
        sentences.append(
            "With flushing on, all code on the thread treats subnormals as zero, which can change "
            "its results. Replace the library, or restore the mode after loading it."
        )
    return " ".join(sentences) or ("" if listing.unchecked else "There are no shared libraries.")
