"""GGUF, the format of llama.cpp. The gguf library reads the header, and opcheck the values."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats.reader import FlatReader
from opcheck.denormals.weights.tensors import Stored, Unjudged
from opcheck.errors import MissingExtraError, OpcheckError
from opcheck.guest.dtypes import NUMBERS

_DTYPES = {alias.upper(): dtype for dtype in NUMBERS.values() for alias in dtype.aliases}
"""GGUF's names for plain types are the usual short ones, such as BF16 and I32."""


def _open(path: Path) -> Any:
    try:
        import gguf
    except ImportError:
        raise MissingExtraError("reading GGUF files", "weights") from None

    class HeaderReader(gguf.GGUFReader):  # type: ignore[misc]
        """Skips metadata arrays: GGUFReader takes kilobytes for each token of a vocabulary."""

        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            # GGUFReader reads past the end silently, and may then loop for ever.
            if int(offset) + np.dtype(dtype).itemsize * int(count) > len(self.data):
                raise EOFError
            return super()._get(offset, dtype, count, override_order)

        def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
            if raw_type != gguf.GGUFValueType.ARRAY:
                return super()._get_field_parts(orig_offs, raw_type)
            return self._array_end(orig_offs) - orig_offs, [], [], [gguf.GGUFValueType.ARRAY]

        def _array_end(self, offset: int) -> int:
            kind = gguf.GGUFValueType(self._get(offset, np.uint32)[0])
            count, offset = int(self._get(offset + 4, np.uint64)[0]), offset + 12
            if scalar := self.gguf_scalar_to_np.get(kind):
                return offset + count * int(np.dtype(scalar).itemsize)
            data, order = self.data.data, self.endianess.name.lower()
            for _ in range(count):
                if offset >= len(data):
                    raise EOFError
                if kind == gguf.GGUFValueType.ARRAY:
                    offset = self._array_end(offset)
                else:  # A string: its length, then its bytes.
                    offset += 8 + int.from_bytes(data[offset : offset + 8], order)
            return offset

    try:
        with np.errstate(all="raise"):
            return HeaderReader(path)
    except EOFError:
        raise OpcheckError("a truncated or damaged GGUF file: it ends too early") from None
    except (ValueError, LookupError, ArithmeticError, RecursionError) as error:
        raise OpcheckError(
            f"a damaged GGUF file, or one that needs a newer gguf package: {error}"
        ) from error


class GgufReader(FlatReader):
    name, suffixes = "GGUF", (".gguf",)
    magic = (b"GGUF\0\0", b"GGUF\1\0", b"GGUF\2\0", b"GGUF\3\0")
    """With the start of the version, in either byte order."""

    def layout(self, file: IO[bytes], path: Path) -> Iterator[Stored | Unjudged]:
        header = _open(path)
        swapped, end = header.byte_order == "S", int(header.data_offset)
        for tensor in header.tensors:
            kind, dtype = tensor.tensor_type.name, _DTYPES.get(tensor.tensor_type.name)
            end = max(end, tensor.data_offset + tensor.n_bytes)
            if dtype is None:
                reason = f"quantized blocks ({kind}) are not judged"
                yield Unjudged(tensor.name, reason, known_limit=True)
            else:
                stored = dtype.to_numpy().newbyteorder("S" if swapped else "=")
                yield Stored(tensor.name, stored, tensor.data_offset, tensor.n_elements)
        if (size := path.stat().st_size) - end >= header.alignment:
            yield tensors.unread(path.stem, range(end, size))
