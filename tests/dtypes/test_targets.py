"""Named targets, against the real libraries at their pinned versions."""

import functools
import sys

import numpy as np
import pytest

from harness import ENVIRONMENTS, check, opcheck
from opcheck.dtypes.audit.adapters.onnx_models import OnnxModel, OnnxValue

SUMS = "--op sum --op mean --op cumsum --dtype float16 --dtype bfloat16 --dtype int32"

# Bits at n = 4096 as (float16, bfloat16) for sum, mean and cumsum, then the dtypes of an int32
# sum and mean. None is a call that fails.
MEASURED = {
    "numpy": ([(24, 8), (24, 8), (11, 8)], ["int64", "float64"]),
    "torch": ([(24, 24), (24, 24), (24, 24)], ["int64", None]),
    "jax": ([(24, 24), (24, 24), (11, 8)], ["int32", "float32"]),
    "paddle": ([(24, 24), (None, None), (None, None)], ["int64", "int32"]),
    "onnxruntime": ([(24, None), (24, None), (24, None)], ["int32", "int32"]),
    "tensorflow": ([(11, 24), (11, 24), (11, 8)], ["int32", "int32"]),
    "mlx": ([(24, 24), (24, 24), (11, 8)], ["int32", "float32"]),
    "tvm": ([(11, 8), (11, 24), (11, 8)], ["int32", "int64"]),
}

# (target, options, rule, subject). The audit with those options must report it.
FAULTS = [
    ("numpy", "", "narrow-accumulator", "numpy.sum(float16, axis=0)"),
    ("numpy", "", "error-growth", "numpy.mean(float32, axis=0)"),
    ("numpy", "", "error-growth", "numpy.std(float32, axis=0)"),
    ("torch", "", "narrow-accumulator", "torch.cross_entropy(float16)"),
    ("numpy", "", "narrow-accumulator", "numpy.var(float16)"),
    ("numpy", "", "narrow-accumulator", "numpy.sum(bfloat16)"),
    ("numpy", "", "wrong-value", "numpy.nansum(bfloat16)"),
    ("numpy", "", "lossy-promotion", "numpy.div(float16, Python int)"),
    ("tensorflow", SUMS, "narrow-count", "tensorflow.mean(float16)"),
    ("tvm", SUMS, "result-dtype", "tvm.mean(int32)"),
    ("tvm", SUMS, "crash", "tvm.mean(int32)"),
    (
        "paddle2",
        "--op add --dtype int64 --dtype f32",
        "operand-order",
        "paddle.add(float32, int64)",
    ),
    (
        "paddle2",
        "--op add --dtype int64 --dtype f32",
        "lossy-promotion",
        "paddle.add(int64, float32)",
    ),
    ("onnxruntime", "--op sum --dtype int64", "inexact-integer", "onnxruntime.sum(int64)"),
    ("mlx", "--op softmax --dtype bf16", "narrow-accumulator", "mlx.softmax(bfloat16, axis=0)"),
    ("mlx", "--op attention --dtype f16", "narrow-accumulator", "mlx.attention(float16)"),
    ("mlx", "--op div --dtype f16", "lossy-promotion", "mlx.div(float16, Python int)"),
    ("jax", "--op div --dtype f16", "lossy-promotion", "jax.div(float16, Python int)"),
    ("jax", "--op layer_norm --dtype f32", "cancellation", "jax.layer_norm(float32)"),
]


def interpreter(name):
    return ENVIRONMENTS.get(name, sys.executable)


@functools.cache
def audit(name, options):
    target = name.removesuffix("2")
    arguments = (*options.split(), "--python", interpreter(name), "--timeout", 120)
    run = check("dtype-audit", target, *arguments, timeout=1200)
    assert not run.report["unchecked"]
    return run


