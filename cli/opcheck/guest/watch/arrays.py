"""Tells arrays by their type, without running any of the program's code."""

import math
import weakref
from functools import partial
from typing import Any

from ..dtypes import DTYPES
from .libraries import (
    ArrayLibrary,
    JaxArrays,
    NotJudgedError,
    NumpyArrays,
    NumpyScalars,
    PandasSeries,
)
from .signatures import DIALECTS
from .tensors import TORCH

_NARROW = frozenset(name for name, dtype in DTYPES.items() if dtype.is_float and dtype.bits < 32)
_NUMBERS = (int, float, complex, bool)

NUMPY = NumpyArrays("numpy")
NUMPY_SCALAR = NumpyScalars("numpy")
_BASES = {
    ("numpy", "ndarray"): NUMPY,
    ("numpy", "generic"): NUMPY_SCALAR,
    ("torch", "Tensor"): TORCH,
    ("pandas", "Series"): PandasSeries("pandas"),
    ("jax", "Array"): JaxArrays("jax"),
    ("jax", "Tracer"): JaxArrays("jax"),
    ("jaxlib", "ArrayImpl"): JaxArrays("jax"),
}

# By id, so that a class that the program drops is still collected.
_libraries: dict[int, ArrayLibrary | None] = {}
_references: dict[int, object] = {}


def library_of(value: Any) -> ArrayLibrary | None:
    """None if `value` is no array. Only its type is asked, so none of its code runs."""
    key = id(type(value))
    if key not in _libraries:
        _references[key] = weakref.ref(type(value), lambda _, pop=_libraries.pop: pop(key, None))  # type: ignore[misc]
        _libraries[key] = _classify(value)
    return _libraries[key]


def dtype_of(value: Any) -> str:
    """Empty if `value` is no array."""
    library = library_of(value)
    return library.dtype(value) if library else ""


def is_narrow(dtype: str) -> bool:
    """Whether it is a float of 16 bits or fewer."""
    return dtype in _NARROW


def allows_fast_path(value: Any) -> bool:
    library = library_of(value)
    return library.allows_fast_path(value) if library else type(value) in _NUMBERS


def shape_of(array: Any) -> tuple[int, ...]:
    return library_for(array).shape(array)


def size_of(array: Any) -> int:
    return math.prod(shape_of(array))


def floats(array: Any) -> Any:
    return library_for(array).floats(array)


def extremes(array: Any) -> tuple[float, float]:
    return library_for(array).extremes(array)


def is_finite(array: Any) -> bool:
    dtype = DTYPES.get(dtype_of(array))
    return not (dtype and dtype.is_float) or library_for(array).is_finite(array)


def library_for(array: Any) -> ArrayLibrary:
    """Like `library_of`, for what should be an array."""
    if library := library_of(array):
        return library
    raise NotJudgedError(f"a {type(array).__name__} is not an array")


def package_of(kind: type) -> str:
    return str(vars(type)["__module__"].__get__(kind)).partition(".")[0]


def has_attribute(value: Any, name: str) -> bool:
    """Whether its class defines `name`. Unlike hasattr, this runs none of the program's code."""
    return any(name in vars(base) for base in _bases(type(value)))


def _bases(kind: type) -> tuple[type, ...]:
    return tuple(vars(type)["__mro__"].__get__(kind))


def _classify(value: Any) -> ArrayLibrary | None:
    for base in _bases(type(value)):
        if known := _BASES.get((package_of(base), base.__name__)):
            return known
    package, has = package_of(type(value)), partial(has_attribute, value)
    # DLPack tells an array in memory from a table or a lazy graph. Older versions lack it.
    in_memory = has("__dlpack__") or (package in DIALECTS and has("__array__"))
    if in_memory and has("dtype") and has("shape"):
        return ArrayLibrary(package)
    return None
