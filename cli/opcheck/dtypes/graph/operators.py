"""What the audit needs to know about ONNX operators."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx

from opcheck.guest.models import runtime

CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})
SHAPE_ONLY = frozenset({"Shape", "Size"})
"""They never look at their input's values, so its dtype does not matter."""
MOVES = frozenset(
    {
        *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
        *("Concat", "Split", "Slice", "Gather", "GatherElements", "GatherND", "Where", "Trilu"),
        *("Pad", "DepthToSpace", "SpaceToDepth"),
    }
)
"""They only copy values, so their results need no rounding."""
CASTS = frozenset({"Cast", "CastLike"})
CONTRACTIONS = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "LSTM", "GRU"})
"""Where most of the time goes, and so where 16 bits pay."""
RESIZES = frozenset({"Resize", "Upsample"})
MEANS = frozenset({"ReduceMean", "GlobalAveragePool"})

TYPE_ATTRIBUTES = frozenset({"to", "dtype", "output_dtype", "output_datatype"})
"""Each holds the dtype of its node's result."""


@dataclass(frozen=True)
class SchemaSlot:
    """An input or output in an operator's schema."""

    variable: str
    """Such as "T". Slots with the same variable have the same type."""
    types: frozenset[str]

    def takes(self, dtype: str) -> bool:
        return f"tensor({dtype})" in self.types


@functools.cache
def _schemas() -> dict[tuple[str, str, int], Any]:
    """ONNX Runtime's, since onnx does not know the contrib operators."""
    everything = runtime().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return {(schema.domain, schema.name, schema.since_version): schema for schema in everything}


@functools.cache
def _formal_slots(domain: str, op: str, version: int) -> list[list[SchemaSlot]]:
    """The inputs and the outputs in the newest schema up to `version`."""
    known = [v for d, name, v in _schemas() if (d, name) == (domain, op) and v <= version]
    schema = _schemas()[domain, op, max(known)] if known else None
    sides = (schema.inputs, schema.outputs) if schema else ((), ())
    return [[SchemaSlot(slot.typeStr, frozenset(slot.types)) for slot in side] for side in sides]


def slots(node: onnx.NodeProto, opsets: Mapping[str, int]) -> list[list[SchemaSlot]]:
    """One for each of the node's inputs, and one for each of its outputs."""
    inputs, outputs = _formal_slots(node.domain, node.op_type, opsets.get(node.domain, 1))

    def repeat_last(formal: list[SchemaSlot], count: int) -> list[SchemaSlot]:
        return (formal + (formal[-1:] or [SchemaSlot("", frozenset())]) * count)[:count]

    return [repeat_last(inputs, len(node.input)), repeat_last(outputs, len(node.output))]


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    found = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(found, default)
