"""What is learnt of each tensor, and the counting and flushing that all formats share."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, cast

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opcheck.errors import OpcheckError
from opcheck.kernels.subnormals import census, flush_subnormals

Array = NDArray[Any]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
BLOCK_BYTES = 1 << 20
"""Small enough to still be in the cache when it is counted."""

_JUDGED = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


@dataclass(frozen=True)
class Count:
    name: str
    dtype: str
    size: int
    """How many values. A complex number counts as two."""
    subnormal: int = 0
    tiny: int = 0


@dataclass(frozen=True)
class Exempt:
    """Integers, booleans or text, which have no subnormals."""

    name: str
    dtype: str


@dataclass(frozen=True)
class Unjudged:
    name: str
    reason: str
    known_limit: bool = True
    """False when it may well hold ordinary floats."""


Entry = Count | Exempt | Unjudged


@dataclass(frozen=True)
class Stored:
    """A tensor that lies in one run of bytes."""

    name: str
    dtype: np.dtype[Any]
    offset: int
    size: int
    """In elements."""


def not_judged(name: str, dtype: str) -> Unjudged:
    return Unjudged(name, f"{dtype} values are not judged")


def unread(name: str, span: range) -> Unjudged:
    reason = f"{len(span):,} bytes from offset {span.start:,} are not part of what was read"
    return Unjudged(name, reason, known_limit=False)


def _fields(name: str, array: Array) -> Iterator[tuple[str, Array]]:
    if array.dtype.names is None:
        yield name, array
    for field in array.dtype.names or ():
        yield from _fields(f"{name}.{field}", array[field])


def _real_parts(array: Array) -> tuple[Array, ...]:
    if array.dtype.name not in _JUDGED:
        return ()
    return (array.real, array.imag) if array.dtype.kind == "c" else (array,)


def count(name: str, dtype: np.dtype[Any], blocks: Iterable[Array]) -> list[Entry]:
    """An entry for the tensor, or for each field of a record. Needless blocks are not read."""
    entries: dict[str, Entry] = {}
    for field, empty in _fields(name, np.empty(0, dtype)):
        if _real_parts(empty):
            entries[field] = Count(field, empty.dtype.name, 0)
        elif empty.dtype.kind in "biuSUmM":
            entries[field] = Exempt(field, empty.dtype.name)
        elif empty.dtype.kind == "V":
            entries[field] = not_judged(field, "untyped (as numpy saves bfloat16)")
        else:
            entries[field] = not_judged(field, empty.dtype.name)
    if not any(isinstance(entry, Count) for entry in entries.values()):
        return list(entries.values())
    for block in blocks:
        for field, array in _fields(name, block):
            for part in _real_parts(array):
                found, total = census(part), cast(Count, entries[field])
                entries[field] = replace(
                    total,
                    size=total.size + part.size,
                    subnormal=total.subnormal + found.subnormal,
                    tiny=total.tiny + found.tiny,
                )
    return list(entries.values())


def flush(block: Array) -> bool:
    """Flush in place. Says whether anything changed."""
    parts = [part for _, array in _fields("", block) for part in _real_parts(array)]
    parts = [part for part in parts if census(part).subnormal]
    for part in parts:
        flush_subnormals(part)
    return bool(parts)


def blocks(stream: IO[bytes], tensor: Stored) -> Iterator[tuple[Array, memoryview]]:
    """The tensor from the stream's position on, as values and as bytes, in one reused buffer."""
    width = tensor.dtype.itemsize
    left = tensor.size * width
    buffer = np.empty(min(left, max(BLOCK_BYTES // max(width, 1), 1) * width), np.uint8).data
    while left:
        raw = buffer[: min(left, len(buffer))]
        if cast(io.BufferedIOBase, stream).readinto(raw) != len(raw):
            raise OpcheckError(f"truncated: it ends within {tensor.name}")
        left -= len(raw)
        yield np.frombuffer(raw, tensor.dtype), raw


def raw_blocks(file: IO[bytes], span: range) -> Iterator[bytes]:
    file.seek(span.start)
    for start in span[::BLOCK_BYTES]:
        yield file.read(min(BLOCK_BYTES, span.stop - start))


def count_stored(file: IO[bytes], tensor: Stored) -> list[Entry]:
    file.seek(tensor.offset)
    return count(tensor.name, tensor.dtype, (block for block, _ in blocks(file, tensor)))


def flush_stored(file: IO[bytes], tensor: Stored) -> None:
    """Rewrite, in a file that is open for update, only the blocks that change."""
    file.seek(tensor.offset)
    for block, raw in blocks(file, tensor):
        if flush(block):
            file.seek(-len(raw), io.SEEK_CUR)
            file.write(raw)


def with_distinct_names(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Sibling subgraphs, for one, may use a name twice."""
    seen: Counter[str] = Counter()
    for entry in entries:
        seen[entry.name] += 1
        yield replace(entry, name=f"{entry.name}#{n}") if (n := seen[entry.name]) > 1 else entry
