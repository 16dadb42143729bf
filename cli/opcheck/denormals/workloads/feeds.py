"""Settles the type, shape and source of each input of an ONNX model."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from opcheck import names
from opcheck.errors import OpcheckError

_MOST_ELEMENTS = 2**31


@dataclass(frozen=True)
class Feed:
    name: str
    dtype: str
    shape: tuple[int, ...]
    file: str | None
    """A .npy file, or None for seeded values."""


def _known(kind: str, given: str, known: list[str]) -> str:
    if not known:
        raise OpcheckError(f"unknown {kind} {given!r}: the model has none")
    return given if given in known else names.resolve(kind, given, names.plain(known))


def _dtype(value: onnx.ValueInfoProto) -> "np.dtype[np.generic]":
    if code := value.type.tensor_type.elem_type:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
        if dtype.kind in "biuf" and dtype.isbuiltin == 1:
            return dtype
    raise OpcheckError(
        f"the input {value.name!r} is not a tensor of a numpy number type: "
        "build the inputs in a function and use --call"
    )


def _from_file(value: onnx.ValueInfoProto, path: Path, dims: dict[str, int]) -> Feed:
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
        array = np.load(path, mmap_mode="r")
    except OSError as error:
        raise OpcheckError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # numpy's header parser raises many kinds.
        raise OpcheckError(f"{path} is not a .npy array of numbers: {error}") from error
    dtype, tensor = _dtype(value), value.type.tensor_type
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise OpcheckError(f"{path} holds {array.dtype}, but the input {value.name!r} is {dtype}")
    if tensor.HasField("shape"):
        for dim, size in zip(tensor.shape.dim, array.shape, strict=False):
            if dim.dim_param:
                dims.setdefault(dim.dim_param, size)
        wanted = [
            d.dim_value if d.dim_value > 0 else dims.get(d.dim_param) for d in tensor.shape.dim
        ]
        if len(wanted) != array.ndim or any(
            want not in (None, size) for want, size in zip(wanted, array.shape, strict=True)
        ):
            shown = ", ".join("any" if size is None else str(size) for size in wanted)
            raise OpcheckError(
                f"{path} has shape {list(array.shape)}, but {value.name!r} needs [{shown}]"
            )
    return Feed(value.name, dtype.name, array.shape, os.path.abspath(path))


def _seeded(value: onnx.ValueInfoProto, dims: Mapping[str, int], assumed: list[str]) -> Feed:
    dtype, shape = _dtype(value), []
    if not value.type.tensor_type.HasField("shape"):
        raise OpcheckError(f"the input {value.name!r} has no shape: give it with --input")
    for axis, dim in enumerate(value.type.tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
            continue
        shape.append(dims.get(dim.dim_param, 1))
        if dim.dim_param not in dims:
            assumed.append(dim.dim_param or f"axis {axis} of {value.name}")
    if math.prod(shape) > _MOST_ELEMENTS:
        raise OpcheckError(f"the input {value.name!r} would have shape {shape}, which is too large")
    return Feed(value.name, dtype.name, tuple(shape), None)


def plan_feeds(
    graph: onnx.GraphProto, files: Mapping[str, Path], dims: Mapping[str, int]
) -> tuple[list[Feed], list[str]]:
    """The feeds, and the dimensions that were taken to be 1."""
    inputs = {value.name: value for value in graph.input}
    symbolic = [
        dim.dim_param
        for value in graph.input
        for dim in value.type.tensor_type.shape.dim
        if dim.dim_param
    ]
    sizes = {_known("dimension", name, symbolic): size for name, size in dims.items()}
    given = {_known("input", name, list(inputs)): path for name, path in files.items()}
    feeds = [_from_file(inputs[name], path, sizes) for name, path in given.items()]
    # Older exporters list every initializer as an input too.
    settled = {tensor.name for tensor in graph.initializer} | given.keys()
    assumed: list[str] = []
    feeds += [_seeded(value, sizes, assumed) for value in graph.input if value.name not in settled]
    return feeds, list(dict.fromkeys(assumed))
