"""The verdicts, from measurements that are made up so that no CPU's speed matters."""

import itertools
import random
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from opcheck import progress
from opcheck.binary.symbolizer import Address
from opcheck.denormals.workloads import bench, threads, timing
from opcheck.denormals.workloads.judging import flushing, speed
from opcheck.denormals.workloads.log import (
    READ_SUBNORMAL,
    UNDERFLOWED,
    RecordKind,
    RunTrace,
    ThreadState,
    Trap,
)
from opcheck.denormals.workloads.results import RunResult
from opcheck.denormals.workloads.safety import compare
from opcheck.denormals.workloads.sampling import Sampling
from opcheck.denormals.workloads.sessions import Workload, WorkloadSession
from opcheck.denormals.workloads.shares import Profile, Share
from opcheck.denormals.workloads.sites import Exposure, SiteFinder
from opcheck.denormals.workloads.study import Settings, measure
from opcheck.kernels.modes import MODES
from opcheck.report import Key

POOL, DISPATCH = Address("/opt/libpool.so", 0), Address("/opt/libdispatch.so", 0)
KERNEL = Address("/opt/libkernel.so", 0x1000)


def ticks(count, tid=1, state=0, code=KERNEL):
    return [ThreadState(RecordKind.TICK, (0, tid), "", state, code, 0.0)] * count


class Scripted(Workload):
    """A workload whose clock says what it is told to."""

    subject, is_program, is_model = Key(name="scripted"), True, True

    def __init__(self, seconds, flags):
        self.seconds, self.flags, self.order = seconds, flags, []

    def open(self, mode, trapping=False):
        return nullcontext(ScriptedSession(self, mode))


class ScriptedSession(WorkloadSession):
    def __init__(self, workload, mode):
        super().__init__(mode)
        self.workload, self.first_results = workload, [self.result()]

    def run(self, calls):
        self.calls += calls
        self.workload.order.append(self.mode)
        return self.workload.seconds(self.mode)

    def traces(self, final=False):
        return [RunTrace(samples=ticks(50, state=MODES[self.mode] | self.workload.flags))]

    def result(self):
        return RunResult({})

    def unseen_share(self):
        return 0


def timed(penalty, noise, flags=READ_SUBNORMAL, budget=1000):
    # Each mode has its own noise, so that the shuffled order of the modes changes nothing.
    rngs = {mode: random.Random(mode) for mode in MODES}
    workload = Scripted(
        lambda mode: (penalty if mode == "ieee" else 1) * rngs[mode].uniform(1, 1 + noise), flags
    )
    study = measure(workload, Settings(progress.silent, budget, locate=False))
    return speed.judge(Key(name="scripted"), study), workload.order


def test_a_penalty_is_reported_with_its_interval():
    answer, _ = timed(3, 0.2)
    (finding,) = answer.findings
    assert finding.rule == "denormal-slowdown"
    assert 2.5 <= finding.evidence["low"] < finding.evidence["high"] <= 3.6


@pytest.mark.parametrize(("penalty", "noise"), [(1, 0), (1.04, 0.001), (1, 3)])
def test_noise_and_small_penalties_are_not(penalty, noise):
    assert timed(penalty, noise)[0].findings == []


def test_a_slower_process_that_meets_no_subnormal_is_not_blamed_on_them():
    answer, _ = timed(1.3, 0, flags=0)
    assert answer.findings == []
    assert "noise" in answer.sentence


@pytest.mark.parametrize(
    ("penalty", "busy", "blamed"),
    [(1.2, 30, False), (1.2, 50, False), (1.2, 200, True), (2, 30, True)],
)
def test_a_small_slowdown_needs_a_share_that_can_explain_it(penalty, busy, blamed):
    workload = Scripted(lambda mode: penalty if mode == "ieee" else 1, READ_SUBNORMAL)
    study = measure(workload, Settings(progress.silent, 1000, locate=False))
    traps = [Trap((0, 1), 3e-6, 3e-6, (KERNEL,), (), False)] * busy
    with SiteFinder() as finder:
        found = finder.exposure([RunTrace(samples=ticks(1000), traps=traps)])
    study.sampling = Sampling(1, 1, [], None, found, None)
    assert bool(speed.judge(Key(name="scripted"), study).findings) == blamed


