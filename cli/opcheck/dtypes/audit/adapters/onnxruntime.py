"""ONNX Runtime's CPU provider, on models of one node. Its Python API takes no bfloat16."""

from opcheck.dtypes.audit.adapters.adapter import Adapter, GraphNode
from opcheck.dtypes.audit.adapters.onnx_models import OnnxModel, OnnxValue
from opcheck.dtypes.audit.contracts import SAME_DTYPE
from opcheck.guest.operations import Form

_OPSETS = {"RMSNormalization": 23, "CumProd": 26, "GroupNormalization": 21, "Attention": 23}


def _graph(request: GraphNode) -> tuple[str, str]:
    call, arrays, expression = request.call, request.arrays, request.expression
    node = expression.partition("(")[0]
    inputs = [OnnxValue(name, array.dtype, len(array.shape)) for name, array in arrays.items()]
    feeds = {name: name for name in arrays}
    attributes: dict[str, float] = {}
    rank = max(tensor.rank for tensor in inputs)
    if request.form is Form.REDUCTION:
        attributes["keepdims"] = int(call.keepdims)
        if not call.keepdims:
            rank = 0 if call.axis is None else max(rank - 1, 0)
        if call.axis is not None:
            inputs.append(OnnxValue("axes", "int64", 1))
            feeds["axes"] = f"np.array([{call.axis}])"
    elif request.form is Form.SCAN:
        inputs.append(OnnxValue("axis", "int64", 0))
        feeds["axis"] = f"np.array({call.axis})"
    elif request.form is Form.SOFTMAX:
        attributes["axis"] = call.axis or 0
    elif request.form is Form.NORMALISATION:
        attributes["epsilon"] = float(expression.rpartition("epsilon=")[2].rstrip(")"))
        attributes |= {"num_groups": request.groups} if request.groups else {}
    elif request.form is Form.CONTRACTION:
        rank = {"MatMul": 2 * rank - 2, "SoftmaxCrossEntropyLoss": 0}.get(node, rank)

    model = OnnxModel(
        node, _OPSETS.get(node, 18), inputs, OnnxValue("y", call.x.dtype, rank), attributes
    )
    if "onnx" in request.installed:
        source = f'model = onnx.parser.parse_model("""\n{model.text()}\n""").SerializeToString()'
    else:
        comment = "".join(f"# {line}\n" for line in model.text().splitlines())
        source = f'{comment}model = bytes.fromhex("{model.encode().hex()}")'
    session = 'session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])'
    feed = ", ".join(f'"{name}": {value}' for name, value in feeds.items())
    return (f"session.run(None, {{{feed}}})[0]", f"{source}\n{session}")


ADAPTER = Adapter(
    name="onnxruntime",
    aliases=("ort", "onnx"),
    module="onnxruntime",
    imports="import onnxruntime as ort",
    node_type=lambda operation: operation.onnx,
    contract=SAME_DTYPE,
    takes_numbers=False,
    optional_modules=("onnx",),
    graph=_graph,
)
