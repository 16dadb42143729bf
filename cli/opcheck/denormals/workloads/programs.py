"""`-- PROGRAM ARG...`: a new process tree for each run."""

import functools
import os
import resource
import signal
import stat
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from opcheck import process
from opcheck.denormals.workloads.log import RunTrace
from opcheck.denormals.workloads.preload import Preload
from opcheck.denormals.workloads.result_files import collecting, stamps
from opcheck.denormals.workloads.results import RunResult
from opcheck.denormals.workloads.sessions import (
    IEEE,
    WorkloadFailedError,
    WorkloadSession,
    timed_out,
)
from opcheck.errors import OpcheckError
from opcheck.kernels.modes import MODES
from opcheck.report import Key, stored_command
from opcheck.report.programs import respelled

_RESULTS_KEPT = 6
_RUNS_WATCHED = 2
"""A file that changes during each of this many runs is taken to be the program's."""


def _why_not_loaded(program: str) -> str:
    with suppress(OSError, ELFError), open(process.find_program(program) or program, "rb") as file:
        if os.fstat(file.fileno()).st_mode & (stat.S_ISUID | stat.S_ISGID):
            return "it is set-uid or set-gid, so the loader ignores LD_PRELOAD"
        elf = ELFFile(file)
        if not any(elf.iter_segments("PT_INTERP")):
            return "it is statically linked; link it dynamically"
        if elf.elfclass == 32:
            return "it is a 32-bit program"
    return "it must be dynamically linked, for this CPU and this C library"


def _last_line(stderr: bytes) -> str:
    line = stderr[-2000:].decode(errors="replace").strip().rpartition("\n")[2]
    return f": {line[:300]}" if line else ""


@dataclass
class ProgramWorkload:
    argv: tuple[str, ...]
    library: Path
    timeout: float
    stdin: bytes = b""
    folder: Path = Path()
    result_files: Sequence[Path] = ()
    last_mode = IEEE
    is_program = True
    is_model = False

    def __post_init__(self) -> None:
        shown = stored_command(self.argv, self.folder)
        if self.folder != Path():
            shown = tuple(respelled(shown, os.path.abspath, self.folder))
        self.subject = Key(program=shown)

    def open(self, mode: str, *, trapping: bool = False) -> AbstractContextManager[WorkloadSession]:
        return nullcontext(_ProgramSession(self, mode, trapping))


class _ProgramSession(WorkloadSession):
    def __init__(self, program: ProgramWorkload, mode: str, trapping: bool) -> None:
        super().__init__(mode)
        self._program = program
        self._trapping = trapping
        self._traces: list[RunTrace] = []
        self._outputs: dict[str, bytes] = {}
        self._changed: list[set[str]] = []
        self._used_seconds = self._seen_seconds = 0.0

    def run(self, calls: int) -> float:
        if self.calls >= _RUNS_WATCHED:
            return sum(self._run_once() for _ in range(calls))
        look = functools.partial(stamps, self._program.folder, self._program.argv)
        before = look()
        seconds = sum(self._run_once() for _ in range(calls))
        self._changed.append({name for name, _ in look() - before})
        return seconds

    def _run_once(self) -> float:
        program = self._program
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        program.last_mode, written = self.mode, dict[str, bytes]()
        with (
            collecting(program.result_files, written),
            Preload(program.library, MODES[self.mode], trapping=self._trapping) as preload,
        ):
            done = process.run(
                program.argv,
                timeout=program.timeout,
                env=preload.environment,
                stdin=program.stdin,
                cwd=program.folder,
            )
            trace = preload.read()
        if not trace.processes:
            name = program.argv[0]
            raise OpcheckError(f"{name} did not load opcheck's library: {_why_not_loaded(name)}")
        if done.timed_out:
            raise timed_out(program.subject, self.mode, program.timeout)
        if done.status:
            how = process.describe_exit(done.status) + _last_line(done.stderr)
            if done.status == -signal.SIGFPE:
                how += " (if it works alone, it resets SIGFPE in a way that opcheck cannot follow)"
            raise WorkloadFailedError(program.subject, self.mode, how)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        user, system = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
        self._used_seconds += user
        self._seen_seconds += trace.cpu_seconds()
        self._traces.append(trace)
        self._outputs = ({"stdout": done.stdout} if done.stdout else {}) | written
        self.calls += 1
        if self.calls <= _RESULTS_KEPT:
            self.first_results.append(self.result())
        return user + system

    def result(self) -> RunResult:
        others = set.intersection(*self._changed or [set()]) - self._outputs.keys()
        return RunResult(self._outputs, (), tuple(self._outputs), tuple(sorted(others)))

    def traces(self, *, final: bool = False) -> list[RunTrace]:
        return self._traces

    def unseen_share(self) -> float:
        return max(0.0, 1 - self._seen_seconds / self._used_seconds) if self._used_seconds else 0.0
