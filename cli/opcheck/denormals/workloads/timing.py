"""Is it slow here? Rounds in which every mode makes the same calls, in a random order."""

import random
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from opcheck.denormals.ratios import Outcome, Ratio, paired_ratio
from opcheck.denormals.workloads.log import READ_SUBNORMAL, UNDERFLOWED, Trace
from opcheck.denormals.workloads.results import Result
from opcheck.denormals.workloads.sessions import FLUSHED, IEEE, Session, Workload
from opcheck.progress import Progress

LEAST_ROUNDS = 8
"""The fewest that give an interval."""

# Each look at the interval is a chance to stop on a fluke, so there are only a few.
_LOOKS = (11, 21, 41, 81)
_BATCH_SECONDS = 0.02
_PROGRAM_RESULTS = 6


@dataclass(frozen=True)
class Limit:
    """Seconds for the rounds. They may run on to `most` for the sake of having an interval."""

    usual: float
    most: float


@dataclass
class Runs:
    """What one mode did."""

    seconds: list[float] = field(default_factory=list)
    """For one call, in each round."""
    first: list[Result] = field(default_factory=list)
    """Results of a first call."""
    last: Result | None = None
    """The result after the whole schedule, where state carries over between calls."""
    traces: list[Trace] = field(default_factory=list)
    unseen_share: float = 0.0


@dataclass(frozen=True)
class Experiment:
    runs: dict[str, Runs]
    schedule: tuple[int, ...]
    """The calls in each batch, warm-up included."""
    seconds: float
    load_seconds: float

    def ratio(self, mode: str) -> Ratio:
        return paired_ratio(self.runs[mode].seconds, self.runs[FLUSHED].seconds)

    @property
    def met_subnormals(self) -> bool:
        return any(_flags_raised(runs.traces) for runs in self.runs.values())


def _flags_raised(traces: Sequence[Trace]) -> bool:
    flags = READ_SUBNORMAL | UNDERFLOWED
    return any(sample.state & flags for trace in traces for sample in trace.samples)


class _Rounds:
    def __init__(self, workload: Workload, sessions: dict[str, Session]) -> None:
        self.workload = workload
        self.sessions = sessions
        self.runs = {mode: Runs() for mode in sessions}
        self.schedule: list[int] = []
        self.start = time.monotonic()
        self.latest_seconds = 0.0

    def play(self, calls: int, *, shuffled: bool = True) -> dict[str, float]:
        began = time.monotonic()
        order = list(self.sessions)
        if shuffled:
            random.shuffle(order)
        seconds = {mode: self.sessions[mode].run(calls) / calls for mode in order}
        self.schedule.append(calls)
        if len(self.schedule) <= (_PROGRAM_RESULTS if self.workload.is_program else 1):
            for mode, session in self.sessions.items():
                self.runs[mode].first.append(session.result())
        self.latest_seconds = time.monotonic() - began
        return seconds

    def has_time(self, limit: float) -> bool:
        return time.monotonic() - self.start + self.latest_seconds <= limit

    def warm_up(self, limit: Limit) -> tuple[int, dict[str, float]]:
        """Returns how many calls fill a batch, and the latest timings."""
        # IEEE goes first, so that a workload which always fails is not blamed on flushing.
        seconds = self.play(1, shuffled=False)
        calls = 1
        while not self.workload.is_program and self.has_time(limit.usual / 2):
            seconds = self.play(calls)
            wanted = int(_BATCH_SECONDS / max(seconds.values()))
            if wanted < 2 * calls:
                break
            calls = min(wanted, 8 * calls)
        return calls, seconds

    def is_settled(self, rounds: int) -> bool:
        if rounds not in _LOOKS:
            return False
        baseline = self.runs[FLUSHED].seconds
        ratios = [paired_ratio(runs.seconds, baseline) for runs in self.runs.values()]
        if rounds == _LOOKS[-1] or all(r.outcome != Outcome.INCONCLUSIVE for r in ratios):
            return True
        # With no subnormal in sight, more rounds would only measure the machine's noise.
        return not any(_flags_raised(session.traces()) for session in self.sessions.values())


def experiment(
    workload: Workload, modes: Sequence[str], limit: Limit, progress: Progress
) -> Experiment:
    with ExitStack() as stack, progress(f"Timing {' and '.join(modes)}", None) as advance:
        began = time.monotonic()
        ordered = sorted(modes, key=lambda mode: mode != IEEE)
        rounds = _Rounds(workload, {m: stack.enter_context(workload.open(m)) for m in ordered})
        calls, warm = rounds.warm_up(limit)
        count = 0
        while not rounds.is_settled(count) and rounds.has_time(
            limit.most if count < LEAST_ROUNDS else limit.usual
        ):
            seconds = rounds.play(calls)
            for mode, runs in rounds.runs.items():
                runs.seconds.append(seconds[mode])
            # A state that decays can make each call many times slower than in the warm-up.
            calls = max(1, min(calls, int(2 * _BATCH_SECONDS / max(seconds.values()))))
            count += 1
            advance()
        for mode, session in rounds.sessions.items():
            runs = rounds.runs[mode]
            runs.seconds = runs.seconds or [warm[mode]]
            runs.traces = session.finish()
            runs.last = None if workload.is_program else session.result()
            runs.unseen_share = session.unseen_share()
        spent = time.monotonic() - rounds.start
        return Experiment(rounds.runs, tuple(rounds.schedule), spent, rounds.start - began)


def replay(workload: Workload, mode: str, schedule: Sequence[int]) -> Result:
    """The result of making these calls again, from the initial state."""
    with workload.open(mode) as session:
        for calls in schedule:
            session.run(calls)
        return session.result()
