"""ONNX: every tensor anywhere in the protobuf message, and external data."""

import hashlib
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from opcheck import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats.reader import Reader
from opcheck.denormals.weights.tensors import SideFile, Stored, TensorResult, Unjudged
from opcheck.errors import OpcheckError
from opcheck.guest.dtypes import BY_ONNX, FLOATS, DType
from opcheck.kernels.arrays import Array
from opcheck.models.storage import external_data, load_model

_TYPED_FIELDS = {16: ("int32_data", "<u2"), 32: ("float_data", "<f4"), 64: ("double_data", "<f8")}
"""By the bits of a real value: the field that is used instead of raw_data, and its dtype."""


def _holders(message: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each TensorProto, and each attribute that holds floats, by the name that the graph uses."""
    kind = message.DESCRIPTOR.name
    if kind == "TensorProto":
        yield name or str(message.name), message
    elif kind == "NodeProto":
        label = str(next(iter(message.output), "") or message.name or message.op_type)
        for attribute in message.attribute:
            is_constant = message.op_type == "Constant"
            yield from _holders(attribute, label if is_constant else f"{label}.{attribute.name}")
    elif kind != "ValueInfoProto":
        if kind == "AttributeProto":
            name = name or str(message.name)
            if message.floats or (message.name == "value_float" and message.HasField("f")):
                yield name, message
        for field, value in message.ListFields():
            if field.message_type is not None and field.name != "indices":
                for child in [value] if hasattr(value, "DESCRIPTOR") else value:
                    yield from _holders(child, "" if kind == "GraphProto" else name)


def _is_attribute(holder: Any) -> bool:
    return bool(holder.DESCRIPTOR.name == "AttributeProto")


def _counted_dtype(holder: Any) -> DType | None:
    dtype = FLOATS["float32"] if _is_attribute(holder) else BY_ONNX.get(holder.data_type)
    return dtype and tensors.COUNTED.get(dtype.name)


def _uncounted(name: str, tensor: Any) -> TensorResult:
    known = tensor.DESCRIPTOR.enum_types_by_name["DataType"].values_by_number
    kind = str(known[tensor.data_type].name if tensor.data_type in known else tensor.data_type)
    return tensors.not_judged(name, kind)


def _is_external(holder: Any) -> bool:
    return not _is_attribute(holder) and holder.data_location == holder.EXTERNAL


def _size(name: str, tensor: Any, dtype: DType, available: int) -> int:
    """The number of elements, after checking that they fill exactly `available` bytes."""
    shape = tensor.dims[:64]
    if min(tensor.dims, default=0) < 0 or math.prod(shape) * dtype.bits != 8 * available:
        raise OpcheckError(
            f"{name} has {available:,} bytes, which does not fit {dtype.name} of shape {shape}"
        )
    return int(math.prod(shape))


def _values(name: str, holder: Any, dtype: DType) -> Array:
    if _is_attribute(holder):
        return np.array(holder.floats or [holder.f], np.float32)
    field, carrier = _TYPED_FIELDS[dtype.real.bits]
    raw = holder.raw_data or np.array(getattr(holder, field)).astype(carrier).tobytes()
    return np.frombuffer(raw, dtype.to_numpy(), _size(name, holder, dtype, len(raw)))


def _flush_inline(name: str, holder: Any, dtype: DType) -> None:
    before = _values(name, holder, dtype)
    after = before.copy()
    if not tensors.flush(after):
        return
    key, carrier = ("floats", "<f4") if _is_attribute(holder) else _TYPED_FIELDS[dtype.real.bits]
    if getattr(holder, "raw_data", None):
        holder.raw_data = after.tobytes()
    elif not getattr(holder, key):
        holder.f = after.item()
    else:
        # Assign only the changed values: a round trip through Python would alter a signalling NaN.
        word = f"u{np.dtype(carrier).itemsize}"
        for index in np.flatnonzero(before.view(word) != after.view(word)).tolist():
            getattr(holder, key)[index] = after.view(carrier)[index].item()


def _stored(name: str, tensor: Any, dtype: DType, span: range) -> Stored:
    return Stored(name, dtype.to_numpy(), span.start, _size(name, tensor, dtype, len(span)))


def _unused(path: Path, spans: list[range]) -> Iterator[Unjudged]:
    """Report the bytes of a data file that are neither this model's tensors nor zero padding."""
    size, reached, unused = path.stat().st_size, 0, 0
    with path.open("rb") as file:
        for span in [*sorted(spans, key=lambda span: span.start), range(size, size)]:
            gap = range(reached, min(span.start, size))
            unused += len(gap) * any(block.strip(b"\0") for block in tensors.raw_blocks(file, gap))
            reached = max(reached, span.stop)
    if unused:
        reason = f"{unused:,} bytes belong to no tensor of this model"
        yield Unjudged(path.name, reason, known_limit=True)


def scan(path: Path) -> Iterator[TensorResult]:
    spans: dict[Path, list[range]] = {}
    model = load_model(path)
    for name, holder in _holders(model):
        if _is_external(holder):
            data, span = external_data(name, holder, path)
            spans.setdefault(data, []).append(span)
        if not (dtype := _counted_dtype(holder)):
            yield _uncounted(name, holder)
        elif _is_external(holder):
            with data.open("rb") as file:
                yield from tensors.count_stored(file, _stored(name, holder, dtype, span))
        else:
            yield from tensors.count(name, dtype.to_numpy(), [_values(name, holder, dtype)])
    for data, used in spans.items():
        yield SideFile(os.path.relpath(data, path.parent), data)
        yield from _unused(data, used)
    size = model.ByteSize()
    model.DiscardUnknownFields()  # Protobuf silently keeps the fields of newer ONNX versions.
    if unknown := size - model.ByteSize():
        reason = f"{unknown:,} bytes are in fields that this onnx does not know"
        yield Unjudged(path.stem, reason, known_limit=True)


class OnnxReader(Reader):
    name, suffixes = "ONNX", (".onnx",)

    def scan(self, path: Path) -> Iterator[TensorResult]:
        return scan(path)

    def flush_alone(self, path: Path, copy: Path) -> None:
        self.flush(path, copy, rename_data=True)

    def flush(self, path: Path, copy: Path, *, rename_data: bool = False) -> None:
        """External data goes beside `copy`: under its old names, or under names made from it."""
        model = load_model(path)
        locations: dict[Path, str] = {}
        checksums: dict[Path, list[Any]] = {}
        for name, holder in _holders(model):
            dtype = _counted_dtype(holder)
            if not _is_external(holder):
                if dtype:
                    _flush_inline(name, holder, dtype)
                continue
            original, span = external_data(name, holder, path)
            new_name = f"{copy.name}.{len(locations)}.data" if locations else f"{copy.name}.data"
            old_name = os.path.relpath(original, path.parent)
            location = locations.setdefault(original, new_name if rename_data else old_name)
            if not (data := copy.parent / location).exists():  # Models may share their data.
                data.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(original, data)
                inputs.keep_private(original, data)
            if dtype:
                with data.open("r+b") as file:
                    tensors.flush_stored(file, _stored(name, holder, dtype, span))
            for entry in holder.external_data:
                if entry.key == "location" and rename_data:
                    entry.value = location
                elif entry.key == "checksum":
                    checksums.setdefault(data, []).append(entry)
        for data, entries in checksums.items():
            with data.open("rb") as content:
                digest = hashlib.file_digest(content, "sha1").hexdigest()
            for entry in entries:
                entry.value = digest
        copy.write_bytes(model.SerializeToString())