def needing(name, *rest):
    return pytest.param(name, *rest, marks=pytest.mark.needs(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", [needing(name) for name in MEASURED])
def test_accumulators_and_result_dtypes(name, assert_reproduced):
    run, (bits, dtypes) = audit(name, SUMS), MEASURED[name]
    read = {
        (row["op"], row["dtype"]): row["bits"]
        for row in run.table("accumulators")
        if (row["layout"], row["n"]) == ("whole", 4096)
    }
    ops = ("sum", "mean", "cumsum")
    assert [(read.get((op, "float16")), read.get((op, "bfloat16"))) for op in ops] == bits
    assert [row["result"] for row in run.table("integers")][:2] == dtypes
    assert_reproduced(run.findings(), interpreter(name))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"), [needing(*key) for key in dict.fromkeys(row[:2] for row in FAULTS)]
)
def test_known_faults_are_found_and_reproduced(name, options, assert_reproduced):
    run = audit(name, options)
    expected = {row[2:] for row in FAULTS if row[:2] == (name, options)}
    assert run.status == 1
    assert expected <= {(finding["rule"], finding["subject"]) for finding in run.alarms()}
    if options != SUMS:
        assert_reproduced(run.findings(), interpreter(name))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "errors"),
    [
        needing(
            "numpy",
            [
                "numpy.nansum(bfloat16)",
                "numpy.nanmean(bfloat16)",
                "numpy.norm(bfloat16)",
                "numpy.matmul(bfloat16)",
            ],
        ),
        needing("torch", []),
        needing("array_api_strict", []),
    ],
)
def test_a_full_audit_has_no_errors_but_the_known_ones(name, errors):
    run = audit(name, "")
    assert [f["subject"] for f in run.findings() if f["severity"] == "error"] == errors
    assert len({row["op"] for row in run.table("matrix") if row["status"]}) >= 14


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [needing(name) for name in ["jax", "onnxruntime", "tvm", "tensorflow", "paddle"]]
)
def test_every_other_operation_of_an_adapter_answers_rightly(name):
    ops = "var std prod cumprod min max softmax logsumexp layer_norm rms_norm norm sub mul div"
    ops += " log_softmax group_norm dot matmul attention cross_entropy"
    run = audit(name, " ".join(f"--op {op}" for op in ops.split()) + " --dtype float32")
    refused = [row["op"] for row in run.table("matrix") if row["status"] is None]
    assert refused == (["rms_norm"] if name == "paddle" else [])
    wrong = [finding["subject"] for finding in run.alarms() if finding["rule"] == "wrong-value"]
    assert wrong == (["tvm.prod(float32)"] if name == "tvm" else [])


@pytest.mark.slow
@pytest.mark.needs("paddle2")
def test_numpy_1_26_rounds_a_float16_sum_between_buffers():
    arguments = ("--op", "sum", "--dtype", "f16", "--dtype", "bf16")
    run = check("dtype-audit", "numpy", *arguments, "--python", ENVIRONMENTS["paddle2"])
    whole = {row["n"]: row["bits"] for row in run.table("accumulators") if row["layout"] == "whole"}
    assert (whole[4096], whole[65536]) == (24, 11)
    assert [row["subject"] for row in run.table("coverage")] == ["numpy bfloat16"]


def test_the_bare_command_is_a_survey_beside_the_native_kernels():
    arguments = ("dtype-audit", "--op", "sum", "--dtype", "bfloat16")
    run = check(*arguments)
    assert run.status == 0 and run.alarms()
    assert [row["verdict"] for row in run.table("verdicts")] == ["adds in bfloat16"]
    errors = {
        r["method"]: r["relative_error"] for r in run.table("error-by-size") if r["n"] == 8192
    }
    assert errors["wide"] < 1e-5 < errors["pairwise"] < 0.02 < 0.5 < errors["narrow"]
    assert check(*arguments).report == run.report


@pytest.mark.slow
@pytest.mark.needs("mlx")
def test_targets_appear_side_by_side_and_the_bare_command_names_the_others():
    narrowed = ("--op", "sum", "--dtype", "bf16")
    lines = opcheck("dtype-audit", "NP", "mlx", *narrowed).stdout.splitlines()
    assert ["sum", "bfloat16", "adds", "in", "bfloat16", "ok"] in [line.split() for line in lines]
    assert "mlx" in " ".join(check("dtype-audit", *narrowed).report["notices"])


