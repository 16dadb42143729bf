"""Opens PyTorch checkpoints, weights only: sends their values, or saves a flushed copy."""

import ctypes
import math
import mmap
import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import IO, Any

from ..channel import Channel
from . import standins

_LEAST_TORCH = (2, 6)
"""Before this, a pickle could run code despite weights_only (CVE-2025-32434)."""
LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_BLOCK = 1 << 18
_OVERLAP_LIMIT = 1 << 28
"""Values in a view that is larger than its storage."""

# The integer type of the same width, and the bits of the exponent.
_BITS = {
    "float16": ("int16", 0x7C00),
    "bfloat16": ("int16", 0x7F80),
    "float32": ("int32", 0x7F800000),
    "float64": ("int64", 0x7FF0000000000000),
}
_COMPLEX = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


class RefusedError(Exception):
    """The message is meant for the user."""


class Checkpoints:
    def __init__(self) -> None:
        try:
            import torch
        except ImportError as error:
            raise RefusedError(
                f"reading a PyTorch checkpoint needs torch, and {sys.executable} cannot import it "
                f"({error}): install it, or name another environment with --python"
            ) from error
        if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _LEAST_TORCH:
            raise RefusedError(
                f"torch {torch.__version__} can run a pickle's code even when loading weights "
                "only: use 2.6 or later"
            )
        self._torch = torch
        torch.serialization.add_safe_globals(list(standins.ALLOWED))
        self._devices: dict[int, str] = {}
        # Everything is loaded to the CPU. This has the copy name the same devices as the input.
        torch.serialization.register_package(
            1, lambda storage: self._devices.get(storage.data_ptr()), lambda *_: None
        )

    def load(self, source: "str | IO[bytes]") -> Any:
        """A path is mapped, and a file is read from its position."""

        def keep_on_cpu(storage: Any, device: str) -> Any:
            self._devices[storage.data_ptr()] = device
            return storage

        self._devices.clear()
        standins.Container.made.clear()
        try:
            mapped = isinstance(source, str)
            return self._torch.load(source, keep_on_cpu, weights_only=True, mmap=mapped)
        except Exception as error:
            raise RefusedError(_why_not(error)) from error

    def _tensors(self, root: Any) -> Iterator[tuple[str, Any]]:
        torch = self._torch
        pending, seen = [("", root)], set()
        while pending:
            name, value = pending.pop()
            if isinstance(value, torch.Tensor):
                yield name, value
            elif isinstance(value, torch.TypedStorage):
                yield name, torch.empty(0, dtype=value.dtype).set_(value.untyped())
            elif isinstance(value, standins.Array) and value.data:
                yield name, value
            if id(value) not in seen and (parts := self._parts(name, value)):
                seen.add(id(value))
                pending += parts[::-1]

    def _parts(self, name: str, value: Any) -> list[tuple[str, Any]]:
        """All that is saved with a value: its items, its keys and its attributes."""
        if isinstance(value, standins.StandIn):
            return [(name, part) for part in value.parts()]
        items: list[tuple[Any, Any]] = []
        if isinstance(value, dict):
            items += value.items()
            items += [("key", key) for key in value if not isinstance(key, str | int)]
        elif isinstance(value, list | tuple | set):
            items += enumerate(value)
        if container := standins.Container.made.get(id(value)):
            items.append(("arguments", container[2]))
        if isinstance(value, dict | self._torch.Tensor):
            items += getattr(value, "__dict__", {}).items()
        return [(f"{name}.{key}" if name else str(key), part) for key, part in items]

    def _words(self, tensor: Any) -> tuple[str, Any] | None:
        """The real type of a float tensor, and its stored values as integers, without a copy."""
        torch, dtype = self._torch, _dtype(tensor)
        real = _COMPLEX.get(dtype, dtype)
        if real not in _BITS:
            return None
        word = getattr(torch, _BITS[real][0])
        if isinstance(tensor, standins.Array):
            return real, torch.frombuffer(tensor.data, dtype=word)
        if tensor.layout == torch.sparse_coo:
            tensor = tensor._values()
        elif tensor.layout != torch.strided or tensor.is_nested:
            tensor = tensor.values()
        parts = 2 if dtype in _COMPLEX else 1
        strides = [parts * stride for stride in tensor.stride()]
        words = torch.empty(0, dtype=word).set_(tensor.untyped_storage())
        return real, words.as_strided(
            (*tensor.shape, parts), (*strides, 1), parts * tensor.storage_offset()
        )

    def _distinct(self, tensor: Any) -> tuple[str, Any, int] | None:
        """Likewise in memory order, with broadcast axes taken out and their length as a factor."""
        if (found := self._words(tensor)) is None:
            return None
        real, words = found
        axes = sorted(zip(words.stride(), words.shape, strict=True), reverse=True)
        times = math.prod(length for stride, length in axes if stride == 0)
        strides, shape = zip(*(axis for axis in axes if axis[0]), strict=True)
        words = words.as_strided(shape if times else (0,), strides if times else (1,))
        if words.numel() > max(words.untyped_storage().nbytes(), _OVERLAP_LIMIT):
            raise RefusedError(f"a view of {words.numel():,} values over far fewer stored ones")
        return real, words, times

    def send(self, root: Any, channel: Channel) -> None:
        for name, tensor in self._tensors(root):
            header = {"name": name, "dtype": _dtype(tensor)}
            try:
                found = self._distinct(tensor)
            except (RefusedError, RuntimeError, TypeError, ValueError) as error:
                channel.send({**header, "refused": str(error).partition("\n")[0]})
                continue
            if found is None:
                channel.send(header)
                continue
            channel.send({**header, "real": found[0], "times": found[2]})
            for block in _blocks(found[1]):
                dense = block.contiguous()
                channel.send({}, [ctypes.string_at(dense.data_ptr(), dense.nbytes)])
            channel.send({})

    def _flush(self, root: Any) -> list[Any]:
        """Gives the tensors that changed."""
        changed = []
        for _, tensor in self._tensors(root):
            if (found := self._distinct(tensor)) is None:
                continue
            for block in _blocks(found[1]):
                magnitude = self._torch.iinfo(block.dtype).max
                subnormal = ((block & _BITS[found[0]][1]) == 0) & ((block & magnitude) != 0)
                if subnormal.any():
                    block[subnormal] &= ~magnitude
                    changed.append(tensor)
        return changed

    def flush_in_place(self, path: str) -> None:
        with self._torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
            root = self.load(path)
        if any(isinstance(tensor, standins.Array) for tensor in self._flush(root)):
            raise RefusedError(
                "a numpy array in a distributed checkpoint has subnormals, and flushing it would "
                "move what follows it: save it as a tensor"
            )

    def append_flushed(self, root: Any, copy: str, *, zipped: bool) -> None:
        self._flush(root)
        with open(copy, "ab") as file:
            self._torch.save(root, file, standins.PICKLE, _use_new_zipfile_serialization=zipped)


