"""A workload's result, as arrays that can be compared."""

import io
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck import files

Array = NDArray[Any]
Part = Array | bytes

_NUMBER = re.compile(
    r"[-+]?(?:\b0x[0-9a-f]+\.?[0-9a-f]*(?:p[-+]?\d+)?"
    r"|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
    r"|\b(?:inf(?:inity)?|nan)\b)",
    re.IGNORECASE | re.ASCII,
)
_NOT_TEXT = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_MOST_COLUMNS = 32
_WAVE_FLOAT, _WAVE_EXTENSIBLE = 3, 0xFFFE


@dataclass(frozen=True)
class Leaf:
    """One array of a result, or one column of printed numbers. Each has its own noise level."""

    part: str
    values: Array
    lines: tuple[int, ...] = ()
    """For numbers read from text: the line that each is on."""
    words: str | None = None
    """For text: a line without its numbers. `values` then holds how many such lines there are."""

    def place(self, index: int) -> str:
        if self.lines:
            return f"{self.part} line {self.lines[index]}"
        position = np.unravel_index(index, self.values.shape) if self.values.ndim else ()
        return self.part + (f"[{', '.join(map(str, position))}]" if position else "")


LeafKey = tuple[str, str, int]


@dataclass(frozen=True)
class RunResult:
    parts: Mapping[str, Part]
    opaque: tuple[str, ...] = ()
    """The types of the parts that cannot be compared."""
    sources: tuple[str, ...] = ()
    """Where the parts came from, in words: "stdout", "its return value" or a file's name."""
    other_files: tuple[str, ...] = ()
    """Files that a program was seen to write, which are not among the parts."""

    def same_bits(self, other: "RunResult") -> bool:
        return self.parts.keys() == other.parts.keys() and all(
            _bits(part) == _bits(other.parts[name]) for name, part in self.parts.items()
        )

    def leaves(self, raw_type: str = "float32") -> dict[LeafKey, Leaf]:
        """`raw_type` is what binary output is taken to hold."""
        found: dict[LeafKey, Leaf] = {}
        for name, part in self.parts.items():
            if isinstance(part, bytes) and not _NOT_TEXT.search(part):
                found.update(_columns(name, files.decode(part)))
                continue
            arrays = _as_arrays(name, part, raw_type) if isinstance(part, bytes) else {name: part}
            for label, array in arrays.items():
                is_complex = array.dtype.kind == "c"
                values = np.stack([array.real, array.imag], axis=-1) if is_complex else array
                found[label, "", 0] = Leaf(label, values)
        return found


def _bits(part: Part) -> object:
    return part if isinstance(part, bytes) else (part.dtype, part.shape, part.tobytes())


def _numpy_arrays(name: str, data: bytes) -> dict[str, Array]:
    stream = io.BytesIO(data)
    loaded = np.load(stream)
    if isinstance(loaded, np.ndarray):
        return {} if stream.read(1) else {name: loaded}
    return {f"{name}[{key!r}]": array for key, array in loaded.items()}


def _wave_samples(name: str, data: bytes) -> dict[str, Array]:
    """The samples alone: the other chunks may hold a time stamp, as PEAK does."""
    chunks, start = {}, 12
    while b"data" not in chunks:
        tag, size = struct.unpack_from("<4sI", data, start)
        chunks[tag] = data[start + 8 : start + 8 + size]
        start += 8 + size + size % 2
    encoding, bits = struct.unpack_from("<H12xH", chunks[b"fmt "])
    if encoding == _WAVE_EXTENSIBLE:
        encoding = chunks[b"fmt "][24]
    integer = f"<i{bits // 8}" if bits in (16, 32) else "u1"
    dtype = f"<f{bits // 8}" if encoding == _WAVE_FLOAT else integer
    return {f"{name} samples": np.frombuffer(chunks[b"data"], dtype)}


_READERS = {b"\x93NUM": _numpy_arrays, b"PK\3\4": _numpy_arrays, b"RIFF": _wave_samples}


def _as_arrays(name: str, data: bytes, raw_type: str) -> dict[str, Array]:
    """Data of an unknown format is read as floats that run to its end, after a header."""
    if reader := _READERS.get(data[:4]):
        with suppress(Exception):  # It was another format. numpy's parsers raise many kinds.
            arrays = reader(name, data)
            if arrays and all(array.dtype.kind in "biufc" for array in arrays.values()):
                return arrays
    header = len(data) % np.dtype(raw_type).itemsize
    floats = {f"{name} as {raw_type}": np.frombuffer(data[header:], raw_type)}
    return floats | ({f"{name} as bytes": np.frombuffer(data[:header], "u1")} if header else {})


def _number(token: str) -> float:
    try:
        return float.fromhex(token) if "x" in token.lower() else float(token)
    except OverflowError:
        return float("inf")


def _columns(name: str, text: str) -> Iterator[tuple[LeafKey, Leaf]]:
    """Lines with the same words form a table. A column of timings then varies on its own, and does
    not hide a change in the column of results beside it."""
    tables: dict[str, list[tuple[int, list[float]]]] = {}
    for line_number, line in enumerate(text.split("\n"), 1):
        words = " ".join(_NUMBER.sub(" # ", line.replace("#", "\0")).split())
        if words:
            numbers = [_number(token) for token in _NUMBER.findall(line)]
            tables.setdefault(words, []).append((line_number, numbers))
    for words, rows in tables.items():
        lines = tuple(line_number for line_number, _ in rows)
        values = np.array([numbers for _, numbers in rows], np.float64)
        shown = words.replace("\0", "#")
        yield (name, words, -1), Leaf(name, np.array([len(rows)]), lines[:1], shown)
        width = values.shape[1]
        if width > _MOST_COLUMNS:
            spread = tuple(np.repeat(lines, width).tolist())
            yield (name, words, 0), Leaf(name, values.ravel(), spread)
        else:
            for column in range(width):
                yield (name, words, column), Leaf(name, values[:, column], lines)
