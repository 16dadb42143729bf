"""ONNX: every tensor of a model, wherever in the message it lies, and external data too."""

import hashlib
import math
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opcheck.denormals import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.tensors import Array, Entry, Exempt, Stored, Unjudged
from opcheck.errors import MissingExtraError, OpcheckError

SIZE_LIMIT = 2**31 - 1
"""Protobuf's own, for the model without its external data."""

# Each type's dtype, and the field that holds it when raw_data does not, with that field's dtype.
_FLOATS: dict[str, tuple[np.dtype[Any], str, str]] = {
    "FLOAT": (np.dtype("<f4"), "float_data", "<f4"),
    "DOUBLE": (np.dtype("<f8"), "double_data", "<f8"),
    "COMPLEX64": (np.dtype("<c8"), "float_data", "<f4"),
    "COMPLEX128": (np.dtype("<c16"), "double_data", "<f8"),
    "FLOAT16": (np.dtype("<f2"), "int32_data", "<u2"),
    "BFLOAT16": (tensors.BFLOAT16, "int32_data", "<u2"),
}
_EXEMPT = ("INT", "UINT", "BOOL", "STRING")


def _load(path: Path) -> Any:
    try:
        import onnx
    except ImportError:
        raise MissingExtraError("reading ONNX files", "onnx") from None
    if (size := path.stat().st_size) > SIZE_LIMIT:
        raise OpcheckError(f"not an ONNX model: it has {size:,} bytes, and the limit is 2 GiB")
    content = path.read_bytes()
    try:
        model = onnx.ModelProto.FromString(content)
    except Exception as error:  # Which one depends on how protobuf was built.
        raise OpcheckError(f"a truncated or damaged ONNX model: {error}") from error
    if not model.HasField("graph"):
        raise OpcheckError("a truncated or damaged ONNX model: it has no graph")
    # This follows the graph, and protobuf cannot tell that a file was cut between two fields.
    if model.ir_version >= 3 and not model.opset_import:
        raise OpcheckError("a truncated or damaged ONNX model: it names no operator set")
    return model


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


def _type_name(holder: Any) -> str:
    if _is_attribute(holder):
        return "FLOAT"
    known = holder.DESCRIPTOR.enum_types_by_name["DataType"].values_by_number
    return str(known[holder.data_type].name if holder.data_type in known else holder.data_type)


def _is_external(holder: Any) -> bool:
    return not _is_attribute(holder) and holder.data_location == holder.EXTERNAL


def _size(name: str, tensor: Any, available: int) -> int:
    """The number of elements, which must be what `available` bytes hold."""
    dtype, count = _FLOATS[_type_name(tensor)][0], math.prod(tensor.dims[:64])
    if min(tensor.dims, default=0) < 0 or count * dtype.itemsize != available:
        raise OpcheckError(
            f"{name} has {available:,} bytes, which does not fit {dtype.name} of shape "
            f"{tensor.dims[:64]}"
        )
    return int(count)


def _values(name: str, holder: Any) -> Array:
    if _is_attribute(holder):
        return np.array(holder.floats or [holder.f], np.float32)
    dtype, field, carrier = _FLOATS[_type_name(holder)]
    raw = holder.raw_data or np.array(getattr(holder, field)).astype(carrier).tobytes()
    return np.frombuffer(raw, dtype, _size(name, holder, len(raw)))


def _flush_inline(name: str, holder: Any) -> None:
    before = _values(name, holder)
    after = before.copy()
    if not tensors.flush(after):
        return
    if _is_attribute(holder):
        if not holder.floats:
            holder.f = after.item()
            return
        field, carrier = "floats", "<f4"
    elif holder.raw_data:
        holder.raw_data = after.tobytes()
        return
    else:
        _, field, carrier = _FLOATS[_type_name(holder)]
    # Only what changes goes through a Python float, which would alter a signalling NaN.
    word = f"u{np.dtype(carrier).itemsize}"
    for index in np.flatnonzero(before.view(word) != after.view(word)).tolist():
        getattr(holder, field)[index] = after.view(carrier)[index].item()


@dataclass(frozen=True)
class _External:
    location: str
    path: Path
    stored: Stored | None
    """None for a type that is not judged."""
    span: range


def _data_file(name: str, location: object, model: Path) -> Path:
    if not isinstance(location, str) or not location or "\0" in location:
        raise OpcheckError(f"{name} names no valid file for its external data")
    path = model.parent / os.path.normpath(location)
    # A model hub's cache links both the model and its data into one folder of blobs.
    real = Path(os.path.realpath(path))
    linked_inside = real.is_relative_to(model.parent.resolve()) or (
        real.parent == model.resolve().parent
    )
    if not inputs.stays_inside(location) or not linked_inside:
        raise OpcheckError(f"the data of {name} lies outside the model's folder: {location}")
    if not os.path.isfile(path):
        raise OpcheckError(f"its external data file {location} is missing")
    return path


