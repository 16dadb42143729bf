"""ONNX Runtime's CPU provider, on models of one node. Its Python API takes no bfloat16."""

from collections.abc import Collection

from opcheck.dtypes.calls import Array, Call
from opcheck.dtypes.contracts import SAME_DTYPE
from opcheck.dtypes.operations import Kind
from opcheck.dtypes.targets.adapter import Step, Target, arguments
from opcheck.dtypes.targets.onnx_models import Model, Tensor

_REDUCE = ("sum", "mean", "prod", "min", "max")
_OPSETS = {"RMSNormalization": 23, "CumProd": 26}


def _graph(call: Call, expression: str, installed: Collection[str]) -> Step:
    node = expression.partition("(")[0]
    arrays = {name: x for name, x in arguments(call, expression).items() if isinstance(x, Array)}
    inputs = [Tensor(name, array.dtype, len(array.shape)) for name, array in arrays.items()]
    feeds = {name: name for name in arrays}
    attributes: dict[str, float] = {}
    rank = max(tensor.rank for tensor in inputs)
    if call.op.kind is Kind.REDUCTION:
        attributes["keepdims"] = int(call.keepdims)
        if not call.keepdims:
            rank = 0 if call.axis is None else max(rank - 1, 0)
        if call.axis is not None:
            inputs.append(Tensor("axes", "int64", 1))
            feeds["axes"] = f"np.array([{call.axis}])"
    elif call.op.kind is Kind.SCAN:
        inputs.append(Tensor("axis", "int64", 0))
        feeds["axis"] = f"np.array({call.axis})"
    elif call.op.kind is Kind.SOFTMAX:
        attributes["axis"] = call.axis or 0
    elif call.op.kind is Kind.NORMALISATION:
        attributes["epsilon"] = float(expression.rpartition("epsilon=")[2].rstrip(")"))

    model = Model(node, _OPSETS.get(node, 18), inputs, Tensor("y", call.x.dtype, rank), attributes)
    if "onnx" in installed:
        source = f'model = onnx.parser.parse_model("""\n{model.text()}\n""").SerializeToString()'
    else:
        comment = "".join(f"# {line}\n" for line in model.text().splitlines())
        source = f'{comment}model = bytes.fromhex("{model.encode().hex()}")'
    session = 'session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])'
    feed = ", ".join(f'"{name}": {value}' for name, value in feeds.items())
    return Step(f"session.run(None, {{{feed}}})[0]", f"{source}\n{session}")


TARGET = Target(
    name="onnxruntime",
    aliases=("ort", "onnx"),
    module="onnxruntime",
    imports="import onnxruntime as ort",
    version="ort.__version__",
    tensor="{x}",
    to_numpy="np.asarray(y)",
    operations={
        **{name: f"Reduce{name.title()}(x{{along}})" for name in _REDUCE},
        "cumsum": "CumSum(x)",
        "cumprod": "CumProd(x)",
        "softmax": "Softmax(x)",
        "logsumexp": "ReduceLogSumExp(x{along})",
        "norm": "ReduceL2(x{along})",
        "layer_norm": "LayerNormalization(x, weight, bias, epsilon={eps})",
        "rms_norm": "RMSNormalization(x, weight, epsilon={eps})",
        **{name: f"{name.title()}(a, b)" for name in ("add", "sub", "mul", "div")},
    },
    contract=SAME_DTYPE,
    takes_numbers=False,
    helpful=("onnx",),
    graph=_graph,
)
