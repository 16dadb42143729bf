""".npy: a header, then one array. Arrays saved one after another to a file are all read."""

import io
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from opcheck.denormals.weights.formats.reader import FlatReader
from opcheck.denormals.weights.tensors import Stored, Unjudged, unread
from opcheck.errors import OpcheckError

MAGIC = b"\x93NUMPY"
HEADER_LIMIT = 1 << 16


def read_header(stream: IO[bytes], name: str, size: int) -> Stored | Unjudged:
    """The array that starts at the position of a stream of `size` bytes."""
    head = stream.read(8)
    if len(head) < 8 or not head.startswith(MAGIC) or head[6] not in (1, 2, 3):
        raise OpcheckError(f"{name} has no .npy header of a known version")
    field = stream.read(2 if head[6] == 1 else 4)
    length = int.from_bytes(field, "little")
    if length > HEADER_LIMIT:
        raise OpcheckError(f"{name} claims a header of {length:,} bytes, over {HEADER_LIMIT:,}")
    text = stream.read(length)
    if len(text) < length or not field:
        raise OpcheckError(f"truncated: it ends within the header of {name}")
    try:
        # Version 3 is version 2 in UTF-8, and numpy has no public reader for it.
        plain = text.decode().encode("ascii", "backslashreplace") if head[6] == 3 else text
        with warnings.catch_warnings(action="ignore"):
            shape, _, dtype = np.lib.format.read_array_header_2_0(
                io.BytesIO(len(plain).to_bytes(4, "little") + plain), 8 * HEADER_LIMIT
            )
    except Exception as error:  # The header is Python source, and its parser raises all sorts.
        raise OpcheckError(f"the header of {name} is damaged: {str(error)[:200]}") from error
    if dtype.hasobject:
        return Unjudged(name, "it holds pickled Python objects, which are never loaded")
    if min(shape, default=0) < 0:
        raise OpcheckError(f"the header of {name} gives a negative size")
    tensor = Stored(name, dtype, stream.tell(), math.prod(shape))
    if tensor.end > size:
        raise OpcheckError(
            f"truncated, or its header is wrong: {name} has {size - tensor.offset:,} bytes, "
            f"too few for {dtype.name} of shape {shape}"
        )
    return tensor


class NpyReader(FlatReader):
    name, suffixes, magic = ".npy", (".npy",), (MAGIC,)

    def layout(self, file: IO[bytes], path: Path) -> Iterator[Stored | Unjudged]:
        size = path.stat().st_size
        while True:
            yield (tensor := read_header(file, path.stem, size))
            if isinstance(tensor, Unjudged) or file.seek(tensor.end) == size:
                return
            if file.read(len(MAGIC)) != MAGIC:
                yield unread(tensor.name, range(tensor.end, size))
                return
            file.seek(tensor.end)
