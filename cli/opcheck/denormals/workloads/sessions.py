"""What the measurements need of a workload, whatever its kind."""

import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from opcheck.denormals.workloads.log import RunTrace
from opcheck.denormals.workloads.results import RunResult
from opcheck.errors import OpcheckError
from opcheck.report import Key

IEEE, FLUSHED = "ieee", "ftz+daz"
MOST_STRETCH = 5
_SKIP_SECONDS = 0.25


class WorkloadFailedError(OpcheckError):
    """The user's code raised, crashed or exited with an error."""

    def __init__(self, subject: Key, mode: str, how: str, calls: int = 1) -> None:
        super().__init__(f"{subject} {how}")
        self.mode = mode
        self.how = how
        self.calls = calls
        """It failed within this many calls of the initial state."""


def timed_out(subject: Key, mode: str, seconds: float) -> OpcheckError:
    when = "" if mode == IEEE else " with flushing on"
    return OpcheckError(f"{subject} did not finish in {seconds:g} s{when}: raise --timeout")


@dataclass(frozen=True)
class TimeLimit:
    """Seconds for a measurement. It runs on to `most` only if it has no answer by `usual`."""

    usual: float
    most: float
    stretch: float = 1
    """How many times as long it may take on a busy machine, to get the same work done."""


def charged(elapsed: float, working: float, stretch: float) -> float:
    """The seconds that count against a limit, of `elapsed` in which it had a CPU for `working`."""
    return max(min(working, elapsed), elapsed / stretch)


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


def next_batch(calls: int, seconds: float, wanted_seconds: float) -> int:
    """How many calls fill `wanted_seconds`, given that `calls` took `seconds`."""
    return max(1, min(8 * calls, int(wanted_seconds * calls / max(seconds, 1e-9))))


class Workload(Protocol):
    is_program: bool
    """Each call is a new process, and so starts from the same state."""
    is_model: bool
    """ONNX Runtime's option flushes it, so FTZ and DAZ cannot be tried one at a time."""
    subject: Key
    last_mode: str
    """The mode of the latest run, which wrote the files that the workload has left behind."""

    def open(
        self, mode: str, *, trapping: bool = False
    ) -> AbstractContextManager[WorkloadSession]: ...


def replay(workload: Workload, mode: str, calls: int) -> RunResult:
    """The result of making `calls` calls from the initial state."""
    with workload.open(mode) as session:
        session.skip_to(calls)
        return session.result()
