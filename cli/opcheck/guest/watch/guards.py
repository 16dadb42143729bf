"""Finds guard constants, such as an epsilon, that round to zero in the dtype that they protect."""

from inspect import signature
from types import FunctionType
from typing import Any

from ..dtypes import DTYPES
from .arrays import dtype_of, floats, is_narrow, library_for, shape_of
from .computations import CASTS, Computation
from .journal import journal
from .libraries import dtypes_met
from .marks import ArrayMarks
from .records import VanishedGuard
from .sites import After, HookSite

_GUARDING = (
    *("+", "add", "clamp", "clamp_min", "clip", "max", "maximum", "fmax"),
    *("where", "masked_fill"),
)
_CONSTANTS = (*CASTS, "full", "full_like", "new_full", "new_tensor")

_vanished: ArrayMarks[float] = ArrayMarks()
"""Arrays made from one small constant, as by `np.float16(1e-8)`."""


def vanishes(value: Any, dtype: str) -> bool:
    return (
        type(value) is float and value > 0 and is_narrow(dtype) and not DTYPES[dtype].round(value)
    )


def before_constant(run: Computation) -> After | None:
    if run.name not in _CONSTANTS:
        return None
    value = next((value for value in run.values if vanishes(value, "float16")), None)
    if value is None:
        return None
    return lambda array: _vanished.put(array, value) if _may_be_half(array) else None


def _may_be_half(array: Any) -> bool:
    """A single float32 number takes the dtype of a float16 tensor that it meets."""
    dtype = dtype_of(array)
    return dtype == "float16" or (bool(dtype) and "float16" in dtypes_met and not shape_of(array))


def before(site: HookSite, run: Computation) -> After | None:
    """A vanished guard counts once a zero gets past it."""
    if run.name.rstrip("_=") not in _GUARDING:
        return None
    given = list(_vanished.find(run.arrays).values())
    if not run.name.startswith("+"):  # There, `mixing` reports any Python number that is lost.
        given += [*run.arguments, *(value for key, value in run.keywords.items() if key != "alpha")]
    dtype = next(filter(is_narrow, map(dtype_of, run.arrays)), "")
    guard = next((value for value in given if vanishes(value, dtype)), None)
    if guard is None:
        return None

    def after(result: Any) -> None:
        if dtype_of(result) == dtype and not floats(result).all():
            name = library_for(result).name
            journal.add(site.record(VanishedGuard, library=name, dtype=dtype, got=0.0, want=guard))

    return after


def vanishing_eps(run: Computation, dtype: str) -> float | None:
    """The `eps` of a call, given or by default, if `dtype` rounds it to zero."""
    eps = run.keywords.get("eps")
    if eps is None and type(run.function) is FunctionType:
        try:
            bound = signature(run.function).bind(*run.arguments, **run.keywords)
        except (TypeError, ValueError):
            return None
        bound.apply_defaults()
        eps = bound.arguments.get("eps")
    return eps if vanishes(eps, dtype) else None
