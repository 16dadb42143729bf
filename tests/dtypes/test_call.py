"""dtype-audit --call on Python functions, end to end."""

import textwrap
from pathlib import Path

import pytest

from harness import ROOT, check, opcheck

CASES = Path(__file__).parent / "cases"
SOUND_SUM = "np.sum(x, axis, np.float64).astype(x.dtype)"


def audit(spec, op, *dtypes_and_flags, **options):
    flags = [f if f.startswith("--") else f"--dtype={f}" for f in dtypes_and_flags]
    return check("dtype-audit", "--call", spec, "--op", op, *flags, **options)


def write(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text("import numpy as np\n" + textwrap.dedent(source))
    return path


def test_an_exp_that_overflows_is_shown_before_lost_bits(tmp_path):
    source = "def f(x, axis):\n    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)"
    run = audit(f"{write(tmp_path / 'a.py', source)}:f", "softmax", "half")
    assert [f["message"].split()[0] for f in run.findings()] == ["exp(x)", "partial"]
    assert [row["verdict"] for row in run.table("verdicts")] == ["overflows"]


def test_a_finding_has_its_line_its_evidence_and_a_reproducer(assert_reproduced):
    run = audit("ops.py:sum_in_half", "sum", "half", cwd=CASES)
    (finding,) = run.findings()
    assert run.status == 1
    assert finding["subject"] == "ops.py:sum_in_half(float16)"
    assert finding["location"]["path"] == "ops.py"
    assert finding["snippet"] == "def sum_in_half(x, axis):"
    assert finding["evidence"].items() >= {"op": "sum", "dtype": "float16", "bits": 11}.items()
    assert_reproduced([finding])


def test_a_crash_is_a_finding_and_the_audit_goes_on(assert_reproduced):
    run = audit(f"{CASES}/ops.py:sum_that_segfaults", "sum", "float16", "int8")
    crashes = run.findings("crash")
    assert run.status == 1
    assert [f["evidence"]["dtype"] for f in crashes] == ["float16", "int8"]
    assert all(f["evidence"]["shape"] == [0] and "SIGSEGV" in f["message"] for f in crashes)
    assert run.findings("result-dtype")
    assert_reproduced(crashes)


@pytest.mark.slow
def test_a_hang_is_a_finding_and_the_audit_goes_on(tmp_path):
    source = f"""
        import time
        def total(x, axis):
            time.sleep(600 * (x.dtype == np.float16))
            return {SOUND_SUM}
    """
    run = audit(f"{write(tmp_path / 'a.py', source)}:total", "sum", "f16", "f64", "--timeout=3")
    (finding,) = run.findings()
    assert (run.status, finding["rule"], finding["evidence"]["dtype"]) == (1, "crash", "float16")
    assert "no answer in 3 s" in finding["message"]
    assert [row["status"] for row in run.table("matrix")] == ["error", "ok"]


@pytest.mark.parametrize(
    ("body", "reason"), [("raise KeyError('gone')", "KeyError: 'gone'"), ("pass", "NoneType")]
)
def test_an_operator_that_never_answers_is_unchecked(tmp_path, body, reason):
    run = audit(f"{write(tmp_path / 'a.py', f'def f(x, axis): {body}')}:f", "sum")
    (unchecked,) = run.report["unchecked"]
    assert run.status == 2
    assert reason in unchecked["reason"]


def test_a_refused_dtype_is_a_limit_unless_it_was_asked_for(tmp_path):
    source = """
        def f(x, axis):
            print("noise")
            assert x.dtype == np.float64, "doubles only"
            return x.sum(axis)
    """
    spec = f"{write(tmp_path / 'my ops é' / 'a-b.py', source)}:f"
    run = audit(spec, "sum")
    assert (run.status, run.stderr) == (0, "")
    assert "doubles only" in run.table("coverage")[0]["reason"]
    assert audit(spec, "sum", "int8").status == 2


@pytest.mark.slow
def test_reproducers_reach_functions_however_they_were_named(tmp_path, assert_reproduced):
    source = "class K:\n    @staticmethod\n    def x(x, axis): return x.sum(axis) + 1"
    write(tmp_path / "pack" / "__init__.py", "")
    write(tmp_path / "pack" / "inner.py", f"from . import np\n{source}")
    write(tmp_path / "odd-name.py", source)
    findings = []
    for module in ("pack/inner.py", "pack.inner", "odd-name.py"):
        findings += audit(f"{module}:K.x", "sum", "int64", cwd=tmp_path).findings()[:1]
    assert len(findings) == 3
    assert_reproduced(findings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("sum_without_negative_axes", "sum"),
        ("sum_ignoring_keepdims", "sum"),
        ("mul_as_right", "mul"),
        ("sum_ignoring_a_stride", "sum"),
        ("sum_indexing_past_an_odd_end", "sum"),
        ("add_in_the_order_of_memory", "add"),
        ("softmax_shifting_its_callers_array", "softmax"),
    ],
)
def test_each_kind_of_reproducer_shows_its_fault(name, op, assert_reproduced):
    assert_reproduced(audit(f"{CASES}/faulty.py:{name}", op, "float32").findings())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "op", "dtype", "flag", "rule"),
    [
        ("faulty.py:var_with_bessel", "var", "float64", "--correction=1", "wrong-value"),
        ("faulty.py:rms_norm_with_another_eps", "rms_norm", "f32", "--eps=1e-6", "wrong-value"),
        ("faulty.py:sum_staying_in_int32", "sum", "i32", "--contract=same-dtype", "result-dtype"),
    ],
)
def test_options_set_the_reference(spec, op, dtype, flag, rule):
    assert audit(spec, op, dtype, cwd=CASES).findings(rule)
    assert audit(spec, op, dtype, flag, cwd=CASES).status == 0