def _external(name: str, tensor: Any, model: Path) -> _External:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    path = _data_file(name, fields.get("location"), model)
    location, size = os.path.normpath(fields["location"]), path.stat().st_size
    if size:
        try:
            inputs.first_bytes(path)
        except OpcheckError as error:
            raise OpcheckError(f"its external data file {location}: {error}") from error
    try:
        offset, length = int(fields.get("offset") or 0), int(fields.get("length") or 0)
    except ValueError:
        raise OpcheckError(f"the offset or length of {name} is not a number") from None
    if _type_name(tensor) not in _FLOATS:
        return _External(location, path, None, range(offset, offset + length if length else size))
    dtype = _FLOATS[_type_name(tensor)][0]
    length = length or math.prod(tensor.dims[:64]) * dtype.itemsize
    if offset < 0 or offset + length > size:
        raise OpcheckError(
            f"{location} is truncated, or the model is wrong: {name} needs bytes {offset:,} to "
            f"{offset + length:,}, and the file has {size:,}"
        )
    stored = Stored(name, dtype, offset, _size(name, tensor, length))
    return _External(location, path, stored, range(offset, offset + length))


def _unused(path: Path, spans: list[range]) -> Iterator[Unjudged]:
    """What a data file holds beyond this model's tensors and the zeros that align them."""
    size, reached, unused = path.stat().st_size, 0, 0
    with path.open("rb") as file:
        for span in [*sorted(spans, key=lambda span: span.start), range(size, size)]:
            gap = range(reached, min(span.start, size))
            unused += len(gap) * any(block.strip(b"\0") for block in tensors.raw_blocks(file, gap))
            reached = max(reached, span.stop)
    if unused:
        yield Unjudged(path.name, f"{unused:,} bytes belong to no tensor of this model")


def _unknown_fields(name: str, model: Any) -> Iterator[Unjudged]:
    """Protobuf keeps these without a word. This takes them out of `model`."""
    size = model.ByteSize()
    model.DiscardUnknownFields()
    if unknown := size - model.ByteSize():
        yield Unjudged(name, f"{unknown:,} bytes are in fields that this onnx does not know")


def scan(path: Path) -> tuple[list[Entry], set[Path]]:
    """The entries, and the files of external data."""
    entries: list[Entry] = []
    files: dict[Path, list[range]] = {}
    model = _load(path)
    for name, holder in _holders(model):
        kind = _type_name(holder)
        external = _external(name, holder, path) if _is_external(holder) else None
        if external:
            files.setdefault(external.path, []).append(external.span)
        if kind.startswith(_EXEMPT):
            entries.append(Exempt(name, kind.lower()))
        elif kind not in _FLOATS:
            entries.append(tensors.not_judged(name, f"ONNX type {kind}"))
        elif external and external.stored:
            with external.path.open("rb") as file:
                entries += tensors.count_stored(file, external.stored)
        else:
            entries += tensors.count(name, _FLOATS[kind][0], [_values(name, holder)])
    for data, spans in files.items():
        entries += _unused(data, spans)
    return [*entries, *_unknown_fields(path.stem, model)], set(files)


def flush(path: Path, copy: Path, *, rename_data: bool) -> None:
    """External data goes beside `copy`: under its old names, or under names made from `copy`."""
    model = _load(path)
    copies: dict[str, str] = {}
    checksums = []
    for name, holder in _holders(model):
        if not _is_external(holder):
            if _type_name(holder) in _FLOATS:
                _flush_inline(name, holder)
            continue
        external = _external(name, holder, path)
        new_name = f"{copy.name}.{len(copies)}.data" if copies else f"{copy.name}.data"
        location = copies.setdefault(
            external.location, new_name if rename_data else external.location
        )
        data = copy.parent / location
        if not data.exists():  # Models may share their data.
            data.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(external.path, data)
        if external.stored:
            with data.open("r+b") as file:
                tensors.flush_stored(file, external.stored)
        for entry in holder.external_data:
            if entry.key == "location" and rename_data:
                entry.value = location
            elif entry.key == "checksum":
                checksums.append((entry, data))
    digests = {data: _sha1(data) for data in {data for _, data in checksums}}
    for entry, data in checksums:
        entry.value = digests[data]
    copy.write_bytes(model.SerializeToString())


def _sha1(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()
