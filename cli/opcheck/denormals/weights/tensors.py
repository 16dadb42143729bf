"""The result for each tensor, and the counting and flushing that all formats share."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, ClassVar, cast

import numpy as np

from opcheck.errors import OpcheckError
from opcheck.guest.dtypes import DTYPES, FLOATS
from opcheck.guest.scans import WIDENED
from opcheck.kernels.arrays import Array
from opcheck.kernels.subnormals import census, flush_subnormals

BLOCK_BYTES = 1 << 20
"""Small enough that a block is still in the CPU's cache when it is counted."""

COUNTED = {name: dtype for name, dtype in DTYPES.items() if dtype.real.name in FLOATS}
"""The dtypes whose subnormals are counted."""


@dataclass(frozen=True)
class Count:
    kind: ClassVar[str] = "count"
    name: str
    dtype: str
    size: int
    """The number of values. A complex number counts as two."""
    subnormal: int = 0
    tiny: int = 0
    only_subnormal: bool = False
    """It has subnormals and its other values are zero, so flushing leaves nothing."""


@dataclass(frozen=True)
class Exempt:
    """A tensor of integers, booleans or text, which have no subnormals."""

    kind: ClassVar[str] = "exempt"
    name: str


@dataclass(frozen=True)
class Unjudged:
    kind: ClassVar[str] = "unjudged"
    name: str
    reason: str
    known_limit: bool = False
    """True lists it under coverage. False makes it unchecked, as it may hold ordinary floats."""


@dataclass(frozen=True)
class SideFile:
    """Another file that holds some of a model's tensors, such as ONNX external data."""

    name: str
    """The path from the model's folder."""
    path: Path


TensorResult = Count | Exempt | Unjudged | SideFile


@dataclass(frozen=True)
class Stored:
    """A tensor that is stored as one contiguous run of bytes."""

    name: str
    dtype: np.dtype[Any]
    offset: int
    size: int
    """The number of elements."""

    @property
    def end(self) -> int:
        return self.offset + self.size * self.dtype.itemsize


def not_judged(name: str, dtype: str) -> Exempt | Unjudged:
    """The result for a dtype that is not counted, from its name in any format."""
    if dtype.lower().startswith(("int", "uint", "bool", "str", "bytes", "datetime", "timedelta")):
        return Exempt(name)
    return Unjudged(name, f"{dtype} values are not judged", known_limit=True)


def unread(name: str, span: range) -> Unjudged:
    return Unjudged(name, f"{len(span):,} bytes from offset {span.start:,} belong to no tensor")


def _fields(name: str, array: Array) -> Iterator[tuple[str, Array]]:
    """The array itself, or each field of a structured array."""
    if array.dtype.names is None:
        yield name, array
    for field in array.dtype.names or ():
        yield from _fields(f"{name}.{field}", array[field])


def _float_parts(name: str, array: Array) -> Iterator[tuple[str, Array]]:
    """Real-valued views of everything in `array` that is counted."""
    for field, values in _fields(name, array):
        if values.dtype.name in COUNTED:
            parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
            yield from ((field, part) for part in parts)


def _uncounted(name: str, dtype: np.dtype[Any]) -> TensorResult:
    if dtype.name == "void16":
        cause = "its 2-byte values have no dtype, which is how numpy saves bfloat16"
        return Unjudged(name, f"{cause}: save it as safetensors, or with .astype('float32')")
    return not_judged(name, "untyped" if dtype.name.startswith("void") else dtype.name)


def _has_normal(part: Array) -> bool:
    """Tests the exponent's bits, since a comparison would depend on the flush mode."""
    words = part.view(np.dtype(f"u{part.itemsize}").newbyteorder(part.dtype.byteorder))
    return bool(np.bitwise_or.reduce(words, axis=None) & FLOATS[part.dtype.name].exponent_mask)


def count(name: str, dtype: np.dtype[Any], blocks: Iterable[Array]) -> list[TensorResult]:
    """An entry for the tensor, or for each of its fields. Only a float tensor's blocks are read."""
    empty, with_normal = np.empty(0, dtype), set[str]()
    totals = {field: np.zeros(3, np.int64) for field, _ in _float_parts(name, empty)}
    for block in blocks if totals else ():
        for field, part in _float_parts(name, block):
            found = census(part)
            totals[field] += part.size, found.subnormal, found.tiny
            if field not in with_normal and _has_normal(part):
                with_normal.add(field)

    def result(field: str, dtype: np.dtype[Any]) -> TensorResult:
        if field not in totals:
            return _uncounted(field, dtype)
        size, subnormal, tiny = totals[field].tolist()
        only_subnormal = subnormal > 0 and field not in with_normal
        return Count(field, dtype.name, size, subnormal, tiny, only_subnormal)

    return [result(field, values.dtype) for field, values in _fields(name, empty)]


def flush(block: Array) -> bool:
    """Set the slow subnormals to zero in place, and return whether there were any."""
    slow = (part for _, part in _float_parts("", block) if part.dtype.name != WIDENED)
    parts = [part for part in slow if census(part).subnormal]
    for part in parts:
        flush_subnormals(part)
    return bool(parts)


def blocks(stream: IO[bytes], tensor: Stored) -> Iterator[Array]:
    """Read the tensor from the stream's position. Each block overwrites the one before it."""
    width, left = tensor.dtype.itemsize, tensor.end - tensor.offset
    buffer = np.empty(min(left, max(BLOCK_BYTES // max(width, 1), 1) * width), np.uint8).data
    while left:
        raw = buffer[: min(left, len(buffer))]
        if cast(io.BufferedIOBase, stream).readinto(raw) != len(raw):
            raise OpcheckError(f"truncated: it ends within {tensor.name}")
        left -= len(raw)
        yield np.frombuffer(raw, tensor.dtype)


def raw_blocks(file: IO[bytes], span: range) -> Iterator[bytes]:
    file.seek(span.start)
    for start in span[::BLOCK_BYTES]:
        yield file.read(min(BLOCK_BYTES, span.stop - start))


def count_stored(file: IO[bytes], tensor: Stored) -> list[TensorResult]:
    file.seek(tensor.offset)
    return count(tensor.name, tensor.dtype, blocks(file, tensor))


def flush_stored(file: IO[bytes], tensor: Stored) -> None:
    """Rewrite the blocks that hold subnormals, in a file that is open for update."""
    file.seek(tensor.offset)
    for block in blocks(file, tensor):
        if flush(block):
            file.seek(-block.nbytes, io.SEEK_CUR)
            file.write(block.tobytes())


def with_distinct_names(entries: Iterable[TensorResult]) -> Iterator[TensorResult]:
    """Add #2, #3 and so on to repeated names, such as those of sibling ONNX subgraphs."""
    seen: Counter[str] = Counter()
    for entry in entries:
        if not isinstance(entry, SideFile):
            seen[entry.name] += 1
            if (number := seen[entry.name]) > 1:
                entry = replace(entry, name=f"{entry.name}#{number}")
        yield entry
