"""The sampled pass, on a made-up workload whose exposure at each call is known."""

import random
from contextlib import nullcontext
from dataclasses import replace

import pytest

from opcheck import progress
from opcheck.binary.lines import SourceLine
from opcheck.binary.symbolizer import Address
from opcheck.denormals.workloads import sampling
from opcheck.denormals.workloads.growth import ExposureHistory, within_runs
from opcheck.denormals.workloads.instructions import classify, kinds_to_time, penalty
from opcheck.denormals.workloads.judging import exposure
from opcheck.denormals.workloads.log import RecordKind, RunTrace, ThreadState, Trap
from opcheck.denormals.workloads.pacing import TimeLimit
from opcheck.denormals.workloads.sessions import WorkloadFailedError, WorkloadSession
from opcheck.denormals.workloads.shares import Share
from opcheck.denormals.workloads.sites import SiteFinder
from opcheck.denormals.workloads.study import Study
from opcheck.report import Key

CODE, COST, TICK_SECONDS = Address("/gone/libkernel.so", 0x1000), 3e-6, 0.004
SUBJECT = Key(name="step")


def tick(position):
    return ThreadState(RecordKind.TICK, (0, 1), "", 0, CODE, position * TICK_SECONDS, position)


def trap(position, delay, code=CODE):
    return Trap((0, 1), delay, COST, (code,), (), False, position=position)


class Decaying(WorkloadSession):
    """Each call takes one tick, and is busy with subnormals with the chance `share(call)`."""

    subject, is_program, is_model = SUBJECT, False, False

    def __init__(self, share, queued=0.0, last_call=None):
        super().__init__("ieee")
        self.share, self.queued, self.last_call = share, queued, last_call
        self.trace, self.draw = RunTrace(), random.Random(0)

    def open(self, mode, trapping):
        return nullcontext(self)

    def run(self, calls):
        for _ in range(calls):
            if self.calls == self.last_call:
                raise WorkloadFailedError(SUBJECT, self.mode, "raised StopIteration")
            self.trace.samples.append(tick(self.calls))
            if share := self.share(self.calls):
                is_prompt = self.draw.random() < share
                self.trace.traps.append(trap(self.calls, COST if is_prompt else 1e-3))
            self.calls += 1
        return calls * TICK_SECONDS

    def monotonic(self):
        return self.calls * TICK_SECONDS

    def queued_seconds(self):
        return self.queued * self.monotonic()

    def log_position(self):
        return self.calls

    def traces(self, final=False):
        return [self.trace]

    result = unseen_share = None


@pytest.fixture
def judged(monkeypatch):
    def run(share, warmup=0, **options):
        workload = Decaying(share, **options)
        monkeypatch.setattr(sampling, "time", workload)
        found = sampling.sample(workload, TimeLimit(10, 45, 5), warmup, progress.silent)
        is_alarm = any(site.is_alarm for site in found.exposure.sites)
        return found, exposure.judge(SUBJECT, Study(sampling=found)), is_alarm

    return run


def test_a_clean_callable_is_called_for_the_whole_time(judged):
    found, answer, _ = judged(lambda call: 0)
    assert found.seconds == pytest.approx(10, abs=0.1)
    assert answer.sentence.startswith(f"step meets no subnormals in {found.calls:,} calls.")


def test_time_spent_waiting_for_a_cpu_does_not_count(judged):
    assert judged(lambda call: 0, queued=0.5)[0].calls == pytest.approx(20 / TICK_SECONDS, rel=0.02)


def test_late_exposure_is_not_diluted_by_the_clean_calls_before_it(judged):
    found, answer, is_alarm = judged(lambda call: 0.2 * (call >= 2200))
    low, high = found.exposure.total.interval
    assert is_alarm
    assert low < 0.2 < high
    assert found.growth.later_state.start == pytest.approx(2200, abs=13)
    assert answer.sentence.startswith("Subnormals first appear after about 2,")
    (curve,) = (table.rows for table in answer.tables if table.name == "growth")
    assert curve[0]["percent"] == 0 < curve[-1]["percent"]


def test_growth_moves_the_later_state(judged):
    found, answer, _ = judged(lambda call: 0.002 if call < 1500 else 0.3)
    assert found.growth.later_state.start == pytest.approx(1500, abs=30)
    assert "Subnormals grow from 0." in answer.sentence


def test_steady_exposure_has_no_history(judged):
    found, answer, _ = judged(lambda call: 0.3)
    assert found.growth.later_state.start == 0
    assert answer.sentence.startswith("Over 2,")


def test_a_brief_spell_is_a_note_that_says_when_it_ended(judged):
    _, answer, is_alarm = judged(lambda call: 100 <= call < 110)
    assert not is_alarm
    assert "are gone after 1" in answer.sentence


def test_warmup_calls_are_not_judged(judged):
    found, answer, _ = judged(lambda call: call < 500, warmup=500)
    assert (answer.findings, found.growth.later_state.start) == ([], 500)


@pytest.mark.parametrize(("share", "is_warning"), [(0.0005, False), (0.016, True)])
def test_sampling_goes_on_until_the_interval_clears_the_threshold(judged, share, is_warning):
    found, answer, is_alarm = judged(lambda call: share)
    assert (is_alarm, found.exposure.total.is_inconclusive) == (is_warning, False)
    assert "inconclusive" not in answer.sentence


