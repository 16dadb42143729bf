"""Runs single nodes in ONNX Runtime, in float32, and rounds arrays to 16 bits.

One node at a time, the runtime can neither fuse the rounding away nor hold on to old tensors.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from opcheck.dtypes.graph.measures import chunks
from opcheck.dtypes.graph.network import FLOAT32, Data, OnnxNode
from opcheck.dtypes.graph.operators import CONTRACTIONS
from opcheck.errors import OpcheckError
from opcheck.guest.dtypes import DType
from opcheck.guest.loading import LoadError
from opcheck.guest.models import open_session, runtime

_IR_VERSION = 10
_FEW_ELEMENTS = 512


class NodeFailedError(OpcheckError):
    """A node refused its inputs, or a loop did not end."""


def type_name(type_: onnx.TypeProto) -> str:
    """ONNX Runtime's spelling, such as "seq(tensor(float))"."""
    match type_.WhichOneof("value"):
        case "tensor_type":
            return tensor_type_name(type_.tensor_type.elem_type)
        case "sequence_type":
            return f"seq({type_name(type_.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_name(type_.optional_type.elem_type)})"
    return ""


def tensor_type_name(code: int) -> str:
    return f"tensor({TensorProto.DataType.Name(code).lower()})" if code else ""


def type_proto(name: str) -> onnx.TypeProto:
    kind, _, inner = name.removesuffix(")").partition("(")
    if kind == "tensor":
        return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), None)
    wrap = helper.make_sequence_type_proto if kind == "seq" else helper.make_optional_type_proto
    return wrap(type_proto(inner))


def plain_reason(error: Exception) -> str:
    """ONNX Runtime's message without its status code, source location and C++ signature."""
    text = " ".join(str(error).split()).rpartition("Status Message: ")[2]
    text = re.sub(r"^.*\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    return re.sub(r"\S+\.(?:cc|h):\d+ .*?\) (?:const )?(?:.*? was false\. )?", "", text).rstrip(".")


def _is_random(node: OnnxNode) -> bool:
    may_train = node.op == "Dropout" and len(node.inputs) > 2
    return may_train or node.op.startswith(("Random", "Bernoulli", "Multinomial"))


def _open(model: bytes, *, threaded: bool = False) -> Any:
    return open_session(
        model,
        {"session.intra_op.allow_spinning": "0"},
        graph_optimization_level=runtime().GraphOptimizationLevel.ORT_DISABLE_ALL,
        intra_op_num_threads=0 if threaded else 1,
        enable_cpu_mem_arena=False,
        enable_mem_pattern=False,
    )


class NodeSessions:
    """Nodes with the same operator, attributes and input types share a session."""

    def __init__(self, opsets: Sequence[onnx.OperatorSetIdProto]) -> None:
        self._opsets = opsets
        self._by_model: dict[bytes, Any] = {}
        self._by_node: dict[OnnxNode, tuple[Any, dict[str, int]]] = {}

    def prepare(self, node: OnnxNode) -> list[str]:
        """The types of its outputs, without those that it leaves out."""
        model, fed = self._model(node)
        if model not in self._by_model:
            is_heavy = node.op in CONTRACTIONS or bool(node.proto.domain)
            try:
                self._by_model[model] = _open(model, threaded=is_heavy)
            except LoadError as error:
                raise NodeFailedError(plain_reason(error)) from error
        self._by_node[node] = self._by_model[model], fed
        return [output.type for output in self._by_model[model].get_outputs()]

    def run(self, node: OnnxNode, inputs: Sequence[Data]) -> list[Data]:
        session, fed = self._by_node[node]
        if _is_random(node):  # A new session draws the same numbers again.
            session = _open(self._model(node)[0])
        try:
            return list(session.run(None, {name: inputs[at] for name, at in fed.items()}))
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            reason = plain_reason(error)
            raise NodeFailedError(f"node {node.name} ({node.op}) failed: {reason}") from error

    def _model(self, node: OnnxNode) -> tuple[bytes, dict[str, int]]:
        """A model of this node alone, and the position of each input that has to be fed."""
        graph, fed = onnx.GraphProto(name="node"), {}
        alone = graph.node.add(op_type=node.op, domain=node.proto.domain)
        alone.attribute.extend(node.proto.attribute)
        if _is_random(node) and all(a.name != "seed" for a in alone.attribute):
            seed = node.index if node.op == "Dropout" else float(node.index)
            alone.attribute.append(helper.make_attribute("seed", seed))
        for at, edge in enumerate(node.inputs):
            alone.input.append(name := f"input{at}" if edge else "")
            if edge and isinstance(edge.constant, TensorProto):
                graph.initializer.append(edge.constant)
                graph.initializer[-1].name = name
            elif edge:
                graph.input.add(name=name, type=type_proto(edge.type))
                fed[name] = at
        for at, given in enumerate(node.proto.output):
            alone.output.append(f"output{at}" if given else "")
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in alone.output if name)
        model = onnx.ModelProto(ir_version=_IR_VERSION, graph=graph, opset_import=self._opsets)
        return model.SerializeToString(), fed


@functools.cache
def _float16_round_trip() -> Any:
    header = f'<ir_version: {_IR_VERSION}, opset_import: ["": 17]>'
    graph = "g (float[n] x) => (float[n] y) { half = Cast<to=10>(x)  y = Cast<to=1>(half) }"
    return _open(onnx.parser.parse_model(header + graph).SerializeToString())


def rounded(values: Data, dtype: DType) -> Data:
    """The float32 array after a cast to `dtype` and back."""
    if dtype is FLOAT32:
        return values
    if dtype.name == "float16" and values.size > _FEW_ELEMENTS:  # Ten times numpy's speed.
        return in_chunks(lambda part: _float16_round_trip().run(None, {"x": part})[0], values)
    return values.astype(dtype.to_numpy()).astype(np.float32)


def in_chunks(function: Callable[[Data], Data], values: Data, dtype: Any = np.float32) -> Data:
    """Applies an elementwise function, a chunk at a time."""
    result = np.empty(values.shape, dtype)
    for source, target in zip(chunks(values), chunks(result), strict=True):
        target[:] = function(source)
    return result
