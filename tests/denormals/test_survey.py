import itertools

import pytest

from harness import check, opcheck
from opcheck import count_subnormals, flush_denormals
from opcheck.denormals.ratios import Ratio
from opcheck.denormals.survey import survey
from opcheck.denormals.survey.measure import Measurement, OutputChange
from opcheck.denormals.survey.operands import axis_for, operands
from opcheck.denormals.survey.plan import plan
from opcheck.denormals.survey.summary import summarise
from opcheck.kernels.bound import OPERAND_COUNTS, BoundKernel
from opcheck.kernels.isas import AVAILABLE
from opcheck.kernels.modes import distinct_modes
from opcheck.progress import silent
from opcheck.render import text
from opcheck.render.screen import Screen

SAME, NOISY, SLOW = Ratio(1, 0.99, 1.01, 40), Ratio(1.4, 0.9, 2, 40), Ratio(30, 28, 33, 40)


@pytest.mark.parametrize("kernel", OPERAND_COUNTS)
def test_each_kernel_meets_subnormals_exactly_when_meant_to(kernel):
    cases = itertools.product(["float32", "float64"], AVAILABLE, [1, 77, 1024], [0, 0.001, 1])
    for dtype, isa, size, density in cases:
        call = BoundKernel(
            kernel, isa, *operands(kernel, dtype, size, density), axis=axis_for(kernel)
        )
        assert call.meets_subnormals() == (density > 0), (dtype, isa, size, density)


def test_density_is_the_share_of_subnormals():
    assert count_subnormals(operands("div-latency", "float32", 1000, 0.25)[0]) == 250


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cancel_makes_subnormals_from_normal_numbers(dtype):
    first, second = operands("cancel", dtype, 1000, 0.25)
    assert list(map(count_subnormals, (first, second, first + second))) == [0, 0, 250]
    assert survey(plan(["cancel"], [dtype], [], [0, 1], None, 0.01), silent).unchecked == ()


def judged(by_density, flushed=SAME, unproven=()):
    work = plan(["dot"], ["f32"], [], list(by_density), None, None)
    ratios = {
        (density, mode): ratio if mode == "ieee" else flushed
        for density, ratio in by_density.items()
        for mode in work.modes
    }
    changes = dict.fromkeys(ratios, OutputChange(1.0, 1e-39))
    return summarise(work, [Measurement(work.variants[0], ratios, changes, unproven, 1e-6)])


def test_a_slowdown_is_found_at_whichever_density_has_it():
    report = judged({0.01: SLOW, 1.0: SAME})
    (finding,) = report.findings
    assert (finding.rule, finding.evidence["density"]) == ("denormal-slowdown", 0.01)
    assert "30.0×" in report.conclusion
    assert "none measured slower" in report.conclusion
    assert "dot measured slower" in judged({1.0: SLOW}, flushed=SLOW).conclusion


def test_the_one_table_has_the_times_with_flushing_off_and_on():
    (table,) = (table for table in judged({1.0: SLOW}).tables if not table.detail)
    assert [list(row.values()) for row in table.rows] == [
        ["dot float32", "1 µs", "30 µs", "1 µs", "30.0× slower"]
    ]
    assert all(table.detail for table in judged({1.0: SAME}).tables)


def test_the_text_fits_one_screen_even_if_every_kernel_is_slow():
    work = plan(density=[1.0])
    ratios = {(1.0, mode): SLOW for mode in work.modes}
    changes = dict.fromkeys(ratios, OutputChange(1.0, 1e-39))
    report = summarise(work, [Measurement(v, ratios, changes, (), 1e-6) for v in work.variants])
    assert len(text.render(report, Screen(width=80)).splitlines()) <= 50


def test_the_table_and_the_conclusion_count_the_same_kernels():
    work = plan(["dot", "mean", "iir"], density=[1.0])
    by_variant = [SLOW, SLOW, NOISY, SLOW, NOISY, NOISY]
    changes = {(1.0, mode): OutputChange(1.0, 1e-39) for mode in work.modes}
    report = summarise(
        work,
        [
            Measurement(variant, dict.fromkeys(changes, ratio), changes, (), 1e-6)
            for variant, ratio in zip(work.variants, by_variant, strict=True)
        ],
    )
    assert len(report.tables[0].rows) == 2
    assert report.tables[0].caption.endswith("worst case. Too noisy to tell: iir.")
    assert "slow 2 of 3 kernels" in report.conclusion
    assert len(report.findings) == 3
    assert "Each slow variant of a kernel is one warning" in report.conclusion


def test_a_slowdown_is_not_hidden_by_noise_at_another_density():
    assert judged({0.01: Ratio(1.5, 1.4, 1.6, 40), 1.0: NOISY}).findings


@pytest.mark.parametrize("by_density", [{1.0: NOISY}, {0.1: NOISY, 1.0: SAME}])
def test_noise_is_inconclusive_and_no_alarm(by_density):
    report = judged(by_density)
    assert not report.findings
    assert "too noisy to tell" in report.conclusion


def test_equal_times_are_no_alarm():
    report = judged({1.0: SAME})
    assert not report.findings
    assert "do not slow" in report.conclusion


def test_a_kernel_that_met_no_subnormal_is_unchecked():
    report = judged({1.0: SAME}, unproven=(1.0,))
    assert (len(report.unchecked), report.extent.checked) == (1, ())


def test_it_measures_subnormals_even_in_a_flushing_process():
    with flush_denormals():
        report = survey(plan(["mul"], ["f32"], [], [1], None, 0.01), silent)
    assert (len(report.extent.checked), report.unchecked) == (2, ())


def test_the_slowdown_table():
    run = check(
        "bench-denormals",
        *("--kernel", "SQRT", "--kernel", "layer-norm", "--dtype", "fp32", "--isa", "all"),
        *("--density", "0.5", "--size", "256", "--budget", "0.1"),
    )
    assert run.status == 0
    rows = run.table("slowdown")
    kernels = ["sqrt-latency", "sqrt-throughput", "layer_norm"]
    assert [(r["kernel"], r["isa"], r["mode"]) for r in rows] == list(
        itertools.product(kernels, AVAILABLE, distinct_modes())
    )
    assert all(0 < r["low"] <= r["slowdown"] <= r["high"] for r in rows)
    changed = {r["mode"]: r["changed"] for r in rows if r["kernel"] == "sqrt-latency"}
    assert (changed["ieee"], changed["ftz+daz"]) == (0, 0.5)


def test_text_fits_80_columns():
    run = opcheck("bench-denormals", "--budget", "0.1")
    assert run.status == 0
    assert "built-in kernels" in run.stdout
    assert max(map(len, run.stdout.splitlines())) <= 80


def test_density_0_raises_no_alarm():
    run = check("bench-denormals", "--density", "0", "--budget", "1", "--fail-on", "note")
    assert (run.status, run.findings()) == (0, [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--kernel", "sofmax"], "did you mean softmax?"),
        (["--dtype", "half"], "not float16"),
        (["--isa", "sse2" if "neon" in AVAILABLE else "neon"], "cannot run"),
        (["--size", "99999999999"], "--size"),
        (["--density", "nan"], "--density"),
    ],
)
def test_bad_options(options, cause):
    opcheck("bench-denormals", *options).assert_refused(cause)
