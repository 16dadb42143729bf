"""Imports a module in a worker, and finds what changed the mode.

One worker imports, and records each step. If the mode ends up changed, a second loads the same
libraries one at a time, dependencies first, and so tells apart those that were loaded together.
"""

import linecache
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from opcheck.denormals.libs import packages
from opcheck.denormals.libs.dependencies import Libraries, start_order
from opcheck.denormals.libs.findings import Culprit
from opcheck.denormals.libs.startup import Flush, examine
from opcheck.errors import OpcheckError
from opcheck.process import Worker, WorkerLostError
from opcheck.report import Key, Location, display_path

WORKER = "scans.imports"


@dataclass(frozen=True)
class _ImportStep:
    path: str
    """The Python file or extension module that was running."""
    line: int | None
    libraries: dict[Path, tuple[Path, ...]]
    modes: list[str]
    """The modes that were on after the step."""


def check_import(module: str, python: str, timeout: float) -> tuple[list[Culprit], int, str | None]:
    """What turned flushing on, how many libraries were loaded, and what the import raised."""
    if not all(module.split(".")) or "/" in module:
        raise OpcheckError("not a module's name: give files and folders without --import")
    with Worker(WORKER, python=python) as worker:
        reply = worker.ask({"import": module}, timeout=timeout).body
    steps = [
        _ImportStep(path, line, start_order([*map(Path, files)]), modes)
        for path, line, files, modes in reply["steps"]
    ]
    libraries = Libraries(path for step in steps for path in step.libraries)
    loaded = [path for step in steps[1:] for path in step.libraries]
    if steps[0].modes:
        named = [path.name for path in steps[0].libraries if _static_flush(libraries, path)]
        cause = ", ".join(named) or "a .pth file, sitecustomize or the interpreter itself"
        raise OpcheckError(f"the interpreter flushes before it imports anything, through {cause}")
    culprits: list[Culprit] = []
    if steps[-1].modes:
        alone = _load_each(loaded, python, timeout)
        # What the package itself turned off again is no fault.
        last_clean = max(index for index, step in enumerate(steps) if not step.modes)
        for before, step in zip(steps[last_clean:], steps[last_clean + 1 :], strict=False):
            found = list(_flushing_libraries(step, alone, libraries, module))
            if not found and set(step.modes) - set(before.modes):
                found = [_flushing_step(step, libraries, module)]
            culprits += found
    return culprits, len(loaded), reply["failure"]


def _load_each(paths: Sequence[Path], python: str, timeout: float) -> dict[Path, list[str] | None]:
    """The modes that each library turns on, or None if it cannot be loaded alone."""
    modes = {}
    with suppress(WorkerLostError), Worker(WORKER, python=python) as worker:
        for path in paths:
            modes[path] = worker.ask({"load": str(path)}, timeout=timeout).body
    return modes


def _static_flush(libraries: Libraries, path: Path) -> Flush | None:
    with suppress(OpcheckError):
        return examine(libraries.with_dependencies(path))
    return None


def _flushing_libraries(
    step: _ImportStep, alone: dict[Path, list[str] | None], libraries: Libraries, module: str
) -> Iterator[Culprit]:
    opener = [Path(step.path)] if step.line is not None else []
    for path, chain in step.libraries.items():
        flush = None if alone.get(path) == [] else _static_flush(libraries, path)
        if modes := alone.get(path) or (flush and flush.modes):
            loaded_by = [display_path(link) for link in (*opener, *chain)]
            library, package = Key(file=display_path(path)), packages.owner(path)
            yield Culprit(library, package, modes, flush, module, loaded_by)


def _flushing_step(step: _ImportStep, libraries: Libraries, module: str) -> Culprit:
    """Blame an extension's init function or a line of Python, when no library is at fault."""
    path = Path(step.path)
    return Culprit(
        library=Key(file=display_path(path)) if step.path else Key(name=module),
        package=packages.owner(path),
        modes=step.modes,
        flush=None if step.line or not step.path else _static_flush(libraries, path),
        module=module,
        location=Location.of(path, step.line) if step.line else None,
        snippet=linecache.getline(step.path, step.line or 0).rstrip() or None,
    )
