"""Hands arrays of any layout and byte order to C, in contiguous pieces."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opcheck._native import ffi, lib

Array = NDArray[Any]

CODES: dict[str, int] = {
    "float16": lib.OC_FLOAT16,
    "bfloat16": lib.OC_BFLOAT16,
    "float32": lib.OC_FLOAT32,
    "float64": lib.OC_FLOAT64,
}
_PIECE = 1 << 14


def as_floats(x: ArrayLike) -> tuple[Array, int]:
    """`x` as an array, without conversion, and the oc_dtype value of its dtype."""
    if getattr(x, "mask", None) is not None and isinstance(x, np.ma.MaskedArray):
        raise TypeError("a masked array is ambiguous here: pass x.filled(0) or x.compressed()")
    array = np.asarray(x)
    name = array.dtype.type.__name__
    if name not in CODES:
        raise TypeError(f"expected float16, bfloat16, float32 or float64 values, not {array.dtype}")
    return array, CODES[name]


def address(array: Array) -> Any:
    """A pointer that is valid while `array` lives."""
    return ffi.cast("void *", array.__array_interface__["data"][0])


def pieces(
    array: Array, order: Literal["C", "K"], access: Literal["readonly", "readwrite"] = "readonly"
) -> Iterator[tuple[Any, int]]:
    """Yield (pointer, count) for each contiguous run. Order "K" is whichever is fastest.

    Strided, unaligned or byte-swapped values are copied, a piece at a time.
    """
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        yield address(array), array.size
        return
    # As integers, so that no copy can touch a NaN's payload or flush a subnormal.
    word = np.dtype(f"u{array.itemsize}")
    walk: Any = np.nditer(
        [array.view(word if array.dtype.isnative else word.newbyteorder())],
        flags=["buffered", "external_loop", "zerosize_ok"],
        op_flags=[[access, "aligned"]],
        op_dtypes=[word],
        casting="equiv",
        order=order,
        buffersize=_PIECE,
    )
    with walk:
        for run in walk:
            piece = np.ascontiguousarray(run)
            yield address(piece), piece.size
            if access == "readwrite" and piece is not run:
                run[...] = piece