def test_a_slower_process_that_flushes_by_itself_is_not_blamed_on_subnormals():
    workload = Scripted(lambda mode: 1.3 if mode == "ieee" else 1, MODES["ftz+daz"] | UNDERFLOWED)
    study = measure(workload, Settings(progress.silent, 1000, locate=False))
    study.sampling = Sampling(1, 1, [], None, Exposure([], Profile(50, 1e-6)), None)
    assert speed.judge(Key(name="scripted"), study).findings == []


@pytest.mark.parametrize(
    ("penalty", "noise", "flags", "budget", "settled"),
    [
        (3, 0, READ_SUBNORMAL, 1000, True),
        (1, 0, 0, 1000, True),
        (3, 0, READ_SUBNORMAL, 1e-9, False),
        (1.05, 3, READ_SUBNORMAL, 1000, False),
        (1, 0, READ_SUBNORMAL, 1000, False),
    ],
    ids=["slow", "repaired", "too few pairs", "unclear", "a CPU with no penalty"],
)
def test_only_an_answer_lets_a_baseline_drop_a_slowdown(penalty, noise, flags, budget, settled):
    answer = timed(penalty, noise, flags, budget)[0]
    assert (answer.unit, answer.is_settled) == (Key(name="scripted", code="timing"), settled)


def test_a_share_near_the_threshold_may_be_rare_next_time():
    assert [Share(1000, busy, 0).is_marginal for busy in (5, 15, 50)] == [True, True, False]


def test_a_run_that_judged_nothing_is_unchecked():
    swings = itertools.cycle([0.5, 2])
    noisy = Scripted(lambda mode: next(swings) if mode == "ieee" else 1, READ_SUBNORMAL)
    report = bench.to_report(bench.answer_questions(noisy, Settings(progress.silent, locate=False)))
    assert "could be judged" in report.unchecked[0].reason


@pytest.mark.parametrize(("budget", "pairs"), [(None, 39), (10, 9)])
def test_waiting_for_a_cpu_uses_up_only_a_budget_that_was_given(monkeypatch, budget, pairs):
    swings = itertools.cycle([0.1, 0.4])
    workload = Scripted(lambda mode: next(swings) if mode == "ieee" else 0.25, READ_SUBNORMAL)
    # Each run has a CPU for a quarter of a second, and waits as long again.
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=lambda: len(workload.order) / 2))
    study = measure(workload, Settings(progress.silent, budget, locate=False))
    assert study.timed.ratio("ieee").pairs == pytest.approx(pairs, abs=1)


def test_rounds_are_paired_and_shuffled():
    _, order = timed(1.05, 1)
    rounds = set(zip(order[::2], order[1::2], strict=True))
    assert rounds == set(itertools.permutations(["ieee", "ftz+daz"]))


@pytest.mark.parametrize(
    ("busy_us", "period_us", "want"), [(10, 100, 0.1), (2, 20, 0.1), (0, 20, 0), (500, 1000, 0.5)]
)
@pytest.mark.parametrize("lag_us", [0, 2])
def test_a_share_is_true_however_often_the_site_runs(busy_us, period_us, want, lag_us):
    phases = [period_us * (index + 0.5) / 1000 for index in range(1000)]
    waits = [0 if phase < busy_us else period_us - phase for phase in phases]
    elsewhere = Address(KERNEL.library, KERNEL.offset + 64)
    traps = [
        Trap(
            (0, 1),
            (3 + lag_us + wait) * 1e-6,
            3e-6,
            (KERNEL,),
            (),
            False,
            elsewhere if wait else KERNEL,
        )
        for wait in waits
    ]
    share = Profile.of([RunTrace(samples=ticks(1000), traps=traps)]).share(traps)
    assert share.value == pytest.approx(want, abs=0.002)
    assert share.is_high == (want > 0)


def test_a_site_that_is_never_busy_is_seldom_taken_for_a_busy_one():
    draw = random.Random(0)

    def is_high():
        delays = (3e-6 + draw.uniform(0, 200e-6) for _ in range(250))
        traps = [Trap((0, 1), delay, 3e-6, (KERNEL,), (), False, None) for delay in delays]
        return Profile(250, 3e-6).share(traps).is_high

    assert sum(is_high() for _ in range(1000)) <= 5


