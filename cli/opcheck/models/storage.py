"""Reads an ONNX file, and finds its external data. onnx, an extra, is imported only when used."""

import ntpath
import os
from pathlib import Path, PureWindowsPath
from typing import Any

from opcheck.errors import MissingExtraError, OpcheckError

SIZE_LIMIT = 2**31 - 1
"""Protobuf's limit, which applies to the model without its external data."""


def load_model(path: Path) -> Any:
    """The ModelProto, without its external data."""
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
        if b"https://git-lfs" in content[:32]:
            raise OpcheckError("a Git LFS pointer, not the file itself: run git lfs pull") from None
        raise OpcheckError(f"a truncated or damaged ONNX model: {error}") from error
    if not model.HasField("graph"):
        raise OpcheckError("a truncated or damaged ONNX model: it has no graph")
    # opset_import follows the graph, and protobuf accepts a file that is cut between two fields.
    if model.ir_version >= 3 and not model.opset_import:
        raise OpcheckError("a truncated or damaged ONNX model: it names no operator set")
    return model


def external_data(name: str, tensor: Any, model: Path) -> tuple[Path, int, int]:
    """The file, offset and length of an external tensor. The length is 0 if it is not stated.

    The file must lie in the model's folder.
    """
    fields = {entry.key: entry.value for entry in tensor.external_data}
    if not isinstance(location := fields.get("location"), str) or not location or "\0" in location:
        raise OpcheckError(f"{name} names no valid file for its external data")
    path = model.parent / os.path.normpath(location)
    written = PureWindowsPath(ntpath.normpath(location))  # It takes either kind of slash.
    # A model hub's cache links both the model and its data into one folder of blobs.
    real = Path(os.path.realpath(path))
    linked_inside = real.is_relative_to(model.parent.resolve()) or (
        real.parent == model.resolve().parent
    )
    if written.anchor or ".." in written.parts or not linked_inside:
        raise OpcheckError(f"the data of {name} lies outside the model's folder: {location}")
    if not os.path.isfile(path):
        raise OpcheckError(f"its external data file {location} is missing")
    try:
        return path, int(fields.get("offset") or 0), int(fields.get("length") or 0)
    except ValueError:
        raise OpcheckError(f"the offset or length of {name} is not a number") from None
