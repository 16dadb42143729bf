"""Compiles one unit in the ways that checking it needs, and remembers each result."""

import enum
import itertools
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

from opcheck.sizes.clang import compiler, configured, overlay
from opcheck.sizes.clang.compiler import Compiled, CompileError, CompileRole, Passage
from opcheck.sizes.clang.preamble import changes_widths
from opcheck.sizes.clang.preamble_cache import PreambleCache
from opcheck.sizes.project.includes import IncludeGraph
from opcheck.sizes.project.request import Unit
from opcheck.sizes.targets import Target

NOT_COMPILED = Compiled(None, (), ())


class Emit(enum.Enum):
    """Ways to have unused functions compiled, the best first."""

    MARKED = enum.auto()
    ALL = enum.auto()
    USED = enum.auto()


@dataclass(frozen=True)
class Workshop:
    """What the units of one run share."""

    includes: IncludeGraph
    store: overlay.OverlayStore
    preambles: PreambleCache
    allocators: tuple[str, ...]


@dataclass(frozen=True)
class BuildPair:
    own: Compiled
    reference: Compiled
    emit: Emit


def _is_unaffected_by_marks(compiled: Compiled) -> bool:
    """Whether it fails in a way that no choice of `Emit` mends."""
    first = next(iter(compiled.errors), None)
    # With notes it may lie in a template, which only an unused function instantiates.
    return bool(first and first.lacks_declaration and not first.notes)


class UnitBuilder:
    """It writes only into `folder` and the workshop's store."""

    def __init__(self, unit: Unit, workshop: Workshop, folder: Path) -> None:
        self._unit = unit
        self._workshop = workshop
        self._folder = folder
        self._compiled: dict[tuple[Target, CompileRole, Emit, bytes], Compiled] = {}
        self._precompiled: dict[tuple[Target, CompileRole, Emit], Compiled] = {}
        self._numbers = itertools.count()
        self.deadline = time.monotonic()

    def best_pair(self, target: Target) -> BuildPair:
        """For the target and its reference, with as many unused functions as will compile."""

        def builds(pair: BuildPair) -> bool:
            return bool(pair.own.ir and (pair.reference.ir or not target.reference))

        marked = self.pair(target, Emit.MARKED)
        lacks_header = any(error.missing_header for error in marked.own.errors)
        if builds(marked) or lacks_header or _is_unaffected_by_marks(marked.own):
            return marked
        if not builds(used := self.pair(target, Emit.USED)):
            return marked if marked.own.ir and not used.reference.ir else used
        return everything if builds(everything := self.pair(target, Emit.ALL)) else used

    def pair(self, target: Target, emit: Emit, appendix: bytes = b"") -> BuildPair:
        own, reference = self.compile(target, CompileRole.TARGET, emit, appendix), NOT_COMPILED
        if target.reference and (own.ir or emit is Emit.USED or _is_unaffected_by_marks(own)):
            wide = target.reference.on(target.platform)
            reference = self.compile(wide, CompileRole.REFERENCE, emit, appendix)
            if reference.ir is None and target.sibling:  # As with NEON code, which x86 lacks.
                sibling = self.compile(target.sibling, CompileRole.REFERENCE, emit, appendix)
                reference = sibling if sibling.ir else reference
        return BuildPair(own, reference, emit)

    def compile(
        self, target: Target, role: CompileRole, emit: Emit, appendix: bytes = b""
    ) -> Compiled:
        """`appendix` is C++ code to follow the unit's own."""
        key = (target, role, emit, appendix)
        if key not in self._compiled:
            self._compiled[key] = (
                self._append(*key) if appendix else self._build(target, role, emit, ".ll")
            )
        return self._compiled[key]

    def preprocess(self, target: Target) -> list[Passage]:
        command = [*compiler.parse_flags(self._unit, target), *self._overlay(target, Emit.USED)]
        return compiler.preprocess(command, self._folder, self.deadline)

    def _build(self, target: Target, role: CompileRole, emit: Emit, suffix: str) -> Compiled:
        """Compile the unit to IR, or for the suffix .pch to a precompiled header."""
        unit, preambles, output = self._unit, self._workshop.preambles, self._new_file(suffix)
        command = [*compiler.parse_flags(unit, target), *self._options(target, role, emit)]
        run = compiler.precompile if suffix == ".pch" else compiler.run_clang
        preamble = (
            preambles.find(unit, target, role, self.deadline) if emit is Emit.MARKED else None
        )
        if preamble is None:
            return run(command, output, self.deadline)
        try:
            quick = compiler.run_after(preamble.path, command, output, self.deadline)
        except CompileError:
            quick = NOT_COMPILED
        # A header that is missing is not the preamble's doing. Any other error may be.
        is_settled = quick.ir or any(error.missing_header for error in quick.errors)
        if is_settled and not changes_widths(quick.includes, self._workshop.includes):
            return replace(quick, includes=(*quick.includes, *preamble.includes))
        if not quick.ir and not any(error.place for error in quick.errors):
            preambles.discard(preamble)
        return run(command, output, self.deadline)

    def _append(self, target: Target, role: CompileRole, emit: Emit, appendix: bytes) -> Compiled:
        """The unit is precompiled once, so that trying another appendix costs little."""
        if (key := (target, role, emit)) not in self._precompiled:
            self._precompiled[key] = self._build(*key, ".pch")
        if not (first := self._precompiled[key]).ir:
            return first
        command = [
            *compiler.base_command(self._unit.flags, target),
            *self._options(target, role, emit),
            *("-fno-access-control", "-ferror-limit=0"),  # It calls private members too.
            *("-x", "c++", self._workshop.store.path_of(appendix)),
        ]
        rest = compiler.run_after(first.ir, command, self._new_file(".ll"), self.deadline)
        return Compiled(rest.ir, (*first.diagnostics, *rest.diagnostics), first.includes)

    def _new_file(self, suffix: str) -> Path:
        return self._folder / f"{next(self._numbers)}{suffix}"

    def _options(self, target: Target, role: CompileRole, emit: Emit) -> list[str]:
        return [
            *compiler.role_flags(self._unit.flags, role),
            *self._overlay(target, emit),
            *(["-femit-all-decls"] if emit is Emit.ALL else ()),
        ]

    def _overlay(self, target: Target, emit: Emit) -> list[str]:
        unit, graph = self._unit, self._workshop.includes
        reach, sources = graph.reach(unit.path, unit.flags), graph.sources
        copies = overlay.with_warnings(unit.flags, sources) if emit is Emit.MARKED else {}
        covered = set(unit.covered)
        inner = {
            n for p in reach.files for n in overlay.inner_includes(sources.content(p)).values()
        }
        for path in reach.files:
            is_inner = path != unit.path and os.path.basename(path) in inner
            content = original = sources.content(path)
            if content and emit is Emit.MARKED and graph.real(path) not in covered and not is_inner:
                content = sources.derived(path, overlay.keep_functions)
            content = configured.header_for_target(path, content)
            if (content := overlay.as_platform(content, target.platform)) != original:
                copies[path] = content
        return self._workshop.store.flags(copies | overlay.library_copies(unit, target, graph))
