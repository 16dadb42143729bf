"""Writes a network as a mixed-precision model, with a cast only where the dtype changes."""

from collections import ChainMap
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from opcheck.dtypes.graph.emulation import stored_constant
from opcheck.dtypes.graph.loading import INLINE_ELEMENTS
from opcheck.dtypes.graph.network import FLOAT32, Data, Edge, Kept, Network, OnnxNode, Subgraph
from opcheck.dtypes.graph.operators import CASTS, SHAPE_ONLY, TYPE_ATTRIBUTES
from opcheck.guest.dtypes import DTYPES, DType

_ALIGNMENT = 1 << 16
"""Of external data, so that every platform can map it into memory."""
_Versions = ChainMap[tuple[Edge, str], str]
"""The name under which an edge exists in each dtype, in a subgraph and those around it."""


def data_path(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def write_model(network: Network, kept: Kept, path: Path, *, external: bool) -> None:
    """With `external`, large tensors go to `data_path(path)`.

    It releases the network's weights, to make room for protobuf's copies.
    """
    model = onnx.ModelProto()
    model.CopyFrom(network.proto)
    model.ir_version = max(model.ir_version, 4)  # Before that, initializers had to be inputs too.
    with data_path(path).open("wb") as data:
        writer = _ModelWriter(network, kept, data if external else None)
        writer.write(network.main, model.graph, ChainMap(), None)
    if not data_path(path).stat().st_size:
        data_path(path).unlink()
    network.release_weights()
    path.write_bytes(model.SerializeToString())


def _code(dtype: DType) -> int:
    assert dtype.onnx is not None
    return dtype.onnx


def _stored(values: Data, dtype: DType) -> Data:
    return stored_constant(values, dtype, dtype.to_numpy()) if dtype.is_half else values


class _ModelWriter:
    def __init__(self, network: Network, kept: Kept, data: IO[bytes] | None) -> None:
        self._kept = kept
        self._data = data
        self._homes: dict[Edge, tuple[onnx.GraphProto, _Versions]] = {}
        """For each initializer, the graph that holds it."""
        edges = [edge for node in network.nodes for edge in (*node.sources, *node.results)]
        self._taken = {edge.name for edge in (*edges, *network.main.inputs, *network.main.outputs)}
        self._taken |= {node.name for node in network.nodes}
        self._main_outputs = set(network.main.outputs)
        self._named: set[Edge] = set()

    def write(
        self, body: Subgraph, graph: onnx.GraphProto, outer: _Versions, owner: OnnxNode | None
    ) -> None:
        """Refill `graph`, a copy of the body's message. `owner` is its control-flow node."""
        versions, given = outer.new_child(), {edge.name: edge for edge in body.inputs}
        defaults = [tensor for tensor in body.proto.initializer if tensor.name in given]
        for field in ("node", "initializer", "input", "value_info"):
            graph.ClearField(field)
        graph.initializer.extend(t for t in defaults if t.data_location != TensorProto.EXTERNAL)
        graph.input.extend(value for value in body.proto.input if value.name in given)
        self._homes.update(dict.fromkeys(body.initializers, (graph, versions)))
        for value, edge in zip(graph.input, body.inputs, strict=True):
            versions[edge, edge.dtype(self._kept).name] = edge.name
            _retype(value, edge, edge.dtype(self._kept))
        self._named.update(body.inputs)
        for node in body.nodes:
            self._write_node(node, graph, versions)
        for value, edge in zip(graph.output, body.outputs, strict=True):
            dtype = owner.dtype(edge, self._kept) if owner else edge.declared
            name = self._version(edge, dtype, graph, versions)
            # A subgraph has to make its outputs itself, and the model's outputs keep their names.
            if owner and not any(name in node.output for node in reversed(graph.node)):
                value.name = self._fresh(f"{edge.name}_result")
            elif owner:
                value.name = name
            if value.name != name:
                graph.node.add(op_type="Identity", input=[name], output=[value.name])
            _retype(value, edge, dtype)

    def _write_node(self, node: OnnxNode, graph: onnx.GraphProto, versions: _Versions) -> None:
        first = node.inputs[0] if node.inputs else None
        if node.op in CASTS and first and first.is_float and node.results[0].is_float:
            dtype = node.dtype(result := node.results[0], self._kept)
            if first.constant is None or dtype is node.dtype(first, self._kept):
                name = self._version(first, dtype, graph, versions, cast=node.name)
                versions[result, dtype.name] = name
                return
        proto = onnx.NodeProto()
        proto.CopyFrom(node.proto)
        for at, edge in enumerate(node.inputs):
            if edge:
                takes_any = node.op in SHAPE_ONLY
                dtype = edge.dtype(self._kept) if takes_any else node.dtype(edge, self._kept)
                proto.input[at] = self._version(edge, dtype, graph, versions)
        for attribute in proto.attribute:
            if attribute.name in node.bodies:
                self.write(node.bodies[attribute.name], attribute.g, versions, node)
        for at, edge in enumerate(node.outputs):
            if edge:
                dtype = node.dtype(edge, self._kept)
                proto.output[at] = versions[edge, dtype.name] = self._name(edge, dtype)
        if node.results and (dtype := node.dtype(node.results[0], self._kept)).is_half:
            _narrow_attributes(proto, dtype)
        graph.node.append(proto)

    def _version(
        self, edge: Edge, dtype: DType, graph: onnx.GraphProto, versions: _Versions, cast: str = ""
    ) -> str:
        """The name of `edge` in `dtype`. The first use adds the constant or the cast."""
        if (edge, dtype.name) in versions:
            return versions[edge, dtype.name]
        name = self._name(edge, dtype)
        if edge in self._homes:
            graph, versions = self._homes[edge]
            self._fill(graph.initializer.add(), name, edge.constant, dtype)
        elif edge.constant is not None:
            constant = graph.node.add(op_type="Constant", output=[name])
            value = constant.attribute.add(name="value", type=onnx.AttributeProto.TENSOR)
            self._fill(value.t, name, edge.constant, dtype)
        else:
            source = versions[edge, edge.dtype(self._kept).name]
            cast = cast or self._fresh(f"{name}_cast")
            graph.node.append(helper.make_node("Cast", [source], [name], cast, to=_code(dtype)))
        versions[edge, dtype.name] = name
        return name

    def _name(self, edge: Edge, dtype: DType) -> str:
        """The first version of an edge gets its name, unless a model output needs that."""
        if edge in self._named or (edge in self._main_outputs and dtype is not edge.declared):
            return self._fresh(f"{edge.name}_{dtype.name}")
        self._named.add(edge)
        return edge.name

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _fill(self, tensor: TensorProto, name: str, values: Data, dtype: DType) -> None:
        if isinstance(values, TensorProto):
            tensor.CopyFrom(values)
        else:
            values = _stored(values, dtype)
            tensor.dims.extend(values.shape)
            tensor.data_type = _code(DTYPES[values.dtype.name])
            if self._data and values.size > INLINE_ELEMENTS:
                self._append_external(tensor, self._data, values.reshape(-1).view(np.uint8))
            else:
                tensor.raw_data = values.tobytes()
        tensor.name = name

    @staticmethod
    def _append_external(tensor: TensorProto, data: IO[bytes], raw: Data) -> None:
        data.write(bytes(-data.tell() % (_ALIGNMENT if raw.size > 16 * _ALIGNMENT else 64)))
        place = {"location": Path(data.name).name, "offset": data.tell(), "length": raw.size}
        data.write(raw)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))


def _retype(value: onnx.ValueInfoProto, edge: Edge, dtype: DType) -> None:
    if edge.is_float:
        value.type.tensor_type.elem_type = _code(dtype)


def _narrow_attributes(node: onnx.NodeProto, dtype: DType) -> None:
    """Make a node whose attributes choose its result's dtype give `dtype`."""
    if node.op_type == "ConstantOfShape":
        fill = numpy_helper.to_array(node.attribute[0].t) if node.attribute else np.zeros(1, "f4")
        tensor = helper.make_tensor("", _code(dtype), [1], _stored(fill, dtype).tobytes(), raw=True)
        node.ClearField("attribute")
        node.attribute.append(helper.make_attribute("value", tensor))
    for attribute in node.attribute:
        if attribute.name in TYPE_ATTRIBUTES and attribute.i == _code(FLOAT32):
            attribute.i = _code(dtype)