def test_a_framework_that_does_not_load_is_unchecked_and_the_rest_go_on(tmp_path):
    (tmp_path / "broken.py").write_text("import os; print('noise'); os.abort()")
    run = check("dtype-audit", "broken", "numpy", "--op=max", "--dtype=int8", cwd=tmp_path)
    assert run.status == 2
    assert "SIGABRT" in run.report["unchecked"][0]["reason"]
    assert [row["status"] for row in run.table("integers")] == ["ok"]


@pytest.mark.needs("onnx", "onnxruntime")
def test_a_model_encoded_without_onnx_is_the_one_in_its_text():
    import onnx
    import onnxruntime

    x, y = OnnxValue("x", "float32", 2), OnnxValue("y", "float32", 2)
    model = OnnxModel(
        "LayerNormalization", 18, [x, OnnxValue("w", "float32", 1)], y, {"axis": -1, "epsilon": 3.0}
    )
    assert (
        onnx.load_from_string(model.encode()).graph.input
        == onnx.parser.parse_model(model.text()).graph.input
    )
    feed = {"x": np.float32([[1, -1]]), "w": np.float32([1, 2])}
    assert onnxruntime.InferenceSession(model.encode()).run(None, feed)[0].tolist() == [[0.5, -1]]


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_onnxruntime_needs_no_onnx_package(tmp_path, assert_reproduced):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['onnx'] = None")
    arguments = ("ort", "--op", "sum", "--op", "softmax", "--dtype", "int64", "--dtype", "f64")
    findings = check("dtype-audit", *arguments, env={"PYTHONPATH": str(tmp_path)}).findings()
    assert {finding["rule"] for finding in findings} == {"inexact-integer", "axis-accepted"}
    assert not any("import onnx\n" in finding["reproducer"] for finding in findings)
    assert_reproduced(findings)


def test_any_array_api_namespace_is_a_target(tmp_path, assert_reproduced):
    source = "from numpy import *\nimport numpy\nmax = lambda x, **k: numpy.max(x, initial=0, **k)"
    (tmp_path / "arrays.py").write_text(source)
    run = check("dtype-audit", "arrays", "--op=max", "--op=min", "--dtype=int8", cwd=tmp_path)
    assert [(f["rule"], f["subject"]) for f in run.findings()] == [
        ("wrong-value", "arrays.max(int8, axis=1)")
    ]
    assert_reproduced(run.findings())


LIBRARY = """
import numpy as np

def nanstd(a, axis=None):
    return np.nanstd(a.astype(np.float64), axis, ddof=1).astype(a.dtype)

def softmax(x, dim):
    return np.exp(x) / np.exp(x).sum(dim, keepdims=True)

def median(x):
    raise SystemExit
"""


def test_any_module_has_its_functions_audited_by_name(tmp_path, assert_reproduced):
    (tmp_path / "stats.py").write_text(LIBRARY)
    run = check("dtype-audit", "stats", "--dtype=float64", cwd=tmp_path)
    assert [(row["op"], row["verdict"]) for row in run.table("verdicts")] == [
        ("std", "ok"),
        ("softmax", "overflows"),
    ]
    assert run.report["notices"] == ["stats.nanstd: It divides by n − 1."]
    assert_reproduced(run.findings())


def test_a_module_with_no_known_name_is_unchecked():
    run = check("dtype-audit", "json")
    assert run.status == 2
    assert "--call json:NAME" in run.report["unchecked"][0]["reason"]


@pytest.mark.slow
def test_the_bare_command_fits_one_screen():
    lines = opcheck("dtype-audit").stdout.splitlines()
    assert len(lines) <= 50 and max(map(len, lines)) <= 80
    assert "sum adds in float16 adds in bfloat16 long sums drift ok" in [
        " ".join(line.split()) for line in lines
    ]
    assert any("numpy.linalg.norm(bfloat16)" in line for line in lines)


def test_a_run_that_judges_nothing_does_not_pass():
    run = check("dtype-audit", "numpy", "--op=softmax")
    assert run.status == 2
    assert run.report["unchecked"][0]["reason"].startswith("numpy has no such function")
