"""`-- PROGRAM ARG...`: a new process tree for each run."""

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

from opcheck import files, process
from opcheck.denormals.workloads.log import RunTrace
from opcheck.denormals.workloads.preload import Preload
from opcheck.denormals.workloads.result_files import collecting, stamps
from opcheck.denormals.workloads.results import RunResult
from opcheck.denormals.workloads.sessions import (
    IEEE,
    Workload,
    WorkloadFailedError,
    WorkloadSession,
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


@dataclass
class ProgramWorkload(Workload):
    argv: tuple[str, ...]
    library: Path
    timeout: float
    stdin: bytes = b""
    folder: Path = Path()
    result_files: Sequence[Path] = ()
    is_program = True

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
        self._program, self._trapping = program, trapping
        self._traces: list[RunTrace] = []
        self._outputs: dict[str, bytes] = {}
        self._changed: list[set[str]] = []
        self._user_seconds = 0.0

    def run(self, calls: int) -> float:
        folder, argv = self._program.folder, self._program.argv
        before = stamps(folder, argv) if self.calls < _RUNS_WATCHED else None
        seconds = sum(self._run_once() for _ in range(calls))
        if before is not None:
            self._changed.append({name for name, _ in stamps(folder, argv) - before})
        return seconds

    def _run_once(self) -> float:
        program = self._program
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        program.wrote_flushed, written = self.mode != IEEE, dict[str, bytes]()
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
            raise program.timed_out(self.mode)
        if done.status:
            line = files.decode(done.stderr[-2000:]).strip().rpartition("\n")[2][:300]
            how = process.describe_exit(done.status) + (f": {line}" if line else "")
            if done.status == -signal.SIGFPE:
                how += " (if it works alone, it resets SIGFPE in a way that opcheck cannot follow)"
            raise WorkloadFailedError(program.subject, self.mode, how)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        user, system = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
        self._user_seconds += user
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
        seen = sum(trace.cpu_seconds() for trace in self._traces)
        return max(0.0, 1 - seen / self._user_seconds) if self._user_seconds else 0.0
