"""scan-weights: from paths to a report, and to a flushed copy if one is asked for."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from opcheck import inputs
from opcheck.denormals.weights import copies, judging, sources, tensors
from opcheck.denormals.weights.formats.reader import WorkerPool
from opcheck.denormals.weights.sources import WeightsFile
from opcheck.denormals.weights.tensors import Count, Exempt, SideFile, Unjudged
from opcheck.errors import OpcheckError
from opcheck.plurals import counted
from opcheck.process import find_interpreter
from opcheck.progress import Advance, Progress
from opcheck.report import Extent, Key, Report, Unchecked, coverage, display_path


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
        with progress("Scanning", sum(bool(file.reader) for file in found)) as advance:
            found = [_scanned(file, workers, advance) for file in found]
        # A side file, such as ONNX external data, belongs to its model whatever its name suggests.
        side_files = {os.path.abspath(side.path) for file in found for side in file.all(SideFile)}
        found = [f for f in found if f.reader or os.path.abspath(f.path) not in side_files]
        if not target:
            return _report(paths, found)
        if not _judged_something(found):
            notice = f"Nothing could be judged, so {target.path} was not written."
            return replace(_report(paths, found), notices=(notice,))
        with progress("Writing the copy", sum(bool(file.reader) for file in found)) as advance:
            left_out = copies.write(target, found, workers, advance)
    notices = tuple(_copy_notices(target.path, found, left_out))
    return replace(_report(paths, found, target.path), notices=notices)


def _scanned(file: WeightsFile, workers: WorkerPool, advance: Advance) -> WeightsFile:
    """A checkpoint with its results, or with the reason that it has none."""
    if not file.reader:
        return file
    try:
        with inputs.reading():
            results = tensors.with_distinct_names(file.reader(workers).scan(file.path))
            return replace(file, results=tuple(results))
    except OpcheckError as error:
        return WeightsFile(file.path, None, refusal=str(error))
    finally:
        advance()


def _judged_something(found: Sequence[WeightsFile]) -> bool:
    """A model of integers alone is judged. The integers beside float8 weights do not count."""
    kinds = {type(result) for file in found for result in file.results}
    return Count in kinds or (Exempt in kinds and Unjudged not in kinds)


def _report(
    paths: Sequence[Path], found: Sequence[WeightsFile], copy: Path | None = None
) -> Report:
    limits = [(display_path(file.path), file.limit) for file in found if file.limit]
    unchecked = [Unchecked(display_path(f.path), f.refusal) for f in found if f.refusal]
    scanned = {display_path(file.path): file for file in found if file.reader}
    checked, is_judged = [], _judged_something(found)
    for name, file in scanned.items():
        unjudged = file.all(Unjudged)
        limits += [(f"{name}: {e.name}", e.reason) for e in unjudged if e.known_limit]
        faults = [Unchecked(f"{name}: {e.name}", e.reason) for e in unjudged if not e.known_limit]
        if not (is_judged or faults):
            faults = [Unchecked(name, "it holds no float16, bfloat16, float32 or float64 tensor")]
        unchecked += faults
        checked += [] if faults else [Key(file=name)]
    counts = {name: file.all(Count) for name, file in scanned.items()}
    folders = tuple(display_path(path) for path in paths if os.path.isdir(path))
    return Report(
        command="scan-weights",
        findings=judging.findings(counts, copy),
        tables=tuple(table for table in (*judging.tables(counts), coverage(limits)) if table.rows),
        unchecked=tuple(unchecked),
        extent=Extent(checked=tuple(checked), searched=folders),
        conclusion=judging.conclusion(counts, copy, is_complete=not unchecked) if is_judged else "",
    )


def _copy_notices(copy: Path, found: Sequence[WeightsFile], left_out: list[Path]) -> Iterator[str]:
    counts = [count for file in found for count in file.all(Count)]
    kept = sum(count.subnormal for count in counts if judging.is_widened(count))
    values = counted(sum(count.subnormal for count in counts) - kept, "subnormal value")
    yield f"Wrote {copy} with {values} set to zero. This report describes the input."
    if kept:
        yield f"The copy keeps {counted(kept, 'subnormal float16 value')}, which cost no time."
    if unread := [display_path(file.path) for file in found if file.refusal and file.relative]:
        yield f"Copied unchanged, without being read: {inputs.first_few(unread)}."
    if left_out:
        yield f"The copy leaves out {inputs.first_few([*map(display_path, left_out)])}."
