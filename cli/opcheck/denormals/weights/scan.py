"""scan-weights: from paths to a report, and to a flushed copy if one is asked for."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from opcheck.denormals import inputs
from opcheck.denormals.weights import copies, judging, sources, tensors
from opcheck.denormals.weights.formats.reader import WorkerPool
from opcheck.denormals.weights.sources import WeightsFile
from opcheck.denormals.weights.tensors import Count, Exempt, SideFile, TensorResult, Unjudged
from opcheck.errors import OpcheckError
from opcheck.plurals import counted
from opcheck.process import find_interpreter
from opcheck.progress import Progress
from opcheck.report import Extent, Key, Report, Unchecked, coverage, display_path

_FLUSH = "Add --flush-to OUT to write a copy with them set to zero"

T = TypeVar("T")
Scanned = Mapping[WeightsFile, Sequence[TensorResult]]


def scan_weights(
    paths: Sequence[Path],
    *,
    flush_to: str | Path | None,
    force: bool,
    python: str | None,
    timeout: float,
    progress: Progress,
) -> Report:
    found = sources.find(paths)
    target = None if flush_to is None else copies.plan(flush_to, paths, found, force=force)
    with WorkerPool(find_interpreter(python), timeout) as workers:
        scanned, failures = _scan(found, workers, progress)
        # A side file, such as ONNX external data, belongs to its model whatever its name suggests.
        side_files = {os.path.abspath(side.path) for side in _all(SideFile, scanned)}
        found = [f for f in found if f in scanned or os.path.abspath(f.path) not in side_files]
        report = _report(paths, found, scanned, failures)
        if not target:
            return report
        if not _judged_something(scanned):
            notice = f"Nothing could be judged, so {target.path} was not written."
            return replace(report, notices=(notice,))
        with progress("Writing the copy", len(scanned)) as advance:
            left_out = copies.write(target, found, scanned, workers, advance)
    caution = ", once you have dealt with what is unchecked" if report.unchecked else ""
    return replace(
        report,
        findings=judging.findings(_counts(scanned), f"use {target.path}, in which they are zero"),
        notices=tuple(_copy_notices(target.path, found, scanned, left_out)),
        conclusion=judging.conclusion(_counts(scanned), f"Use {target.path} instead{caution}"),
    )


def _scan(
    found: Sequence[WeightsFile], workers: WorkerPool, progress: Progress
) -> tuple[Scanned, list[Unchecked]]:
    readers = {file: file.reader for file in found if file.reader}
    scanned, failures = {}, []
    with progress("Scanning", len(readers)) as advance:
        for file, reader in readers.items():
            try:
                with inputs.reading():
                    entries = reader(workers).scan(file.path)
                    scanned[file] = list(tensors.with_distinct_names(entries))
            except OpcheckError as error:
                failures.append(Unchecked(display_path(file.path), str(error)))
            advance()
    return scanned, failures


def _all(kind: type[T], scanned: Scanned) -> list[T]:
    return [entry for entries in scanned.values() for entry in entries if isinstance(entry, kind)]


def _counts(scanned: Scanned) -> judging.Counts:
    return {display_path(file.path): _all(Count, {file: scanned[file]}) for file in scanned}


def _judged_something(scanned: Scanned) -> bool:
    """A model of integers alone is judged. The integers beside float8 weights do not count."""
    return bool(_all(Count, scanned) or (_all(Exempt, scanned) and not _all(Unjudged, scanned)))


def _report(
    paths: Sequence[Path],
    found: Sequence[WeightsFile],
    scanned: Scanned,
    failures: Sequence[Unchecked],
) -> Report:
    limits = [(display_path(file.path), file.limit) for file in found if file.limit]
    unchecked = [Unchecked(display_path(f.path), f.refusal) for f in found if f.refusal]
    unchecked += failures
    checked, counts, is_judged = [], _counts(scanned), _judged_something(scanned)
    for file, entries in scanned.items():
        name = display_path(file.path)
        unjudged = [entry for entry in entries if isinstance(entry, Unjudged)]
        limits += [(f"{name}: {e.name}", e.reason) for e in unjudged if e.known_limit]
        faults = [Unchecked(f"{name}: {e.name}", e.reason) for e in unjudged if not e.known_limit]
        if not (is_judged or faults):
            faults = [Unchecked(name, "it holds no float16, bfloat16, float32 or float64 tensor")]
        unchecked += faults
        checked += [] if faults else [Key(file=name)]
    folders = tuple(display_path(path) for path in paths if os.path.isdir(path))
    return Report(
        command="scan-weights",
        findings=judging.findings(counts),
        tables=tuple(table for table in (*judging.tables(counts), coverage(limits)) if table.rows),
        unchecked=tuple(unchecked),
        extent=Extent(checked=tuple(checked), searched=folders),
        conclusion=judging.conclusion(counts, _FLUSH) if is_judged else "",
    )


def _copy_notices(
    copy: Path, found: Sequence[WeightsFile], scanned: Scanned, left_out: Sequence[Path]
) -> Iterator[str]:
    counts = _all(Count, scanned)
    kept = sum(count.subnormal for count in counts if judging.is_widened(count))
    values = counted(sum(count.subnormal for count in counts) - kept, "subnormal value")
    yield f"Wrote {copy} with {values} set to zero. This report describes the input."
    if kept:
        yield f"The copy keeps {counted(kept, 'subnormal float16 value')}, which cost no time."
    if unread := [file.path for file in found if file.refusal and file.relative]:
        yield f"Copied unchanged, without being read: {_listed(unread)}."
    if left_out:
        yield f"The copy leaves out {_listed(left_out)}."


def _listed(paths: Sequence[Path]) -> str:
    return inputs.first_few([display_path(path) for path in paths])
