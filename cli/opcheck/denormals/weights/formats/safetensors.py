"""safetensors: the length of a JSON header, the header, then the tensors' bytes.

The format's own library hands out whole tensors, and one tensor can be larger than memory.
"""

import json
import math
import os
from typing import IO, Any

import numpy as np

from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.tensors import Stored, Unjudged
from opcheck.errors import OpcheckError

HEADER_LIMIT = 100_000_000
"""The format's own."""

_DTYPES: dict[str, np.dtype[Any]] = {
    "BF16": tensors.BFLOAT16,
    "BOOL": np.dtype(bool),
    "C64": np.dtype("<c8"),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{
        f"{k}{bits}": np.dtype(f"<{k.lower()}{bits // 8}") for k in "IU" for bits in (8, 16, 32, 64)
    },
}
_MAX_RANK = 64


def _naturals(value: object) -> bool:
    return (
        isinstance(value, list)
        and len(value) <= _MAX_RANK
        and all(type(item) is int and 0 <= item < 1 << 64 for item in value)
    )


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a name occurs twice")
    return found


def _read_header(file: IO[bytes], size: int) -> dict[str, Any]:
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
    except (ValueError, RecursionError) as error:
        raise OpcheckError(f"its header is not valid JSON: {error}") from error
    if not isinstance(header, dict):
        raise OpcheckError("its header is not a JSON object")
    header.pop("__metadata__", None)
    for name, fields in header.items():
        if not (
            isinstance(fields, dict)
            and isinstance(fields.get("dtype"), str)
            and _naturals(fields.get("shape"))
            and _naturals(fields.get("data_offsets"))
            and len(fields["data_offsets"]) == 2
        ):
            raise OpcheckError(f"its header gives {name} no valid dtype, shape and data_offsets")
    return header


def layout(file: IO[bytes], _name: str) -> list[Stored | Unjudged]:
    size = os.fstat(file.fileno()).st_size
    header = _read_header(file, size)
    start, reached = file.tell(), 0
    found: list[Stored | Unjudged] = []
    for name, fields in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        (begin, end), count = fields["data_offsets"], math.prod(fields["shape"])
        dtype = _DTYPES.get(fields["dtype"])
        if end < begin or (dtype is not None and end - begin != count * dtype.itemsize):
            raise OpcheckError(
                f"its header gives {name} {end - begin:,} bytes, which does not fit "
                f"{fields['dtype']} of shape {fields['shape']}"
            )
        if start + end > size:
            raise OpcheckError(
                f"truncated, or its header is wrong: {name} needs {start + end:,} bytes, "
                f"and the file has {size:,}"
            )
        if begin < reached and end > begin:
            raise OpcheckError(f"its header makes {name} overlap another tensor")
        reached = max(reached, end)
        if dtype is None:
            found.append(tensors.not_judged(name, fields["dtype"]))
        else:
            found.append(Stored(name, dtype, start + begin, count))
    described = sum(end - begin for begin, end in (f["data_offsets"] for f in header.values()))
    if start + described != size:
        raise OpcheckError(f"its header leaves {size - start - described:,} bytes undescribed")
    return found
