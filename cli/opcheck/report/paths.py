"""The files that findings name, as seen from somewhere other than the working directory."""

import functools
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from opcheck.report.findings import Finding, Location
from opcheck.report.model import Report
from opcheck.report.programs import program_name

_PROJECT_FILES = ("opcheck.toml", "pyproject.toml", "CMakeLists.txt", "setup.py", "README.md")
_MAX_PATH = 1024


def repository_root() -> Path | None:
    return next((f for f in (Path.cwd(), *Path.cwd().parents) if os.path.exists(f / ".git")), None)


def file_finder(folder: Path = Path()) -> Callable[[str], str]:
    """A function that gives the existing file that a subject or unit starts with, or "".

    A wheel's member is named as if the wheel were a folder.
    """
    is_file = functools.cache(lambda path: os.path.isfile(os.path.join(folder, path)))

    @functools.cache
    def leading_file(text: str) -> str:
        ends = [match.start() for match in re.finditer(r"[:!/ ]|\Z", text[:_MAX_PATH])]
        return next((text[:end] for end in reversed(ends) if is_file(text[:end])), "")

    return leading_file


def anchored(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Give each finding a place in the repository: its line, its file, or the project's file."""
    repository = repository_root()
    root = repository or Path.cwd()
    project = next((name for name in _PROJECT_FILES if os.path.isfile(root / name)), None)
    leading_file = file_finder()

    def inside(path: str) -> bool:
        return bool(path) and Path(os.path.abspath(path)).is_relative_to(root)

    def anchor(finding: Finding) -> Location | None:
        if (at := finding.location) and (repository is None or inside(at.path)):
            return replace(at, path=os.path.relpath(at.path, root))
        for path in map(leading_file, (finding.subject, finding.unit)):
            if inside(path):
                return Location(os.path.relpath(path, root), 0)
        return Location(project or "opcheck", 0)

    return tuple(replace(finding, anchor=anchor(finding)) for finding in findings)


def rooted_names(report: Report) -> dict[str, str]:
    """For servers that track a result by its name, whichever folder the run started in."""
    rebase = Rebaser(repository_root() or Path.cwd(), report.program)
    subjects = [finding.subject for finding in report.findings]
    subjects += [item.subject for item in report.unchecked]
    names = {name: rebase.text(name) for name in (*subjects, *report.checked)}
    return {name: rooted for name, rooted in names.items() if rooted != name}


class Rebaser:
    """Rewrites the paths in subjects and units so that they start from `folder`."""

    def __init__(self, folder: Path, program: Sequence[str] = ()) -> None:
        self.folder = folder
        self._leading_file = file_finder()
        # Absolute paths within this are the project's own, named from one of its subfolders.
        shared = Path(os.path.commonpath([folder, Path.cwd()]))
        self._project = folder if shared == shared.parent else shared
        self._typed = shlex.join(program)
        self._program = program_name(program, self.path) if program else ""

    def path(self, path: str) -> str:
        if not path or (os.path.isabs(path) and not Path(path).is_relative_to(self._project)):
            return path
        return os.path.relpath(path, self.folder)

    def text(self, text: str) -> str:
        if self._typed and (text == self._typed or text.startswith(f"{self._typed}: ")):
            return self._program + text.removeprefix(self._typed)
        if self._typed and text.endswith(run_by := f" ({self._typed})"):
            text = f"{text.removesuffix(run_by)} ({self._program})"
        path = self._leading_file(text)
        return self.path(path) + text[len(path) :]

    def source_of(self, finding: Finding) -> str:
        """The file of its line, or else the one that it is about, such as a checkpoint."""
        if at := finding.location:
            return self.path(at.path) if os.path.isfile(at.path) else ""
        return self.path(self._leading_file(finding.subject))
