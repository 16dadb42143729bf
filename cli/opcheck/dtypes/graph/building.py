"""Turns a loaded model into a `Network`: orders its nodes, types its edges, marks what rounds."""

import graphlib
import heapq
import re
from collections import ChainMap
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from opcheck.dtypes.graph import operators
from opcheck.dtypes.graph.emulation import Emulator
from opcheck.dtypes.graph.loading import LoadedModel
from opcheck.dtypes.graph.network import FLOAT, FLOAT32, Edge, Network, OnnxNode, Subgraph
from opcheck.dtypes.graph.sessions import NodeFailedError, NodeSessions, tensor_type_name, type_name
from opcheck.errors import OpcheckError
from opcheck.guest.dtypes import BY_ONNX, FLOATS, DType

_HALVES = {code: dtype for code, dtype in BY_ONNX.items() if dtype.is_half}
_Names = ChainMap[str, Edge]


def build(loaded: LoadedModel, fed: Collection[str], dtype: DType | None) -> Emulator:
    """`fed` names the inputs that get values. A `dtype` replaces a mixed model's own."""
    builder = _NetworkBuilder(loaded)
    graph = loaded.proto.graph
    inputs = [_declared_edge(value) for value in graph.input if value.name in fed]
    main, nodes = builder.subgraph(graph, inputs, ChainMap()), builder.nodes
    # Weights that are only stored in 16 bits, and cast up, do not make a model mixed.
    own = {
        edge.declared
        for node in nodes
        for edge in (*node.sources, *node.results)
        if edge.declared.is_half and not (edge.constant is not None and node.op == "Cast")
    }
    chosen = dtype or min(own, key=lambda half: half.precision, default=FLOATS["float16"])
    for node in nodes:
        if node.is_runnable and node.op not in operators.SHAPE_ONLY:
            builder.mark(node, chosen, is_mixed=bool(own), keeps_own=dtype is None)
    loaded.detached.clear()
    return Emulator(Network(loaded.proto, main, nodes, chosen, bool(own)), builder.sessions)


def _declared_edge(value: onnx.ValueInfoProto) -> Edge:
    declared = type_name(value.type)
    half = re.search(r"b?float16", declared)
    wide = declared.replace(half[0], "float") if half else declared
    return Edge(value.name, wide, FLOATS[half[0]] if half else FLOAT32)


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (name for inner in attribute.g.node for name in _names_read(inner))
        yield from (output.name for output in attribute.g.output)


