"""The worker that sends a PyTorch checkpoint's values to opcheck, or saves a flushed copy."""

import ctypes
import math
import mmap
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..channel import Channel
from ..dtypes import DTYPES, FLOATS, DType
from . import WIDENED
from .pickle_stubs import ArrayStub, walk
from .torch_loading import Checkpoint, RefusedError, TorchLoader

LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_BLOCK = 1 << 18
_OVERLAP_LIMIT = 1 << 28
"""The most values allowed in an overlapping view that is larger than its storage."""
_NO_FLOATS = re.compile(r".(?:[biuSUmM]|u?int)\d*")
_BY_TYPESTR = {
    f"<{dtype.kind[0]}{dtype.bits // 8}" if dtype.is_in_numpy else f"<{name}": name
    for name, dtype in DTYPES.items()
    if dtype.is_inexact
}


@dataclass(frozen=True)
class CheckpointRequest:
    path: Path
    mapped: bool = False
    copy: Path | None = None
    """Save a flushed copy here, instead of sending the values."""
    in_place: bool = False
    """Flush `path` itself, without moving any of its bytes."""


@dataclass(frozen=True)
class TensorHeader:
    """For a float tensor, messages with its values follow, and then a message with none."""

    name: str
    dtype: str = ""
    repeats: int = 1
    """How often broadcasting repeats the values that are sent."""
    refusal: str = ""


def _tensors(torch: Any, checkpoint: Checkpoint) -> Iterator[tuple[str, Any]]:
    """Each torch tensor and numpy array, with its name."""
    for name, value in walk(checkpoint.root, (torch.Tensor,), checkpoint.stubs):
        if isinstance(value, torch.Tensor):
            yield name, value
        elif isinstance(value, torch.TypedStorage):
            yield name, torch.empty(0, dtype=value.dtype).set_(value.untyped())
        elif isinstance(value, ArrayStub):
            value.new_data = value.new_data or bytearray(value.data()) or None
            if value.new_data:
                yield name, value


def _dtype_name(tensor: Any) -> str:
    if isinstance(tensor, ArrayStub):
        code = tensor.typestr
        return "int" if _NO_FLOATS.fullmatch(code) else _BY_TYPESTR.get(code, f"numpy {code}")
    return ("meta " if tensor.is_meta else "") + str(tensor.dtype).removeprefix("torch.")


def _float_dtype(tensor: Any) -> DType | None:
    dtype = DTYPES.get(_dtype_name(tensor))
    return dtype if dtype and dtype.real.name in FLOATS else None


def _as_integers(torch: Any, tensor: Any, dtype: DType) -> Any:
    """A view of a float tensor's stored values as integers of the same width."""
    word = getattr(torch, f"int{dtype.real.bits}")
    if isinstance(tensor, ArrayStub):
        return torch.frombuffer(tensor.new_data, dtype=word)
    if tensor.layout == torch.sparse_coo:
        tensor = tensor._values()
    elif tensor.layout != torch.strided or tensor.is_nested:
        tensor = tensor.values()
    parts = dtype.bits // dtype.real.bits
    strides = [parts * stride for stride in tensor.stride()]
    words = torch.empty(0, dtype=word).set_(tensor.untyped_storage())
    return words.as_strided((*tensor.shape, parts), (*strides, 1), parts * tensor.storage_offset())


def _without_broadcasts(words: Any) -> tuple[Any, int]:
    """The view in memory order without its broadcast axes, and how often those repeat it."""
    axes = sorted(zip(words.stride(), words.shape, strict=True), reverse=True)
    times = math.prod(length for stride, length in axes if stride == 0)
    strides, shape = zip(*(axis for axis in axes if axis[0]), strict=True)
    words = words.as_strided(shape if times else (0,), strides if times else (1,))
    if words.numel() > max(words.untyped_storage().nbytes(), _OVERLAP_LIMIT):
        raise RefusedError(f"a view of {words.numel():,} values over far fewer stored ones")
    return words, times