def test_an_integer_mean_is_a_warning_under_any_contract():
    run = audit(f"{CASES}/ops.py:mean_of_ints_truncated", "mean", "int32", "--contract=same-dtype")
    assert [(f["rule"], f["severity"]) for f in run.findings()] == [("inexact-integer", "warning")]


@pytest.mark.slow
@pytest.mark.needs("torch")
def test_a_target_passes_its_own_arrays(tmp_path, assert_reproduced):
    source = """
        import torch
        def norm(x, weight, eps):
            x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)
            return weight * x.requires_grad_()
    """
    spec = f"{write(tmp_path / 'a.py', source)}:norm"
    run = check(
        "dtype-audit", "torch", "--call", spec, "--op=rms_norm", "--dtype=f16", "--dtype=bf16"
    )
    assert [(f["rule"], f["evidence"]["dtype"]) for f in run.findings()] == [
        ("narrow-accumulator", "float16")
    ]
    assert_reproduced(run.findings())


@pytest.mark.slow
@pytest.mark.needs("torch")
def test_a_builtin_takes_its_axis_by_keyword():
    run = check(
        "dtype-audit", "torch", "--call=torch.linalg:vector_norm", "--op=norm", "--dtype=f64"
    )
    assert (run.status, run.findings()) == (0, [])


@pytest.mark.slow
@pytest.mark.needs("torch")
def test_a_function_can_be_held_to_its_frameworks_contract():
    arguments = (
        "dtype-audit",
        "torch",
        "--call=torch:add",
        "--op=add",
        "--dtype=f32",
        "--dtype=f64",
    )
    run = check(*arguments)
    assert "--contract target" in run.findings("result-dtype")[0]["details"][-1]
    assert {row["status"] for row in run.table("promotion")} == {"ok"}
    assert not check(*arguments, "--contract=target").findings("result-dtype")


@pytest.mark.slow
def test_the_example_fails_and_its_repair_passes():
    folder = ROOT / "examples" / "dtypes"
    flags = ("--op", "layer_norm", "--dtype", "float16", "--dtype", "float32")
    faulty = opcheck("dtype-audit", "--call", "layer_norm.py:faulty", *flags, cwd=folder)
    assert faulty.status == 1
    assert "cancellation" in faulty.stdout and "narrow-accumulator" in faulty.stdout
    assert max(map(len, faulty.stdout.splitlines())) <= 80
    assert (
        opcheck("dtype-audit", "--call", "layer_norm.py:repaired", *flags, cwd=folder).status == 0
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--call ops.py:sound_sum", "--call needs one --op"),
        ("--call ops.py:sound_sun --op sum", "did you mean sound_sum?"),
        ("--call gone.py:f --op sum", "gone.py: no such file"),
        ("--op softmax --dtype int8", "is for floats"),
        ("torhc", "did you mean torch?"),
        ("ops.py", "--call FILE:NAME"),
        ("numpy native --call ops.py:sound_sum --op sum", "at most one target"),
        ("numpy -- python ops.py", "does not go with a program"),
        ("--size 768", "--size needs --call"),
        ("--include numpy", "needs a program"),
        ("--", "give a program"),
    ],
)
def test_bad_input_is_refused(arguments, cause):
    opcheck("dtype-audit", *arguments.split(), cwd=CASES).assert_refused(cause)


@pytest.mark.slow
def test_a_slow_operator_that_runs_out_of_time_has_not_hung(tmp_path):
    source = """
        import time
        def f(x):
            time.sleep(600 if x.size > 60000 else 0.01 * (x.size >= 4096))
            return x.sum()
    """
    run = audit(f"{write(tmp_path / 'a.py', source)}:f", "sum", "f64", "--timeout=3")
    assert run.status == 0
    assert "too slow for 65,536 elements" in run.table("coverage")[0]["reason"]


@pytest.mark.slow
@pytest.mark.needs("numba")
def test_a_gufunc_is_called_with_its_inputs_in_the_dtypes_it_has_code_for(tmp_path):
    source = """
        import numba
        @numba.guvectorize(["void(float32[:], float32[:])"], "(n)->()")
        def total(x, out):
            out[0] = 0
            for value in x:
                out[0] += value
    """
    run = audit(f"{write(tmp_path / 'a.py', source)}:total", "sum")
    assert [(f["rule"], f["evidence"]["dtype"]) for f in run.findings()] == [
        ("error-growth", "float32")
    ]
