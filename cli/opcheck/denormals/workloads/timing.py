"""Times the modes in rounds. In each, every mode makes the same calls, in a random order.

The clock is CPU time. On a busy machine, the wait for a CPU varies by more than most slowdowns.
"""

import random
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from opcheck.denormals.ratios import Ratio, Timing, paired_ratio
from opcheck.denormals.workloads.log import RunTrace
from opcheck.denormals.workloads.pacing import MOST_STRETCH, TimeLimit, charged, next_batch
from opcheck.denormals.workloads.results import RunResult
from opcheck.denormals.workloads.sessions import FLUSHED, IEEE, Workload, WorkloadSession
from opcheck.progress import Advance, Progress

LEAST_ROUNDS = 8
"""The fewest rounds that give a 99% interval."""

# The rounds after which timing may stop. Each test is a chance of a false result, so they are few.
_LOOKS = (11, 21, 41, 81)
_BATCH_SECONDS = 0.02
_LEAST_SECONDS = 1e-9
"""Stands for a batch in which a coarse clock did not move."""


@dataclass(frozen=True)
class Runs:
    """The timings, results and samples of one mode."""

    seconds: list[float]
    """The CPU time of one call, in each round."""
    first_results: list[RunResult]
    last_result: RunResult
    traces: list[RunTrace]
    unseen_share: float


@dataclass(frozen=True)
class Experiment:
    runs: dict[str, Runs]
    calls: int
    """How many calls each mode made, warm-up included."""
    seconds: float
    load_seconds: float
    """The time that imports and warm-up calls took before the first round."""
    warmup: int

    def ratio(self, mode: str) -> Ratio:
        return paired_ratio(self.runs[mode].seconds, self.runs[FLUSHED].seconds)

    @property
    def met_subnormals(self) -> bool:
        return any(trace.flags_raised for runs in self.runs.values() for trace in runs.traces)


def _is_settled(sessions: Sequence[WorkloadSession], rounds: Sequence[dict[str, float]]) -> bool:
    if len(rounds) not in _LOOKS:
        return False
    flushed = [seconds[FLUSHED] for seconds in rounds]
    ratios = [paired_ratio([seconds[mode] for seconds in rounds], flushed) for mode in rounds[0]]
    if len(rounds) == _LOOKS[-1] or all(r.outcome != Timing.INCONCLUSIVE for r in ratios):
        return True
    # With no subnormal in sight, more rounds would only measure the machine's noise.
    return not any(trace.flags_raised for session in sessions for trace in session.traces())


def _time_rounds(
    sessions: list[WorkloadSession], limit: TimeLimit, is_program: bool, advance: Advance
) -> list[dict[str, float]]:
    """Each mode's time for one call, in each round. The first rounds warm up and size the batch."""
    start, spent = time.monotonic(), 0.0
    rounds: list[dict[str, float]] = []
    calls, is_warm = 1, False
    while not _is_settled(sessions, rounds):
        round_start = time.monotonic()
        batches = {session.mode: max(session.run(calls), _LEAST_SECONDS) for session in sessions}
        latest = {mode: seconds / calls for mode, seconds in batches.items()}
        now, working = time.monotonic(), sum(batches.values())
        elapsed = now - round_start
        cost = charged(elapsed, working, limit.stretch)
        spent += cost
        a_batch = charged(elapsed, working, MOST_STRETCH) / len(sessions)
        wanted = next_batch(calls, a_batch, _BATCH_SECONDS)
        if is_warm:
            rounds.append(latest)
            # A state that decays can make each call many times slower than in the warm-up.
            calls = min(calls, 2 * wanted)
        elif is_program or spent + cost > limit.usual / 2:
            is_warm = True
        elif wanted >= 2 * calls:
            calls = wanted
        else:
            is_warm = sessions[0].calls > 1
        has_enough = len(rounds) >= LEAST_ROUNDS and spent + cost > limit.usual
        if has_enough or now + elapsed - start > limit.most:
            return rounds or [latest]
        random.shuffle(sessions)
        advance()
    return rounds


def experiment(
    workload: Workload, modes: Sequence[str], limit: TimeLimit, warmup: int, progress: Progress
) -> Experiment:
    """The first round follows the order of `modes`, so a failure in every mode blames the first."""
    with ExitStack() as stack:
        began, sessions = time.monotonic(), []
        label = f"Making {warmup:,} calls again in each mode" if warmup else "Starting each mode"
        with progress(label, len(modes)) as advance:
            for mode in modes:
                sessions.append(stack.enter_context(workload.open(mode)))
                sessions[-1].skip_to(warmup)
                advance()
        start = time.monotonic()
        with progress("Timing with flushing off and on", None) as advance:
            rounds = _time_rounds(sessions, limit, workload.is_program, advance)
        runs = {
            session.mode: Runs(
                [seconds[session.mode] for seconds in rounds],
                session.first_results,
                session.result(),
                session.traces(final=True),
                session.unseen_share(),
            )
            for session in sessions
        }
        timed = Experiment(runs, sessions[0].calls, time.monotonic() - start, start - began, warmup)
        # The last run must be an IEEE one, and a call here saves starting a process for it.
        if IEEE in modes and workload.wrote_flushed and not workload.is_program:
            next(session for session in sessions if session.mode == IEEE).run(1)
        return timed