def _dtype(tensor: Any) -> str:
    prefix = "meta " if getattr(tensor, "is_meta", False) else ""
    return prefix + str(tensor.dtype).removeprefix("torch.")


def _blocks(words: Any) -> Iterator[Any]:
    if words.numel() > _BLOCK:
        axis = next(axis for axis, length in enumerate(words.shape) if length > 1)
        for half in words.chunk(2, axis):
            yield from _blocks(half)
    elif words.numel():
        yield words


def _why_not(error: Exception) -> str:
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    if found := re.search(r"GLOBAL (\S+)", text):
        return (
            f"its pickle calls for {found[1]}, and only weights are ever loaded: "
            "if you trust it, save its state_dict alone and scan that"
        )
    if "Weights only load failed" in text:
        # The rest of torch's message is advice to turn the protection off.
        cause = re.search(r"WeightsUnpickler error:\s*(.*)", text)
        return "torch cannot load it as weights only" + (f": {cause[1]}" if cause else "")
    first = text.partition("\n")[0] or type(error).__name__
    return f"a truncated or damaged checkpoint: {first}"


def _reason(error: Exception) -> str:
    # When a write fails, torch raises an error of its own on closing the archive.
    for cause in () if isinstance(error, RefusedError) else (error.__context__, error):
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
    return str(error)


def _at_legacy_object(file: IO[bytes]) -> bool:
    return LEGACY_MAGIC in os.pread(file.fileno(), 32, file.tell())


def _answer(checkpoints: Checkpoints, request: dict[str, Any], channel: Channel) -> None:
    path = request["path"]
    if request.get("in_place"):
        checkpoints.flush_in_place(path)
        return
    with open(path, "rb") as file:
        while True:  # Each legacy torch.save into one open file adds an object.
            root = checkpoints.load(path if request.get("map") else file)
            if "copy" in request:
                checkpoints.append_flushed(root, request["copy"], zipped=request["zip"])
            else:
                checkpoints.send(root, channel)
            del root
            if request["zip"]:
                return
            if not _at_legacy_object(file):
                break
        if file.tell() < (size := os.path.getsize(path)):
            channel.send({"unread": [file.tell(), size]})


def serve(channel: Channel) -> None:
    warnings.simplefilter("ignore")
    checkpoints = None
    for message in channel:
        try:
            checkpoints = checkpoints or Checkpoints()
            _answer(checkpoints, message.body, channel)
            channel.send(None)
        except (RefusedError, OSError, RuntimeError, ValueError) as error:
            channel.send({"error": _reason(error)})
