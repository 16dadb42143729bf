"""How to read the arrays of any library without leaving a trace. It imports none of them."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..dtypes import DTYPES, DType


class NotJudgedError(Exception):
    """A known limit. The message is the reason, as the report gives it."""


_dtype_names: dict[tuple[type, Any], str] = {}
dtypes_met: set[str] = set()
"""Those of all the arrays that have been looked at."""


def dtype_name(dtype: Any) -> str:
    key = type(dtype), dtype  # Comparing the dtypes of two libraries can raise a warning.
    if key not in _dtype_names:
        name = str(dtype).rpartition(".")[2]
        _dtype_names[key] = name if name in DTYPES else str(getattr(dtype, "name", name))
        dtypes_met.add(_dtype_names[key])
    return _dtype_names[key]


def tolerance(result: DType) -> float:
    """The relative error past which a result is far from exact."""
    if result.is_inexact and result.precision < 24:
        return max(0.01, 8 * result.roundoff)
    return 0.001


def widen(values: Any, dtype: str) -> Any:
    """A float64 or complex128 copy of numpy `values` that stand for `dtype`."""
    import numpy

    if dtype == "bfloat16" and values.dtype == numpy.uint16:
        values = numpy.asarray(values.astype(numpy.uint32) << 16).view(numpy.float32)
    wide = numpy.complex128 if values.dtype.kind == "c" else numpy.float64
    with numpy.errstate(invalid="ignore"):
        return values.astype(wide, order="C")


class ArrayLibrary:
    """Any array that has a dtype and a shape, and can hand over its memory by DLPack."""

    scales_in_float32 = False
    """Multiplying or dividing a 16-bit array by a scalar keeps the scalar in float32."""

    def __init__(self, name: str) -> None:
        self.name = name

    def dtype(self, array: Any) -> str:
        return dtype_name(array.dtype)

    def shape(self, array: Any) -> tuple[int, ...]:
        """A size that is symbolic or unknown counts as 1."""
        try:
            return tuple([size if type(size) is int and size >= 0 else 1 for size in array.shape])
        except ValueError:  # In a TensorFlow graph, even the rank may be unknown.
            return (1,)

    def form(self, array: Any) -> str:
        """array, 0-d, scalar, or weak: an array that takes the other operand's dtype."""
        return "array" if self.shape(array) else "0-d"

    def is_under_autocast(self, array: Any) -> bool:
        return False

    def allows_fast_path(self, array: Any) -> bool:
        """Whether the hooks can read its dtype and shape directly, with no effect."""
        return self.name == "numpy"

    def values(self, array: Any) -> Any:
        """A numpy array of its values, a view if possible. bfloat16 may come as uint16 bits."""
        import numpy

        try:
            values = numpy.asarray(array)
            return numpy.from_dlpack(array) if values.dtype == object else values
        except Exception:
            raise NotJudgedError(f"numpy cannot read this {self.name} array") from None

    def floats(self, array: Any) -> Any:
        """A float64 or complex128 numpy copy."""
        return widen(self.values(array), self.dtype(array))

    def extremes(self, array: Any) -> tuple[float, float]:
        """Bounds on a float array's values, exact in size. Both are NaN if any value is."""
        import numpy

        values = self.values(array)
        if not values.size:
            return 0.0, 0.0
        if values.itemsize == 2 and values.dtype.isnative:  # Bits compare many times faster.
            bits = values.view(numpy.uint16)
            signed = bits.view(numpy.int16)
            ends = [bits.min(), bits.max(), max(signed.max(), 0)]
            values = numpy.array(ends, numpy.uint16).view(values.dtype)
        with numpy.errstate(invalid="ignore"):
            return float(values.min()), float(values.max())

    def is_finite(self, array: Any) -> bool:
        return all(map(math.isfinite, self.extremes(array)))

    def probe(self, array: Any, shape: tuple[int, ...], places: list[int]) -> list[float]:
        """The elements at some flat `places`, once it is broadcast to `shape`."""
        import numpy

        values = self.values(array)
        values = values if values.shape == shape else numpy.broadcast_to(values, shape)
        return [float(values.item(place)) for place in places]

    def owner(self, array: Any) -> Any:
        """The object that owns its memory, and so is the same for its views."""
        return array

    def is_same(self, array: Any, detached: Any) -> bool:
        return array is detached

    def detached(self, array: Any) -> Any:
        """The same memory, without any autograd graph."""
        return array

    def copy(self, array: Any) -> Any:
        return self.values(array).copy()

    def cast(self, array: Any, dtype: str) -> Any:
        with self.replaying():
            return self.values(array).astype(dtype)

    def from_values(self, values: Any, like: Any) -> Any:
        """A numpy array, in a form that this library's functions take in place of `like`."""
        return values

    def named_dtype(self, name: str) -> Any:
        return name

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """Within this, running an operation again leaves no trace."""
        import numpy

        with numpy.errstate(all="ignore"):
            yield


class NumpyArrays(ArrayLibrary):
    def shape(self, array: Any) -> tuple[int, ...]:
        shape: tuple[int, ...] = array.shape
        return shape

    def values(self, array: Any) -> Any:
        numpy = sys.modules["numpy"]
        if type(array) not in (numpy.ndarray, numpy.memmap, numpy.matrix):
            raise NotJudgedError(f"a {type(array).__name__} may have rules of its own")
        return numpy.asarray(array)

    def is_finite(self, array: Any) -> bool:
        if array.size > 2048 or array.dtype.char != "e":
            return super().is_finite(array)
        return bool(sys.modules["numpy"].isfinite(self.values(array)).all())

    def owner(self, array: Any) -> Any:
        return array.base if type(array.base) is type(array) else array

    def detached(self, array: Any) -> Any:
        # Shared memory and mapped files cannot be closed while an array points into them.
        return array if self.owner(array).base is None else self.copy(array)


class NumpyScalars(ArrayLibrary):
    def form(self, array: Any) -> str:
        return "scalar"

    def is_finite(self, array: Any) -> bool:
        return math.isfinite(array)


class PandasSeries(ArrayLibrary):
    """A run that is repeated needs the index, by which pandas aligns operands."""

    def copy(self, array: Any) -> Any:
        return array.copy()

    def from_values(self, values: Any, like: Any) -> Any:
        return sys.modules["pandas"].Series(values, like.index)


class JaxArrays(ArrayLibrary):
    def form(self, array: Any) -> str:
        if getattr(array, "weak_type", False):
            return "weak" if array.ndim else "scalar"
        return super().form(array)

    def values(self, array: Any) -> Any:
        jax = sys.modules["jax"]
        if isinstance(array, jax.core.Tracer):
            raise NotJudgedError("under a jax transform only dtypes are seen")
        with jax.transfer_guard_device_to_host("allow"):
            return super().values(array)
