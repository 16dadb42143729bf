"""What the measurements need of a workload, whatever its kind."""

import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from opcheck.denormals.workloads.log import RunTrace
from opcheck.denormals.workloads.pacing import next_batch
from opcheck.denormals.workloads.results import RunResult
from opcheck.errors import OpcheckError
from opcheck.report import Key

IEEE, FLUSHED = "ieee", "ftz+daz"
_SKIP_SECONDS = 0.25


class WorkloadFailedError(OpcheckError):
    """The user's code raised, crashed or exited with an error."""

    def __init__(self, subject: Key, mode: str, how: str, calls: int = 1) -> None:
        super().__init__(f"{subject} {how}")
        self.mode = mode
        self.how = how
        self.calls = calls
        """It failed within this many calls of the initial state."""


class WorkloadSession(ABC):
    """A workload from its initial state, in one mode."""

    def __init__(self, mode: str) -> None:
        self.mode = mode
        self.calls = 0
        self.first_results: list[RunResult] = []
        """Results of first calls: one for a callable, and one for each early run of a program."""

    @abstractmethod
    def run(self, calls: int) -> float:
        """Makes this many calls, and returns the CPU seconds of all their threads and children."""

    @abstractmethod
    def result(self) -> RunResult:
        """The result of the latest call."""

    @abstractmethod
    def traces(self, *, final: bool = False) -> list[RunTrace]:
        """What the threads have done so far. `final` adds the mode that each is left in."""

    @abstractmethod
    def unseen_share(self) -> float:
        """How much of the CPU time went to processes that did not load the preload library."""

    def log_position(self) -> int:
        """How far a callable's log has got, for `RunTrace.split`. A program has a log a run."""
        return 0

    def queued_seconds(self) -> float:
        """How long a callable's threads have waited for a CPU, in all."""
        return 0.0

    def skip_to(self, total: int) -> None:
        """Calls until `total` calls were made, in batches that stay well within the time limit."""
        batch = 1
        while (batch := min(batch, total - self.calls)) > 0:
            start = time.monotonic()
            self.run(batch)
            batch = next_batch(batch, time.monotonic() - start, _SKIP_SECONDS)


class Workload(ABC):
    subject: Key
    timeout: float
    is_program = False
    """Each call is a new process, and so starts from the same state."""
    is_model = False
    """ONNX Runtime's option flushes it, so FTZ and DAZ cannot be tried one at a time."""
    wrote_flushed = False
    """Whether any files that it has left behind come from a run with flushing on."""

    @abstractmethod
    def open(self, mode: str, *, trapping: bool = False) -> AbstractContextManager[WorkloadSession]:
        """Starts it from its initial state."""

    def replay(self, mode: str, calls: int) -> RunResult:
        """The result of making `calls` calls from the initial state."""
        with self.open(mode) as session:
            session.skip_to(calls)
            return session.result()

    def timed_out(self, mode: str) -> OpcheckError:
        when = f"in {self.timeout:g} s" + ("" if mode == IEEE else " with flushing on")
        return OpcheckError(f"{self.subject} did not finish {when}: raise --timeout")
