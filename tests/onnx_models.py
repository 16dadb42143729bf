"""Small ONNX models, written in onnx's text format, and audits of them."""

import numpy as np

RANDOM = np.random.default_rng


def save(path, text, *, opset=18, external=False, **weights):
    import onnx

    opsets = f'["": {opset}, "com.microsoft": 1, "local": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}>\n{text}")
    for name, values in weights.items():
        array = np.float32(values) if isinstance(values, float) else values
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path, save_as_external_data=external, location="weights.bin")
    return path


def normal(*shape, scale=1.0, seed=0):
    return (scale * RANDOM(seed).standard_normal(shape)).astype(np.float32)


def rms_norm(source, result, prefix="norm", two="two", eps="eps"):
    return f"""
        ["{prefix}/Pow"] {result}_sq = Pow({source}, {two})
        {result}_axes = Constant<value_ints = [-1]>()
        ["{prefix}/Mean"] {result}_ms = ReduceMean({result}_sq, {result}_axes)
        ["{prefix}/Add"] {result}_safe = Add({result}_ms, {eps})
        ["{prefix}/Sqrt"] {result}_rms = Sqrt({result}_safe)
        ["{prefix}/Div"] {result} = Div({source}, {result}_rms)
    """


def audit(model, inputs=None, *, convert_to=None, dtype=None, dims=None):
    """The report, made in this process. `inputs` is a sample's arrays, or a list of samples."""
    from opcheck.dtypes.graph.audit import GraphRequest
    from opcheck.dtypes.graph.study import study

    sources = []
    for at, arrays in enumerate([inputs] if isinstance(inputs, dict) else inputs or ()):
        sources.append(("", model.with_name(f"sample{at}.npz")))
        np.savez(sources[-1][1], **arrays)
    request = GraphRequest(
        model=model,
        dtype=dtype,
        sources=tuple(sources),
        dims=dims or {},
        convert_to=convert_to,
        draft=convert_to,
    )
    return study(request).report


def warnings(report):
    return [(f.rule, f.evidence["node"]) for f in report.findings if f.severity != "note"]


def rows(report, name):
    return next((table.rows for table in report.tables if table.name == name), ())


def kept(report):
    return {row["node"] for row in rows(report, "kept")}


def evaluate(path, inputs):
    """In the model's own arithmetic: unlike ONNX Runtime's CPU provider, this widens nothing."""
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return ReferenceEvaluator(str(path)).run(None, inputs)


def in_runtime(path, inputs):
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)


def error(got, expected):
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)
