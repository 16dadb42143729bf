"""Builds the inputs of an ONNX model from the user's files, and generates the rest."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from opcheck import names
from opcheck.errors import OpcheckError

_MAX_ELEMENTS = 2**31

GivenArray = tuple[str, NDArray[Any]]
"""Where an array came from, for messages, and the array."""


def _resolve(kind: str, given: str, known: list[str]) -> str:
    if not known:
        raise OpcheckError(f"unknown {kind} {given!r}: the model has none")
    return given if given in known else names.resolve(kind, given, names.plain(known))


def _dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    if code := value.type.tensor_type.elem_type:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
        if dtype.kind in "biuf" and dtype.isbuiltin == 1:
            return dtype
    raise OpcheckError(
        f"the input {value.name!r} is not a tensor of a numpy number type: "
        "build the inputs in a function and use --call"
    )


def widened(values: Any) -> Any:
    """A float16 or bfloat16 array as float32. Anything else is returned as it is."""
    is_half = isinstance(values, np.ndarray) and values.dtype.name in ("float16", "bfloat16")
    return values.astype(np.float32) if is_half else values


def read_array(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise OpcheckError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # numpy's header parser raises many kinds.
        raise OpcheckError(f"{path} is not a .npy array of numbers: {error}") from error


def _fitted(value: onnx.ValueInfoProto, given: GivenArray, sizes: dict[str, int]) -> NDArray[Any]:
    """Also records in `sizes` the named dimensions that the array settles."""
    path, array = given
    dtype, dims = _dtype(value), value.type.tensor_type.shape.dim
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise OpcheckError(f"{path} holds {array.dtype}, but the input {value.name!r} is {dtype}")
    for dim, size in zip(dims, array.shape, strict=False):
        if dim.dim_param:
            sizes.setdefault(dim.dim_param, size)
    wanted = [dim.dim_value if dim.dim_value > 0 else sizes.get(dim.dim_param) for dim in dims]
    fits = len(wanted) == array.ndim and all(
        want in (None, size) for want, size in zip(wanted, array.shape, strict=True)
    )
    if value.type.tensor_type.HasField("shape") and not fits:
        shown = ", ".join("any" if size is None else str(size) for size in wanted)
        raise OpcheckError(
            f"{path} has shape {list(array.shape)}, but {value.name!r} needs [{shown}]"
        )
    with np.errstate(over="ignore"):
        fitted = np.array(array, dtype, order="C")
    if np.any(np.isfinite(array) != np.isfinite(fitted) if dtype.kind == "f" else array != fitted):
        raise OpcheckError(f"{path} holds values beyond {dtype}, the dtype of {value.name!r}")
    return fitted


def _shape(value: onnx.ValueInfoProto, sizes: Mapping[str, int], assumed: list[str]) -> list[int]:
    """The shape to generate. Dimensions of unknown size are 1, and are added to `assumed`."""
    if not value.type.tensor_type.HasField("shape"):
        raise OpcheckError(f"the input {value.name!r} has no shape: give it with --input")
    shape = []
    for axis, dim in enumerate(value.type.tensor_type.shape.dim):
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        shape.append(dim.dim_value if is_fixed else sizes.get(dim.dim_param, 1))
        if not is_fixed and dim.dim_param not in sizes:
            assumed.append(dim.dim_param or f"axis {axis} of {value.name}")
    if math.prod(shape) > _MAX_ELEMENTS:
        raise OpcheckError(f"the input {value.name!r} would have shape {shape}, which is too large")
    return shape


def build_inputs(
    graph: onnx.GraphProto, files: Mapping[str, Path], dims: Mapping[str, int]
) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """An array for each input, and notices of what was generated or assumed."""
    named = {resolve_input(graph, name): path for name, path in files.items()}
    return complete(graph, {name: (str(p), read_array(p)) for name, p in named.items()}, dims)


def resolve_input(graph: onnx.GraphProto, name: str) -> str:
    return _resolve("input", name, [value.name for value in graph.input])


def required_inputs(graph: onnx.GraphProto) -> list[str]:
    """Older exporters list every initializer as an input too. Those need no value."""
    stored = {tensor.name for tensor in graph.initializer}
    return [value.name for value in graph.input if value.name not in stored]


def complete(
    graph: onnx.GraphProto, given: Mapping[str, GivenArray], dims: Mapping[str, int]
) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """As `build_inputs`, from arrays that are already read."""
    inputs = {value.name: value for value in graph.input}
    named = [dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim]
    sizes = {_resolve("dimension", name, [*filter(None, named)]): n for name, n in dims.items()}
    arrays = {name: _fitted(inputs[name], array, sizes) for name, array in given.items()}
    generated = [name for name in required_inputs(graph) if name not in given]
    assumed: list[str] = []
    random = np.random.default_rng(0)
    for name in generated:
        dtype, shape = _dtype(inputs[name]), _shape(inputs[name], sizes, assumed)
        # 1 is a valid token, mask, length and size, where a random integer seldom is.
        values = random.standard_normal(shape) if dtype.kind == "f" else np.ones(shape, dtype)
        arrays[name] = np.asarray(values, dtype)
    notices = {
        "Generated values stand in for {}: --input gives real ones.": generated,
        "Taken to be 1: {}. --dim sets a named dimension.": list(dict.fromkeys(assumed)),
    }
    return arrays, [text.format(", ".join(items)) for text, items in notices.items() if items]
