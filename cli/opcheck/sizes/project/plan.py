"""The second stage of a plan: give each selected file its flags, or a reason to leave it out."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from opcheck.errors import OpcheckError
from opcheck.report import display_path
from opcheck.sizes.project.configuring import is_probe
from opcheck.sizes.project.database import CompileCommand
from opcheck.sizes.project.flags import Flags
from opcheck.sizes.project.guessing import guess_flags, nearness
from opcheck.sizes.project.includes import IncludeGraph
from opcheck.sizes.project.languages import is_header, is_source_code, language_of, other_language
from opcheck.sizes.project.macros import implementation_macros
from opcheck.sizes.project.request import Request, Unit
from opcheck.sizes.project.selection import FileGroup, Selection, select_files
from opcheck.sizes.sources import Sources


@dataclass(frozen=True)
class BuildPlan:
    selection: Selection
    includes: IncludeGraph
    extra: Flags
    units: tuple[Unit, ...]
    """The source files. Those that the database lacks are optional."""
    headers: Mapping[str, FileGroup]
    """Each is compiled alone only if no checked file includes it."""
    skipped: Mapping[str, str]
    """The reason for each file that goes under `coverage`."""
    unchecked: Mapping[str, str]

    def header_unit(self, path: str) -> Unit:
        """The header alone, with its implementation if it is a single-header library."""
        group = self.headers[path]
        is_optional = bool(group.entries) and path not in self.selection.named
        flags = guess_flags(path, group, self.extra, self.includes)
        names = implementation_macros(path, self.includes.sources.content(path))
        flags = replace(flags, macros=(*(f"-D{name}" for name in names), *flags.macros))
        return Unit(path, flags, True, is_optional)

    def includer_of(self, header: str) -> Unit | None:
        """The project's nearest source that includes a header, or else the nearest header."""
        group = self.headers[header]
        listed = {entry.path: entry for entry in group.entries if not entry.problem}
        paths = [path for path in listed or group.nearby if language_of(path) or is_header(path)]
        for path in sorted(paths, key=lambda path: (is_header(path), -nearness(path, header))):
            if path != header and self.selection.scope.is_own(path):
                if path in listed:
                    flags = _entry_flags(listed[path], self.extra)
                else:
                    flags = guess_flags(path, group, self.extra, self.includes)
                if header in map(os.path.realpath, self.includes.reach(path, flags).files):
                    return Unit(path, flags, is_header(path))
        return None


def make_plan(request: Request, sources: Sources) -> BuildPlan:
    selection = select_files(request, sources)
    _refuse_other_files(selection)
    includes = IncludeGraph(sources, selection.scope.is_own)
    units, headers = [], {}
    skipped = dict.fromkeys(selection.scope.unfollowed, "it links to more than the project")
    unchecked = {
        error.filename: f"cannot read the folder: {error.strerror}"
        for error in selection.scope.unreadable
    }
    for group in selection.groups:
        for entry in group.built:
            flags = _entry_flags(entry, request.flags)
            if entry.problem:
                unchecked[entry.path] = entry.problem
            elif flags.language in ("c", "c++") and not other_language(entry.path):
                units.append(Unit(entry.path, flags))
            elif not flags.language.endswith("-header"):
                skipped[entry.path] = other_language(entry.path) or "not C or C++"
        for path in group.others:
            if is_header(path):
                headers[path] = group
            elif language_of(path):
                if path not in selection.named and is_probe(path, sources):
                    skipped[path] = "CMake only tries it while it configures"
                    continue
                flags = guess_flags(path, group, request.flags, includes)
                is_unlisted = bool(group.entries) and path not in selection.named
                units.append(Unit(path, flags, is_optional=is_unlisted))
            elif path in selection.named or not _is_matlab(path, includes):
                skipped[path] = other_language(path) or "not C or C++"
    unchecked |= {path: skipped.pop(path) for path in sorted(selection.named & skipped.keys())}
    distinct = tuple({_without_exports(unit): unit for unit in units}.values())
    return BuildPlan(selection, includes, request.flags, distinct, headers, skipped, unchecked)


def _refuse_other_files(selection: Selection) -> None:
    """Refuse a run on nothing but files such as notes.txt. Beside code, they are unchecked."""
    others = [path for group in selection.groups for path in group.others]
    if selection.folders or any(group.built for group in selection.groups):
        return
    if not any(is_header(path) or is_source_code(path) for path in others):
        hint = ": give a compile database with -p" if others[0].endswith(".json") else ""
        raise OpcheckError(f"{display_path(others[0])} is not a C or C++ file{hint}")


def included_by_skipped(plan: BuildPlan) -> set[str]:
    """The headers that skipped files include, matched by file name as they have no flags."""
    by_name: dict[str, list[str]] = {}
    for header in plan.headers:
        by_name.setdefault(os.path.basename(header), []).append(header)
    pending = list(plan.skipped)
    for file in pending:
        for _, name in plan.includes.names(file):
            pending += by_name.pop(os.path.basename(name), [])
    return set(pending[len(plan.skipped) :]) - plan.selection.named


def _entry_flags(entry: CompileCommand, extra: Flags) -> Flags:
    language = entry.flags.language or language_of(entry.path) or ""
    if language_of(entry.path) and "cmake_pch" not in entry.path:
        language = language.removesuffix("-header").removesuffix("-module")
    return replace(entry.flags, language=language).extended(extra)


def _is_matlab(path: str, includes: IncludeGraph) -> bool:
    """MATLAB shares its suffix with Objective-C, but has no #include or #import."""
    return path.endswith(".m") and not includes.names(path)


def _without_exports(unit: Unit) -> Unit:
    """CMake builds a file for a shared library and a static one with only this macro between."""
    macros = tuple(macro for macro in unit.flags.macros if not macro.endswith("_EXPORTS"))
    return replace(unit, flags=replace(unit.flags, macros=macros))
