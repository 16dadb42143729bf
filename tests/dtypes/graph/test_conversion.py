"""The written model, and the structures that real models have."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models import (
    audit,
    error,
    evaluate,
    in_runtime,
    kept,
    normal,
    rms_norm,
    rows,
    save,
    warnings,
)

from opcheck.errors import OpcheckError

pytestmark = pytest.mark.needs("onnx", "onnxruntime")

WEIGHTS = {"two": 2.0, "eps": 1e-6, "w": normal(64, 64)}
LARGE = {"x": normal(4, 64, scale=400)}
NORM = f"g (float[n, 64] x) => (float[n, 64] y) {{ {rms_norm('x', 'h')} y = MatMul(h, w) }}"


@pytest.fixture
def convert(tmp_path):
    """Audits and converts. ONNX Runtime must then give about the same for both models."""

    def convert(text, inputs, **options):
        import onnx

        path, out = save(tmp_path / "model.onnx", text, **options), tmp_path / "out.onnx"
        report = audit(path, inputs, convert_to=out)
        assert out.exists(), report.unchecked
        original, written = onnx.load(path), onnx.load(out)
        assert written.graph.input == original.graph.input
        assert written.graph.output == original.graph.output
        for sample in inputs if isinstance(inputs, list) else [inputs]:
            for got, expected in zip(
                in_runtime(out, sample), in_runtime(path, sample), strict=True
            ):
                assert error(got, expected) < 5e-3
        return report, written

    return convert


def ops(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]


def test_casts_stand_only_where_the_dtype_changes(convert):
    text = """g (float[n, 64] x) => (float[n, 64] y, int64[2] shape) {
        same = Cast<to = 1>(x)  h = MatMul(same, w)  again = Cast<to = 1>(h)
        shape = Shape(x)  twice = Add(again, again)  y = Add(twice, same) }"""
    report, written = convert(text, {"x": normal(4, 64)}, w=normal(64, 64))
    assert not kept(report)
    assert ops(written) == ["Cast", "MatMul", "Shape", "Add", "Add", "Cast"]
    assert [tensor.data_type for tensor in written.graph.initializer] == [10]


def test_kept_nodes_have_no_casts_between_them(convert):
    _, written = convert(NORM, LARGE, **WEIGHTS)
    assert ops(written)[:4] == ["Pow", "ReduceMean", "Add", "Sqrt"]


def test_a_kept_node_never_reads_a_value_that_was_only_cast_down(convert):
    text = f"""g (float[n, 64] x) => (float[n, 64] y) {{
        same = Cast<to = 1>(x)  {rms_norm("same", "y")} }}"""
    _, written = convert(text, LARGE, two=2.0, eps=1e-6)
    assert next(node for node in written.graph.node if node.op_type == "Pow").input[0] == "x"


def test_a_constant_serves_both_dtypes(convert):
    text = f"g (float[n, 64] x) => (float[n, 64] y) {{ {rms_norm('x', 'h')} y = Mul(h, two) }}"
    _, written = convert(text, LARGE, two=2.0, eps=1e-6)
    twos = [t.data_type for t in written.graph.initializer if t.name.startswith("two")]
    assert sorted(twos) == [1, 10]


def test_inputs_that_must_be_float32_stay_so(convert):
    text = """g (float[1, 1, 4, 4] x) => (float[1, 1, 8, 8] y) {
        scales = Add(half, half)  big = Resize(x, , scales)  y = Relu(big) }"""
    report, _ = convert(text, {"x": normal(1, 1, 4, 4)}, half=np.float32([0.5, 0.5, 1, 1]))
    assert kept(report) == {"scales"}


def test_external_data(convert, tmp_path):
    report, _ = convert(NORM, LARGE, external=True, **WEIGHTS)
    assert warnings(report) == [("overflow", "norm/Pow")]
    assert (tmp_path / "out.onnx.data").stat().st_size == 64 * 64 * 2
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / name).chmod(0o600)
    audit(tmp_path / "model.onnx", LARGE, convert_to=tmp_path / "private.onnx")
    assert [file.stat().st_mode & 0o077 for file in tmp_path.glob("private.*")] == [0, 0]
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(OpcheckError, match=r"weights\.bin is truncated"):
        audit(tmp_path / "model.onnx")


def test_functions(convert):
    text = f"""g (float[n, 64] x) => (float[n, 64] y) {{
            h = local.Norm(x, two, eps)  y = MatMul(h, w) }}
        <domain: "local", opset_import: ["": 18]>
        Norm (v, p, e) => (r) {{ {rms_norm("v", "r", two="p", eps="e")} }}"""
    report, _ = convert(text, LARGE, **WEIGHTS)
    assert [(rule, node[:8]) for rule, node in warnings(report)] == [("overflow", "norm/Pow")]


def test_contrib_operators(convert):
    text = """g (float[n, 64] x) => (float[n, 64] y) {
        [fused] h = com.microsoft.FusedMatMul<alpha = 100.0>(x, w)
        g = com.microsoft.Gelu(h)  small = Div(g, scale)  y = com.microsoft.Gelu(small) }"""
    report, _ = convert(text, LARGE, w=normal(64, 64), scale=1e4)
    assert warnings(report) == [("overflow", "fused")]


BRANCHES = f"""g (float[n, 64] x, bool normalize) => (float[n, 64] y) {{
    [choice] h = If(normalize) <
        then_branch = a () => (float[n, 64] r) {{ {rms_norm("x", "r")} }},
        else_branch = b () => (float[n, 64] r) {{ r = Mul(x, two) }}>
    y = MatMul(h, w) }}"""


def test_branches(convert):
    samples = [{**LARGE, "normalize": np.array(flag)} for flag in (False, True)]
    report, _ = convert(BRANCHES, samples, **WEIGHTS)
    assert warnings(report) == [("overflow", "norm/Pow")]
    assert not report.unchecked


def test_a_branch_that_never_ran_is_unchecked_and_stays_in_float32(convert):
    report, _ = convert(BRANCHES, {**LARGE, "normalize": np.array(False)}, **WEIGHTS)
    assert [item.subject.code for item in report.unchecked] == ["choice/then_branch"]
    assert "norm/Pow" in kept(report)


def test_a_loop_whose_total_overflows(convert):
    text = """g (float[4] x, int64 count) => (float[4] y, float[n, 4] each) {
        total, each = Loop(count, , x) <body = b (int64 i, bool go, float[4] sum)
            => (bool on, float[4] next, float[4] seen) {
                on = Identity(go)  [step] next = Add(sum, x)  seen = Mul(x, x) }>
        y = Sqrt(total) }"""
    report, _ = convert(text, {"x": np.full(4, 64, np.float32), "count": np.array(1100)})
    assert warnings(report) == [("overflow", "step")]


def test_a_loop_that_never_ends_in_float16(convert):
    text = """g (float x, bool start) => (float y) {
        end = Loop(, start, x) <body = b (int64 i, bool go, float at) => (bool on, float next) {
            next = Add(at, one)  on = Less(next, last) }>
        y = Neg(end) }"""
    inputs = {"x": np.array(2040, np.float32), "start": np.array(True)}
    report, _ = convert(text, inputs, one=1.0, last=2060.0)
    assert rows(report, "outputs")[0]["verdict"] != "ok"
    assert "next" in kept(report)


def test_a_scan_backwards_along_the_second_axis(convert):
    text = """g (float[3] zero, float[3, 5] x) => (float[3] last, float[3, 5] y) {
        last, y = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [1],
            body = b (float[3] sum, float[3] item) => (float[3] next, float[3] seen) {
                next = Add(sum, item)  [square] seen = Mul(next, item) }> }"""
    x = np.ones((3, 5), np.float32)
    x[:, 0], x[:, 4] = 200, 150  # Only the order from the end gives 353 × 200.
    report, _ = convert(text, {"zero": np.zeros(3, np.float32), "x": x})
    assert warnings(report) == [("overflow", "square")]
    assert report.findings[0].evidence["value"] == 353 * 200


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_sequences(convert, dtype):
    text = f"""g ({dtype}[4, 64] x) => ({dtype}[4, 64] y) {{
        parts = SplitToSequence(x)  h = ConcatFromSequence<axis = 0>(parts)
        [square] big = Mul(h, h)  y = Sqrt(big) }}"""
    report, _ = convert(text, {"x": LARGE["x"].astype("f4" if dtype == "float" else "f2")})
    assert warnings(report) == [("overflow", "square")]


def test_nodes_out_of_order(tmp_path):
    text = "g (float[n] x) => (float[n] y) { y = Sqrt(square)  [late] square = Mul(x, x) }"
    report = audit(save(tmp_path / "m.onnx", text), {"x": np.float32([300])})
    assert warnings(report) == [("overflow", "late")]


def test_an_unknown_operator_is_unchecked_and_what_comes_before_it_is_judged(tmp_path):
    text = f"""g (float[n, 64] x) => (float[n, 64] y) {{
        {rms_norm("x", "h")} [own] z = local.Mystery(h)  y = MatMul(z, w) }}"""
    out = tmp_path / "out.onnx"
    report = audit(save(tmp_path / "m.onnx", text, **WEIGHTS), LARGE, convert_to=out)
    assert warnings(report) == [("overflow", "norm/Pow")]
    assert report.unchecked[0].subject.code == "own"
    assert "not written" in report.unchecked[1].reason
    assert not out.exists()


def test_a_float16_output_that_cannot_hold_its_value_is_not_written(tmp_path):
    path = save(tmp_path / "m.onnx", "g (float16[1] x) => (float16[1] y) { y = Mul(x, x) }")
    report = audit(path, {"x": np.float16([300])}, convert_to=tmp_path / "out.onnx")
    assert warnings(report) == [("overflow", "y")]
    assert "not written" in report.unchecked[0].reason
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "sample0.npz"]


def test_a_model_that_the_checker_already_refuses_is_still_converted(convert):
    text = "g (float[n, 64] x) => (float[n, 64] y) { y = SimplifiedLayerNormalization(x, gain) }"
    report, _ = convert(text, LARGE, gain=normal(64))
    assert "as it does the original" in report.notices[-1]


def test_bfloat16_keeps_the_operators_that_the_opset_lacks(tmp_path):
    text = "g (float[4, 64] x) => (float[4, 64] y) { h = MatMul(x, w)  y = Sin(h) }"
    path, out = save(tmp_path / "m.onnx", text, w=normal(64, 64, scale=0.1)), tmp_path / "out.onnx"
    report = audit(path, dtype="bfloat16", convert_to=out)
    assert kept(report) == {"y"}
    inputs = {"x": normal(4, 64)}
    assert 1e-3 < error(evaluate(out, inputs)[0], evaluate(path, inputs)[0]) < 2e-2
    assert "as it stands" in audit(out).notices[0]


def test_bfloat16_raises_an_opset_that_would_leave_everything_in_float32(tmp_path):
    text = "g (float[4, 64] x) => (float[4, 64] y) { h = MatMul(x, w)  y = Softmax(h) }"
    path = save(tmp_path / "m.onnx", text, opset=11, w=normal(64, 64, scale=0.1))
    report = audit(path, dtype="bfloat16", convert_to=(out := tmp_path / "out.onnx"))
    assert not kept(report)
    inputs = {"x": normal(4, 64)}
    assert 1e-3 < error(evaluate(out, inputs)[0], evaluate(path, inputs)[0]) < 8e-2


STEP = st.tuples(
    st.sampled_from(["Add({}, {})", "Mul({}, {})", "Neg({})", "Identity({})", "Cast<to = 1>({})"]),
    st.integers(0, 99),
    st.integers(0, 99),
)


@settings(max_examples=60)
@given(st.lists(STEP, min_size=1, max_size=8), st.sets(st.integers(0, 7)), st.integers(0, 99))
def test_emulation_equals_float16_arithmetic_on_the_written_model(
    tmp_path_factory, steps, chosen, second
):
    import onnx

    from opcheck.dtypes.graph import building, emulation, loading, writing

    names, lines = ["x", "c"], []
    for at, (call, *operands) in enumerate(steps):
        lines.append(f"v{at} = " + call.format(*(names[n % len(names)] for n in operands)))
        names.append(f"v{at}")
    outputs = ", ".join(f"float[600] {n}" for n in {names[-1]: 0, names[second % len(names)]: 0})
    text = f"g (float[600] x) => ({outputs}) {{ {' '.join(lines)} }}"
    path = save(tmp_path_factory.mktemp("random") / "m.onnx", text, c=normal(600, seed=1))
    loaded, inputs = loading.load(path), {"x": normal(600, scale=30)}
    emulator = building.build(loaded, inputs, None)
    network = emulator.network
    wide = {node for node in network.nodes if node.index in chosen}
    with np.errstate(all="ignore"):
        emulated = emulation.EmulatedWalk(emulator, wide).run(inputs)
    writing.write_model(network, wide, out := path.with_name("out.onnx"), external=False)
    onnx.checker.check_model(out, full_check=True)
    np.testing.assert_array_equal(emulated, evaluate(out, inputs))