def _blocks(words: Any) -> Iterator[Any]:
    if words.numel() > _BLOCK:
        axis = next(axis for axis, length in enumerate(words.shape) if length > 1)
        for half in words.chunk(2, axis):
            yield from _blocks(half)
    elif words.numel():
        yield words


def _send(torch: Any, checkpoint: Checkpoint, channel: Channel) -> None:
    for name, tensor in _tensors(torch, checkpoint):
        if not (dtype := _float_dtype(tensor)):
            channel.send(TensorHeader(name, _dtype_name(tensor)))
            continue
        try:
            words, repeats = _without_broadcasts(_as_integers(torch, tensor, dtype))
        except (RefusedError, RuntimeError, TypeError, ValueError) as error:
            channel.send(TensorHeader(name, refusal=str(error).partition("\n")[0]))
            continue
        channel.send(TensorHeader(name, dtype.name, repeats))
        for block in _blocks(words):
            dense = block.contiguous()
            channel.send({}, [ctypes.string_at(dense.data_ptr(), dense.nbytes)])
        channel.send({})


def _flush(torch: Any, checkpoint: Checkpoint) -> list[Any]:
    """Set the slow subnormals to zero, and return the tensors that had any."""
    changed = []
    for _, tensor in _tensors(torch, checkpoint):
        if not (dtype := _float_dtype(tensor)) or dtype.real.name == WIDENED:
            continue
        for block in _blocks(_without_broadcasts(_as_integers(torch, tensor, dtype))[0]):
            magnitude = torch.iinfo(block.dtype).max
            subnormal = ((block & dtype.exponent_mask) == 0) & ((block & magnitude) != 0)
            if subnormal.any():
                block[subnormal] &= ~magnitude
                changed.append(tensor)
    return changed


def _flush_in_place(loader: TorchLoader, path: Path) -> None:
    shared = loader.torch.serialization.set_default_mmap_options(mmap.MAP_SHARED)
    with shared, open(path, "rb") as file:
        checkpoint = loader.load(file, zipped=True, mapped=True)
    if any(isinstance(tensor, ArrayStub) for tensor in _flush(loader.torch, checkpoint)):
        raise RefusedError(
            "a numpy array in a distributed checkpoint has subnormals, and flushing it would "
            "move what follows it: save it as a tensor"
        )


def _scan_or_copy(loader: TorchLoader, request: CheckpointRequest, channel: Channel) -> None:
    with open(request.path, "rb") as file:
        zipped, more = file.peek(2).startswith(b"PK"), True
        while more:  # Each legacy torch.save into one open file adds an object.
            checkpoint = loader.load(file, zipped=zipped, mapped=request.mapped)
            if request.copy:
                _flush(loader.torch, checkpoint)
                with open(request.copy, "ab") as copy:
                    loader.save(checkpoint, copy, zipped=zipped)
            else:
                _send(loader.torch, checkpoint, channel)
            del checkpoint
            end = os.path.getsize(request.path) if zipped else file.tell()
            more = not zipped and LEGACY_MAGIC in file.read(32)
            file.seek(end)
        if request.copy:
            with open(request.copy, "ab") as copy:
                shutil.copyfileobj(file, copy)
        elif rest := os.path.getsize(request.path) - end:
            reason = f"{rest:,} bytes from offset {end:,} belong to no tensor"
            channel.send(TensorHeader("", refusal=reason))


def _reason(error: Exception) -> str:
    # When a write fails, torch raises an error of its own on closing the archive.
    for cause in () if isinstance(error, RefusedError) else (error.__context__, error):
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
    return str(error) or repr(error)


def serve(channel: Channel) -> None:
    warnings.simplefilter("ignore")
    loader = None
    for message in channel:
        request = message.decode(CheckpointRequest)
        try:
            loader = loader or TorchLoader()
            if request.in_place:
                _flush_in_place(loader, request.path)
            else:
                _scan_or_copy(loader, request, channel)
            channel.send(None)
        except (RefusedError, OSError, RuntimeError, ValueError) as error:
            channel.send(_reason(error))
