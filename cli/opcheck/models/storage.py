"""Reads an ONNX file, and finds its external data. onnx, an extra, is imported only when used."""

import math
import os
from pathlib import Path
from typing import Any

from opcheck import inputs
from opcheck.errors import MissingExtraError, OpcheckError
from opcheck.guest.dtypes import BY_ONNX

SIZE_LIMIT = 2**31 - 1
"""Protobuf's limit, which applies to the model without its external data."""


def load_model(path: Path) -> Any:
    """The ModelProto, without its external data."""
    try:
        import onnx
    except ImportError:
        raise MissingExtraError("reading ONNX files", "onnx") from None
    inputs.first_bytes(path)
    if (size := path.stat().st_size) > SIZE_LIMIT:
        raise OpcheckError(f"not an ONNX model: it has {size:,} bytes, and the limit is 2 GiB")
    content = path.read_bytes()
    try:
        model = onnx.ModelProto.FromString(content)
    except Exception as error:  # Which one depends on how protobuf was built.
        raise OpcheckError(f"a truncated or damaged ONNX model: {error}") from error
    if not model.HasField("graph"):
        raise OpcheckError("a truncated or damaged ONNX model: it has no graph")
    # opset_import follows the graph, and protobuf accepts a file that is cut between two fields.
    if model.ir_version >= 3 and not model.opset_import:
        raise OpcheckError("a truncated or damaged ONNX model: it names no operator set")
    return model


def external_data(name: str, tensor: Any, model: Path) -> tuple[Path, range]:
    """The file of an external tensor, which must lie in the model's folder, and its bytes there."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    if not isinstance(location := fields.get("location"), str) or not location or "\0" in location:
        raise OpcheckError(f"{name} names no valid file for its external data")
    path = model.parent / os.path.normpath(location)
    real = Path(os.path.realpath(path))
    is_blob = real.parent == model.resolve().parent  # A model hub's cache links both to one folder.
    if not (inputs.stays_inside(location) and (is_blob or model.parent.resolve() in real.parents)):
        raise OpcheckError(f"the data of {name} lies outside the model's folder: {location}")
    if not os.path.isfile(path):
        raise OpcheckError(f"its external data file {location} is missing")
    size, dtype = path.stat().st_size, BY_ONNX.get(tensor.data_type)
    try:
        if size:
            inputs.first_bytes(path)
        start, length = int(fields.get("offset") or 0), int(fields.get("length") or 0)
    except OpcheckError as error:
        raise OpcheckError(f"its external data file {location}: {error}") from error
    except ValueError:
        raise OpcheckError(f"the offset or length of {name} is not a number") from None
    stop = start + (length or (math.prod(tensor.dims[:64]) * dtype.bits // 8 if dtype else 0))
    if start < 0 or stop > size:
        raise OpcheckError(
            f"{location} is truncated, or the model is wrong: {name} needs bytes {start:,} to "
            f"{stop:,}, and the file has {size:,}"
        )
    return path, range(start, stop if length or dtype else size)
