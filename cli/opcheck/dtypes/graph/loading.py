"""Loads a model as a small protobuf message and separate arrays, so that copying it is cheap."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx import TensorProto, numpy_helper

from opcheck.dtypes.graph.network import Data
from opcheck.errors import OpcheckError
from opcheck.guest.dtypes import BY_ONNX
from opcheck.models.inputs import widened
from opcheck.models.storage import external_data, load_model

INLINE_ELEMENTS = 1024
"""A tensor of up to this size stays in the protobuf message."""


@dataclass
class LoadedModel:
    proto: onnx.ModelProto
    """With its functions inlined. A large tensor's external location is a key of `detached`."""
    detached: dict[str, Data] = field(default_factory=dict)
    data_files: set[Path] = field(default_factory=set)

    def values(self, tensor: TensorProto) -> Data:
        """An array, with 16-bit floats widened. A TensorProto if numpy lacks the dtype."""
        if tensor.data_location != TensorProto.EXTERNAL:
            return widened(_decode(tensor))
        key = tensor.external_data[0].value
        self.detached[key] = widened(self.detached[key])
        return self.detached[key]


def load(path: Path) -> LoadedModel:
    whole = load_model(path)
    loaded = LoadedModel(onnx.ModelProto())
    bodies = [node for function in whole.functions for node in function.node]
    for tensor in [*whole.graph.initializer, *_tensors([*whole.graph.node, *bodies])]:
        _detach(tensor, path, loaded)
    # Protobuf frees memory only with the whole message.
    loaded.proto.ParseFromString(whole.SerializeToString())
    if loaded.proto.functions:
        loaded.proto = onnx.inliner.inline_local_functions(loaded.proto, convert_version=True)
    return loaded


def raise_opset_for_bfloat16(loaded: LoadedModel) -> list[str]:
    """Most operators take bfloat16 by opset 15, and convolutions from 22. Returns notices."""
    model = loaded.proto
    wanted = 22 if any(node.op_type.startswith("Conv") for node in model.graph.node) else 15
    if all(opset.domain or opset.version >= wanted for opset in model.opset_import):
        return []
    try:
        raised = onnx.version_converter.convert_version(model, wanted)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return []  # The nodes that lack bfloat16 then stay in float32, and the report says so.
    raised.ir_version = max(raised.ir_version, 10 if wanted == 22 else 8)
    for field_name in ("input", "output"):  # The converter adds the shapes that it infers.
        raised.graph.ClearField(field_name)
        getattr(raised.graph, field_name).extend(getattr(model.graph, field_name))
    loaded.proto = raised
    return [f"The model is raised to opset {wanted}, which bfloat16 needs."]


def _tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("t"):
                yield attribute.t
            yield from attribute.g.initializer
            yield from _tensors(attribute.g.node)


def _detach(tensor: TensorProto, model: Path, loaded: LoadedModel) -> None:
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            values = _read_external(tensor, model, loaded.data_files)
        elif math.prod(tensor.dims) > INLINE_ELEMENTS:
            values = _decode(tensor)
        else:
            return
    except (ValueError, TypeError, KeyError) as error:
        raise OpcheckError(f"the tensor {tensor.name} is damaged: {error}") from error
    key = str(len(loaded.detached))
    loaded.detached[key] = values
    stub = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    stub.data_location = TensorProto.EXTERNAL
    stub.external_data.add(key="location", value=key)
    tensor.CopyFrom(stub)


def _numpy_dtype(tensor: TensorProto) -> Any:
    """None for a type such as int4, whose values stay in a TensorProto."""
    dtype = BY_ONNX.get(tensor.data_type)
    return dtype.to_numpy() if dtype and (dtype.is_in_numpy or dtype.is_half) else None


def _decode(tensor: TensorProto) -> Data:
    if (dtype := _numpy_dtype(tensor)) is None:
        return TensorProto.FromString(tensor.SerializeToString())
    if raw := tensor.raw_data:
        return np.frombuffer(raw, dtype).reshape(tensor.dims)
    return numpy_helper.to_array(tensor)


def _read_external(tensor: TensorProto, model: Path, files: set[Path]) -> Data:
    path, span = external_data(tensor.name, tensor, model)
    files.add(path)
    raw = np.fromfile(path, np.uint8, len(span), offset=span.start)
    if dtype := _numpy_dtype(tensor):
        return raw.view(dtype).reshape(tensor.dims)
    return TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw.tobytes())