@pytest.mark.parametrize(
    ("inside", "at_exit", "can_trap", "undone"),
    [(0, 3, True, False), (READ_SUBNORMAL, 3, True, True), (0, 0, True, True), (0, 3, False, True)],
)
def test_a_lapse_that_is_put_back_counts_only_if_it_may_have_read_subnormals(
    inside, at_exit, can_trap, undone
):
    samples = [
        *ticks(50, state=inside),
        ThreadState(RecordKind.EXIT, (0, 1), "", at_exit, KERNEL, 0),
    ]
    assert bool(threads.undoing([RunTrace(samples=samples, can_trap=can_trap)])) == undone


def test_a_stray_sample_is_no_departure_but_the_state_at_exit_is():
    assert not threads.mode_mismatch([RunTrace(samples=ticks(5, state=3) + ticks(1))], 3)
    assert threads.mode_mismatch([RunTrace(samples=ticks(50, state=3) + ticks(3))], 3)
    assert threads.mode_mismatch(
        [RunTrace(samples=[ThreadState(RecordKind.EXIT, (0, 1), "", 0, KERNEL, 0)])], 3
    )


def test_a_spinning_pool_is_not_time():
    spinning = ticks(900, tid=2, code=Address("/opt/libgomp-1a2b.so.1", 64))
    assert Profile.of([RunTrace(samples=ticks(100) + spinning)]).ticks == 100


@pytest.mark.parametrize(("offset", "working"), [(8, 1), (10, 0), (11, 0), (13, 1)])
def test_a_tick_just_behind_a_pause_is_not_time(tmp_path, offset, working):
    (tmp_path / "libpool.so").write_bytes(bytes(8) + bytes.fromhex("f390 5b 5d c3"))
    spinning = ticks(1, code=Address(str(tmp_path / "libpool.so"), offset))
    assert Profile.of([RunTrace(samples=spinning)]).ticks == working


def test_a_change_in_the_last_digits_is_shown_with_those_digits():
    study = measure(Scripted(lambda mode: 1, 0), Settings(progress.silent, 1000, locate=False))
    before, after = (RunResult({"y": np.array(value)}) for value in (1.5, 1.500000000001))
    study.comparison = compare([before], [after])
    (finding,) = flushing.judge(Key(name="scripted"), study).findings
    assert finding.details[0] == "y goes from 1.5 to 1.500000000001"


@pytest.mark.parametrize(
    ("samples", "mixed"),
    [
        (ticks(9, 1, 3) + ticks(9, 2, 0), True),
        (ticks(9, 1, 3) + ticks(9, 2, 3), False),
        (ticks(9, 1, 0) + ticks(9, 2, 0) + ticks(9, 1, 3) + ticks(9, 2, 3), False),
        (ticks(9, 1, 3) + ticks(9, 2, 0, DISPATCH), False),
        (ticks(9, 1, 3) + ticks(1, 2, 0), False),
        (ticks(3, 1, 3) + ticks(6, 1, 3, POOL) + ticks(3, 2, 0) + ticks(20, 2, 0, DISPATCH), False),
        (ticks(9, 1, 3) + ticks(9, 2, 0) + ticks(90, 2, 0, DISPATCH), True),
    ],
    ids=[
        "one left out",
        "all",
        "all, in a later phase",
        "other work",
        "a stray sample",
        "only a queue in common",
        "one is mostly elsewhere",
    ],
)
def test_mixtures(samples, mixed):
    assert bool(threads.mixture(RunTrace(samples=samples))) == mixed


@pytest.mark.parametrize(("flushed_ticks", "mixed"), [(1, True), (0, False)])
def test_one_flushed_sample_beside_a_thread_that_subnormals_slow(flushed_ticks, mixed):
    traps = [Trap((0, 2), 3e-6, 3e-6, (KERNEL,), (), False)] * 60
    trace = RunTrace(samples=ticks(flushed_ticks, 1, 3) + ticks(60, 2, 0), traps=traps)
    assert bool(threads.mixture(trace)) == mixed
