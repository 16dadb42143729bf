"""ONNX: every tensor anywhere in the protobuf message, and external data."""

import hashlib
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from opcheck.denormals import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats.reader import Reader
from opcheck.denormals.weights.tensors import Exempt, SideFile, Stored, TensorResult, Unjudged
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
    is_exempt = kind.startswith(("INT", "UINT", "BOOL", "STRING"))
    return Exempt(name) if is_exempt else tensors.not_judged(name, f"ONNX type {kind}")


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
    if _is_attribute(holder) and not holder.floats:
        holder.f = after.item()
    elif not _is_attribute(holder) and holder.raw_data:
        holder.raw_data = after.tobytes()
    else:
        # Assign only the changed values: a round trip through Python would alter a signalling NaN.
        key, carrier = (
            ("floats", "<f4") if _is_attribute(holder) else _TYPED_FIELDS[dtype.real.bits]
        )
        word = f"u{np.dtype(carrier).itemsize}"
        for index in np.flatnonzero(before.view(word) != after.view(word)).tolist():
            getattr(holder, key)[index] = after.view(carrier)[index].item()


def _external(name: str, tensor: Any, model: Path) -> tuple[SideFile, range, Stored | None]:
    """A tensor's data file and its bytes there. The last item is None if it is not counted."""
    path, offset, length = external_data(name, tensor, model)
    file = SideFile(os.path.relpath(path, model.parent), path)
    if size := path.stat().st_size:
        try:
            inputs.first_bytes(path)
        except OpcheckError as error:
            raise OpcheckError(f"its external data file {file.name}: {error}") from error
    if not (dtype := _counted_dtype(tensor)):
        return file, range(offset, offset + length if length else size), None
    length = length or math.prod(tensor.dims[:64]) * dtype.bits // 8
    if offset < 0 or offset + length > size:
        raise OpcheckError(
            f"{file.name} is truncated, or the model is wrong: {name} needs bytes {offset:,} to "
            f"{offset + length:,}, and the file has {size:,}"
        )
    stored = Stored(name, dtype.to_numpy(), offset, _size(name, tensor, dtype, length))
    return file, range(offset, offset + length), stored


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
    spans: dict[SideFile, list[range]] = {}
    model = load_model(path)
    for name, holder in _holders(model):
        stored = None
        if _is_external(holder):
            side, span, stored = _external(name, holder, path)
            spans.setdefault(side, []).append(span)
        if not (dtype := _counted_dtype(holder)):
            yield _uncounted(name, holder)
        elif stored:
            with side.path.open("rb") as file:
                yield from tensors.count_stored(file, stored)
        else:
            yield from tensors.count(name, dtype.to_numpy(), [_values(name, holder, dtype)])
    yield from spans
    for data, used in spans.items():
        yield from _unused(data.path, used)
    size = model.ByteSize()
    model.DiscardUnknownFields()  # Protobuf silently keeps the fields of newer ONNX versions.
    if unknown := size - model.ByteSize():
        reason = f"{unknown:,} bytes are in fields that this onnx does not know"
        yield Unjudged(path.stem, reason, known_limit=True)


def _flush(path: Path, copy: Path, *, rename_data: bool) -> None:
    """External data goes beside `copy`: under its old names, or under names made from `copy`."""
    model = load_model(path)
    copies: dict[str, str] = {}
    checksums: dict[Path, list[Any]] = {}
    for name, holder in _holders(model):
        if not _is_external(holder):
            if dtype := _counted_dtype(holder):
                _flush_inline(name, holder, dtype)
            continue
        side, _, stored = _external(name, holder, path)
        new_name = f"{copy.name}.{len(copies)}.data" if copies else f"{copy.name}.data"
        location = copies.setdefault(side.name, new_name if rename_data else side.name)
        if not (data := copy.parent / location).exists():  # Models may share their data.
            data.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(side.path, data)
            inputs.keep_private(side.path, data)
        if stored:
            with data.open("r+b") as file:
                tensors.flush_stored(file, stored)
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


class OnnxReader(Reader):
    name, suffixes = "ONNX", (".onnx",)

    def scan(self, path: Path) -> Iterator[TensorResult]:
        return scan(path)

    def flush(self, path: Path, copy: Path) -> None:
        _flush(path, copy, rename_data=False)

    def flush_alone(self, path: Path, copy: Path) -> None:
        _flush(path, copy, rename_data=True)