def test_a_share_on_the_threshold_is_an_inconclusive_note(judged):
    found, answer, _ = judged(lambda call: 1 if call % 100 == 0 else 1e-9)
    (finding,) = answer.findings
    assert found.seconds == pytest.approx(45, abs=0.1)
    assert (finding.severity, answer.is_settled) == ("note", False)
    assert finding.message.startswith("inconclusive")
    assert finding.evidence["low"] < 0.01 < finding.evidence["high"]


def test_a_callable_that_runs_out_of_data_is_judged_on_the_calls_that_it_made(judged):
    _, answer, is_alarm = judged(lambda call: 0.3, last_call=1000)
    assert (is_alarm, answer.unchecked) == (True, [])
    assert "raised StopIteration" in answer.limits[0][1]


def test_a_handful_of_samples_is_no_verdict(judged):
    _, answer, _ = judged(lambda call: 1e-9, last_call=5)
    assert (answer.has_verdict, answer.is_settled) == (False, False)
    assert "too little CPU time" in answer.limits[-1][1]


def test_a_program_is_followed_through_its_run():
    run = RunTrace(samples=list(map(tick, range(200))))
    run.traps = [trap(position, COST) for position in range(150, 200)]
    assert ExposureHistory.of(within_runs([run, run])).later_state.start == pytest.approx(
        0.6, abs=0.01
    )


@pytest.mark.parametrize("true_share", [0.01, 0.05, 0.5])
def test_the_interval_holds_the_true_share(true_share):
    draw = random.Random(0)
    counts = (sum(draw.random() < true_share for _ in range(500)) for _ in range(400))
    intervals = [Share(500, busy, 0).interval for busy in counts]
    assert sum(low <= true_share <= high for low, high in intervals) >= 390


def test_the_total_is_never_below_a_place_that_is_warned_about():
    elsewhere = Address("/gone/libother.so", 0)
    traps = [trap(0, COST)] * 30 + [trap(0, 3 * COST, elsewhere)] * 40
    with SiteFinder() as finder:
        found = finder.exposure([RunTrace(samples=[tick(0)] * 1000, traps=traps)])
    assert found.sites[0].is_alarm
    assert found.total.value == found.sites[0].share.value == 0.03


def test_places_on_one_line_are_one_finding_whatever_their_shares():
    line = SourceLine(__file__, 1)
    traps = [
        replace(trap(0, COST, Address(f"/gone/lib{name}.so", 0)), python=(line,))
        for name in "a" * 60 + "b" * 40 + "c"
    ]
    with SiteFinder() as finder:
        found = finder.exposure([RunTrace(samples=[tick(0)] * 1000, traps=traps)])
    study = Study(sampling=sampling.Sampling(1, 1, [], None, found, None))
    (finding,) = exposure.judge(SUBJECT, study).findings
    assert finding.message == "this line meets subnormals during 10% of the CPU time"
    assert "and in libb.so, libc.so" in finding.details


@pytest.mark.parametrize(
    ("code", "name", "isa"),
    [
        ("f30f59c1", "float32 multiply", "scalar"),
        ("660f5ec1", "float64 divide", "sse2"),
        ("c5fc5cc1", "float32 add", "avx2"),
        ("62f17c4851c1", "float32 square root", "avx512"),
        ("c4e2f1b9c2", "float64 multiply-add", "avx2"),
        ("f30f5ac1", "convert", "scalar"),
        ("660f2ec1", "float64 compare", "scalar"),
        ("c5fcc2c101", "float32 compare", "avx2"),
        ("62f27d482cc1", "float32 scale", "avx512"),
    ],
)
def test_kinds_of_instruction(code, name, isa):
    found = classify(bytes.fromhex(code + "9090"))
    assert (str(found), found.isa) == (name, isa)


def test_only_a_kind_that_was_timed_has_a_figure():
    assert classify(bytes.fromhex("06")) is None
    assert penalty(classify(bytes.fromhex("660f2ec1"))) is None
    assert penalty(classify(bytes.fromhex("f30f5ac1"))).pairs >= 12


@pytest.mark.parametrize(
    ("code", "kernels"), [("f30f58c1", ["add", "cancel"]), ("f30f59c1", ["mul"])]
)
def test_an_addition_is_also_timed_where_its_inputs_cancel(code, kernels):
    seen = replace(trap(0, COST), instruction=bytes.fromhex(code))
    assert [kind.kernel for kind in kinds_to_time([seen])] == kernels


@pytest.mark.parametrize(("library", "is_torch"), [("", True), ("/gone/libnumpy.so", False)])
def test_generated_code_gets_the_advice_for_its_python_caller(library, is_torch):
    caller = SourceLine("/gone/site-packages/torch/nn/linear.py", 1)
    traps = [replace(trap(0, COST, Address(library, 0)), python=(caller,))] * 100
    with SiteFinder() as finder:
        found = finder.exposure([RunTrace(samples=[tick(0)] * 1000, traps=traps)])
    study = Study(sampling=sampling.Sampling(1, 1, [], None, found, None))
    assert ("torch" in exposure.judge(SUBJECT, study).findings[0].fix) == is_torch
