"""Checks one unit for one target: compiles it for both widths, compares, and analyses."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opcheck.sizes import toolchain
from opcheck.sizes.clang import diagnostics, failures, macro_names
from opcheck.sizes.clang.builds import BuildPair, Emit, UnitBuilder, Workshop
from opcheck.sizes.clang.compiler import Compiled, CompileError, CompileRole
from opcheck.sizes.clang.diagnostics import Diagnostic
from opcheck.sizes.clang.instantiating import with_templates
from opcheck.sizes.clang.outcome import Outcome
from opcheck.sizes.clang.worker import AnalysisError, AnalysisJob, AnalysisWorker
from opcheck.sizes.project import macros
from opcheck.sizes.project.request import Unit
from opcheck.sizes.sources import without_comments
from opcheck.sizes.summaries import Place
from opcheck.sizes.targets import Target

_ASSEMBLY = re.compile(rb' asm [a-z ]*"[^"]')
_NAMES_A_PLATFORM = re.compile(r"(?i)platform|system|\bOS\b|windows|posix|linux")


class UnitChecker:
    """Holds what the targets of one unit share."""

    def __init__(self, unit: Unit, workshop: Workshop, folder: Path) -> None:
        self._unit = unit
        self._is_own = workshop.includes.owns
        self._sources = workshop.includes.sources
        self._allocators = workshop.allocators
        self._builder = UnitBuilder(unit, workshop, folder)

    def outcome(self, target: Target, worker: AnalysisWorker, timeout: float) -> Outcome:
        self._builder.deadline = time.monotonic() + timeout
        try:
            return self._check(target.on(self._unit.flags.platform), worker)
        except TimeoutError:
            return Outcome(failure=f"not done after {timeout:g} s: raise --timeout")
        except CompileError as error:
            return Outcome(failure=str(error))
        except AnalysisError as error:
            return Outcome(failure=f"the analysis {error}")

    def _check(self, target: Target, worker: AnalysisWorker) -> Outcome:
        if not self._unit.templates:
            return self._analyse(target, self._builder.best_pair(target), worker)
        passages = self._builder.preprocess(target)
        own = [passage for passage in passages if self._is_own(passage.path)]
        pair, inactive = with_templates(self._unit, self._builder, target, own)
        if pair is None:  # The list of files is for the cache.
            files = (p.path for p in passages if not toolchain.is_bundled(p.path))
            includes = tuple(dict.fromkeys((self._unit.path, *files)))
            return Outcome(includes=includes, inactive_templates=inactive)
        return replace(self._analyse(target, pair, worker), inactive_templates=inactive)

    def _analyse(self, target: Target, pair: BuildPair, worker: AnalysisWorker) -> Outcome:
        own, reference = pair.own, pair.reference
        includes = tuple(dict.fromkeys((self._unit.path, *own.includes, *reference.includes)))
        outcome = replace(self._compare(target, pair), includes=includes, platform=target.platform)
        if own.ir is None:
            return outcome
        job = AnalysisJob(
            own.ir,
            reference.ir,
            frozenset(filter(self._is_own, includes)),
            bool(target.reference),
            self._allocators,
            frozenset(self._unit.covered),
            self._unit.endings,
        )
        summary = macro_names.with_headers(
            worker.analyse(job, self._builder.deadline),
            self._sources,
            lambda: self._builder.preprocess(target),
        )
        return replace(outcome, analysis=summary)

    def _compare(self, target: Target, pair: BuildPair) -> Outcome:
        """What clang's diagnostics alone say."""
        own, reference, is_own = pair.own, pair.reference, self._is_own
        if own.ir is None:
            if name := failures.foreign_architecture(own, target):
                return Outcome(failure=f"it is written for {name}", is_foreign=True)
            if error := failures.blocking_error(own, reference, is_own):
                return failures.parse_failure(error, is_own)
        new = diagnostics.only_on_target(own.diagnostics, reference.diagnostics)
        found = [
            *diagnostics.width_warnings((d for d in new if d.flag in diagnostics.WANTED), is_own),
            *diagnostics.format_faults(own.diagnostics, reference.diagnostics, target, is_own),
        ]
        if reference.ir:
            unported = self._platform_errors(target, pair, [d for d in new if d.breaks_build])
            if error := next((d for d in unported if d.is_error), None):
                return failures.platform_failure(error, target, is_own)
            breaking = self._breaking(target, [d for d in new if d not in unported])
            breaking += self._assembly_errors(target, own)
            breaks = diagnostics.build_breaks(breaking, is_own, self._unit.path)
            probes = {each: self._host_probe(each.place) for each in breaks}
            if probes and all(probes.values()):
                first, probe = next(iter(probes.items()))
                return failures.configure_failure(probe, first.place, target)
            found += [each for each, probe in probes.items() if not probe]
        limit = ""
        if own.ir is None:
            found += diagnostics.width_warnings(self._truncations(target), is_own)
            limit = "only clang's warnings are known until it builds"
        elif target.reference and not reference.ir:
            limit = f"not compared with {target.reference.name}, for which it does not build"
        elif pair.emit is Emit.USED:
            limit = "its unused inline functions do not compile"
        return Outcome(diagnostics=tuple(found), limit=limit, is_blocked=own.ir is None)

    def _host_probe(self, place: Place) -> str:
        code = self._sources.derived(place.path, without_comments)
        return macros.host_probe_around(code, place.line)

    def _truncations(self, target: Target) -> list[Diagnostic]:
        """Those that clang warns of for the target alone."""
        warned = [
            self._builder.compile(each, CompileRole.TRUNCATIONS, Emit.USED).diagnostics
            if each
            else ()
            for each in (target, target.reference and target.reference.on(target.platform))
        ]
        return diagnostics.only_on_target(*warned)

    def _assembly_errors(self, target: Target, compiled: Compiled) -> list[Diagnostic]:
        """The first use, in inline assembly, of what only x86-64 has."""
        is_at_risk = target.is_x86 and target.pointer_bits == 32
        if not (is_at_risk and compiled.ir and _ASSEMBLY.search(compiled.ir.read_bytes())):
            return []
        errors = self._builder.compile(target, CompileRole.ASSEMBLY, Emit.USED).errors
        return [error for error in errors if "64-bit mode" in error.message][:1]

    def _platform_errors(
        self, target: Target, pair: BuildPair, errors: Sequence[Diagnostic]
    ) -> list[Diagnostic]:
        """Those that come from the target's platform, and not from its widths."""
        if target.is_windows and target.reference and not target.reference.is_windows:
            # No Windows has a 64-bit long to compare with, so the message must tell.
            return [d for d in errors if d.lacks_declaration or _NAMES_A_PLATFORM.search(d.message)]
        if not (errors and target.sibling):
            return []
        sibling = self._builder.compile(target.sibling, CompileRole.REFERENCE, pair.emit)
        from_widths = diagnostics.only_on_target(errors, sibling.diagnostics)
        return [error for error in errors if error not in from_widths]

    def _breaking(self, target: Target, new: Sequence[Diagnostic]) -> list[Diagnostic]:
        """The errors, and the warnings that the project's own flags make errors."""
        breaking = [d for d in new if d.breaks_build]
        settled = {f"-Werror={group}" for group in diagnostics.TOLERATED}
        is_strict = any("error" in w and w not in settled for w in self._unit.flags.warnings)
        if is_strict and len(breaking) < len(new):
            # Which warnings are errors, through all of clang's groups, is for clang to say.
            strict = self._builder.compile(target, CompileRole.STRICT, Emit.USED)
            warned = {(d.place, d.flag) for d in new if not d.breaks_build}
            breaking += [
                replace(d, flag=f"error,-W{d.flag}")
                for d in strict.errors
                if (d.place, d.flag) in warned
            ]
        return breaking
