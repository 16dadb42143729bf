"""safetensors: the length of a JSON header, the header, then the tensors' bytes.

The safetensors library is not used: it loads whole tensors, and one can be larger than memory.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats.reader import FlatReader
from opcheck.denormals.weights.tensors import Stored, TensorResult
from opcheck.errors import OpcheckError
from opcheck.guest import codec
from opcheck.guest.dtypes import BY_SAFETENSORS

HEADER_LIMIT = 100_000_000
"""The limit that the safetensors library sets."""
_MAX_RANK = 64


@dataclass(frozen=True)
class _HeaderEntry:
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a name occurs twice")
    return found


def _read_header(file: IO[bytes], size: int) -> dict[str, _HeaderEntry]:
    length = int.from_bytes(file.read(8), "little")
    if length > HEADER_LIMIT:
        raise OpcheckError(
            f"not a safetensors file, or a damaged one: it claims a header of {length:,} bytes, "
            f"and the limit is {HEADER_LIMIT:,}"
        )
    if 8 + length > size:
        raise OpcheckError(f"truncated: its header needs {8 + length:,} bytes, and it has {size:,}")
    try:
        header = json.loads(file.read(length).decode(), object_pairs_hook=_unique)
        if isinstance(header, dict):
            header.pop("__metadata__", None)
        return codec.decode(dict[str, _HeaderEntry], header)
    except (ValueError, RecursionError) as error:
        raise OpcheckError(f"its JSON header is damaged: {error}") from error


class SafetensorsReader(FlatReader):
    name, suffixes = "safetensors", (".safetensors",)

    @classmethod
    def recognises(cls, head: bytes, suffix: str) -> bool:
        return head[4:10] == b'\0\0\0\0{"'

    def layout(self, file: IO[bytes], path: Path) -> Iterator[Stored | TensorResult]:
        size = path.stat().st_size
        header = _read_header(file, size)
        start, reached, described = file.tell(), 0, 0
        for name, entry in sorted(header.items(), key=lambda item: item[1].data_offsets):
            begin, end = entry.data_offsets
            numbers = (*entry.shape, begin, end)
            if len(entry.shape) > _MAX_RANK or not all(0 <= n < 1 << 64 for n in numbers):
                raise OpcheckError(f"its header gives {name} no valid shape and data_offsets")
            dtype, count = BY_SAFETENSORS.get(entry.dtype), math.prod(entry.shape)
            if end < begin or (dtype and 8 * (end - begin) != count * dtype.bits):
                raise OpcheckError(
                    f"its header gives {name} {end - begin:,} bytes, which does not fit "
                    f"{entry.dtype} of shape {list(entry.shape)}"
                )
            if start + end > size:
                raise OpcheckError(
                    f"truncated, or its header is wrong: {name} needs {start + end:,} bytes, "
                    f"and the file has {size:,}"
                )
            if begin < reached and end > begin:
                raise OpcheckError(f"its header makes {name} overlap another tensor")
            reached, described = max(reached, end), described + end - begin
            if dtype and (dtype.name in tensors.COUNTED or not dtype.is_inexact):
                yield Stored(name, dtype.to_numpy(), start + begin, count)
            else:
                yield tensors.not_judged(name, entry.dtype)
        if start + described != size:
            raise OpcheckError(f"its header leaves {size - start - described:,} bytes undescribed")