def _sorted(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """In the file's order as far as possible. Some converters leave their casts at the end."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    waits = [{makers[name] for name in _names_read(node) if name in makers} for node in nodes]
    order, ready = graphlib.TopologicalSorter(dict(enumerate(waits))), list[int]()
    try:
        order.prepare()
    except graphlib.CycleError:
        raise OpcheckError("a damaged ONNX model: its graph has a cycle") from None
    while order.is_active():
        for at in order.get_ready():
            heapq.heappush(ready, at)
        order.done(first := heapq.heappop(ready))
        yield nodes[first]


def _look_up(names: _Names, name: str) -> Edge:
    if name not in names:
        raise OpcheckError(f"a damaged ONNX model: nothing in its graph gives {name!r} a value")
    return names[name]


def _widen_attributes(node: onnx.NodeProto) -> DType | None:
    """Returns the float dtype that an attribute gave the node's result, if one did."""
    for attribute in node.attribute:
        if attribute.name in operators.TYPE_ATTRIBUTES:
            declared = _HALVES.get(attribute.i, FLOAT32)
            if declared.is_half:
                attribute.i = TensorProto.FLOAT
            return declared
        if node.op_type == "ConstantOfShape":
            declared = _HALVES.get(attribute.t.data_type, FLOAT32)
            if declared.is_half:
                fill = numpy_helper.to_array(attribute.t).astype(np.float32)
                attribute.t.CopyFrom(numpy_helper.from_array(fill))
            return declared
    return None


class _NetworkBuilder:
    def __init__(self, loaded: LoadedModel) -> None:
        self.nodes: list[OnnxNode] = []
        self.sessions = NodeSessions(loaded.proto.opset_import)
        self._loaded = loaded
        self._opsets = {opset.domain: opset.version for opset in loaded.proto.opset_import}
        self._opsets.setdefault("", self._opsets.get("ai.onnx", 1))

    def subgraph(self, graph: onnx.GraphProto, inputs: list[Edge], outer: _Names) -> Subgraph:
        if graph.sparse_initializer:
            raise OpcheckError("sparse initializers are not supported: store them as dense tensors")
        given = {edge.name: edge for edge in inputs}
        stored = [self._stored(t.name, t) for t in graph.initializer if t.name not in given]
        names = outer.new_child({edge.name: edge for edge in stored} | given)
        nodes = []
        for proto in _sorted(graph.node):
            if proto.op_type == "Constant":
                names[proto.output[0]] = self._constant(proto)
            else:
                nodes.append(self._node(proto, names))
        outputs = [_look_up(names, value.name) for value in graph.output]
        return Subgraph(graph, inputs, stored, nodes, outputs)

    def _stored(self, name: str, tensor: TensorProto) -> Edge:
        half = _HALVES.get(tensor.data_type)
        type_ = FLOAT if half else tensor_type_name(tensor.data_type)
        return Edge(name, type_, half or FLOAT32, self._loaded.values(tensor))

    def _constant(self, node: onnx.NodeProto) -> Edge:
        (attribute,) = node.attribute
        if attribute.name == "sparse_value":
            raise OpcheckError("sparse constants are not supported: store them as dense tensors")
        value = onnx.helper.get_attribute_value(attribute)
        if not isinstance(value, TensorProto):
            kind = attribute.name.removeprefix("value_").removesuffix("s")
            dtype = {"float": np.float32, "int": np.int64}.get(kind, object)
            value = numpy_helper.from_array(np.array(value, dtype))
        return self._stored(node.output[0], value)

    def _node(self, proto: onnx.NodeProto, names: _Names) -> OnnxNode:
        if proto.domain == "ai.onnx":
            proto.domain = ""
        inputs = [_look_up(names, name) if name else None for name in proto.input]
        node = OnnxNode(proto, len(self.nodes), inputs)
        self.nodes.append(node)
        results: list[Edge] = []
        if proto.op_type in operators.CONTROL_FLOW and self._opsets.get("", 0) > 8:
            results = self._control_flow(node, names)
        elif any(attribute.HasField("g") for attribute in proto.attribute):
            node.failure = "its subgraph cannot be emulated"
        elif all(edge.type for edge in inputs if edge):
            results = self._plain(node)
        for at, name in enumerate(proto.output):
            like = results[at] if node.is_runnable else Edge("", "")
            node.outputs.append(Edge(name, like.type, like.element) if name else None)
        names.update({edge.name: edge for edge in node.outputs if edge})
        for edge in node.results:
            edge.producer = node
        for edge in dict.fromkeys(node.sources):
            edge.readers.append(node)
        return node

    def _control_flow(self, node: OnnxNode, names: _Names) -> list[Edge]:
        """Builds its subgraphs, and returns edges with the types of its outputs."""
        passed = list(node.inputs)
        if node.op == "Loop":
            passed[:2] = Edge("", "tensor(int64)"), Edge("", "tensor(bool)")
        for attribute in node.proto.attribute:
            if attribute.HasField("g"):
                pairs = zip(attribute.g.input, filter(None, passed), strict=False)
                inputs = [Edge(value.name, like.type, like.element) for value, like in pairs]
                body = node.bodies[attribute.name] = self.subgraph(attribute.g, inputs, names)
        return body.outputs[node.op == "Loop" :]

    def _plain(self, node: OnnxNode) -> list[Edge]:
        """Edges with the types of its outputs. ONNX Runtime infers the widened ones."""
        by_attribute = _widen_attributes(node.proto)
        try:
            types = iter(self.sessions.prepare(node))
        except NodeFailedError as error:
            node.failure = str(error)
            return []
        taken, given = operators.slots(node.proto, self._opsets)
        floats = [(s, e) for s, e in zip(taken, node.inputs, strict=True) if e and FLOAT in e.type]
        bound = {slot.variable: edge.element for slot, edge in floats}
        results = []
        for at, (slot, name) in enumerate(zip(given, node.proto.output, strict=True)):
            edge = Edge(name, next(types) if name else "")
            follows_input = at == 0 and floats and any("float16" in t for t in slot.types)
            declared = bound.get(slot.variable, floats[0][1].element if follows_input else FLOAT32)
            edge.element = (by_attribute or declared) if FLOAT in edge.type else FLOAT32
            results.append(edge)
        return results

    def mark(self, node: OnnxNode, dtype: DType, *, is_mixed: bool, keeps_own: bool) -> None:
        taken, given = operators.slots(node.proto, self._opsets)
        edges = zip((*taken, *given), (*node.inputs, *node.outputs), strict=True)
        floats = [(slot, edge) for slot, edge in edges if edge and edge.is_float]
        edges_of_node = (*node.sources, *node.results)
        if node.bodies:
            floats = [(given[0], edge) for edge in edges_of_node if edge.is_float]
        elif any(FLOAT in edge.type and not edge.is_float for edge in edges_of_node):
            return
        if is_mixed:
            floats = [(slot, edge) for slot, edge in floats if edge.declared.is_half]
        else:
            floats = _as_converters_do(node, floats)
        node.narrow = {e: e.declared if is_mixed and keeps_own else dtype for _, e in floats}
        node.is_convertible = all(slot.takes(node.narrow[edge].name) for slot, edge in floats)


def _as_converters_do(
    node: OnnxNode, floats: list[tuple[operators.SchemaSlot, Edge]]
) -> list[tuple[operators.SchemaSlot, Edge]]:
    """The float inputs and outputs that become 16-bit: all that the operator allows."""
    if node.op == "BitCast":
        return []
    if node.op in ("Cast", "ConstantOfShape") or node.bodies:
        return floats
    if node.op in operators.RESIZES:  # The other inputs are coordinates and scales.
        floats = [(slot, edge) for slot, edge in floats if slot.variable == floats[0][0].variable]
    free = {slot.variable for slot, e in floats if e.producer is not node and slot.takes("float16")}
    first = next((slot for slot, edge in floats if edge.producer is node), None)
    if first and first.variable not in free:
        return []
    return [(slot, edge) for slot, edge in floats if slot.variable in free]
