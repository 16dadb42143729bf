"""Finds guard constants, such as an epsilon, that round to zero in the dtype that they protect."""

from inspect import signature
from types import FunctionType
from typing import Any

from ..dtypes import DTYPES
from .arrays import dtype_of, floats, is_narrow, library_for
from .computations import Computation
from .journal import journal
from .marks import ArrayMarks
from .records import VanishedGuard
from .sites import After, HookSite

_GUARDING = ("+", "add", "clamp", "clamp_min", "clip", "max", "maximum", "fmax")

_vanished: ArrayMarks[float] = ArrayMarks()
"""Arrays made from one small constant, as by `np.float16(1e-8)`."""


def vanishes(value: Any, dtype: str) -> bool:
    return (
        type(value) is float and value > 0 and is_narrow(dtype) and not DTYPES[dtype].round(value)
    )


def before_cast(run: Computation) -> After | None:
    if not run.arguments or not vanishes(value := run.arguments[0], "float16"):
        return None
    return lambda array: _vanished.put(array, value) if dtype_of(array) == "float16" else None


def before(site: HookSite, run: Computation) -> After | None:
    """A vanished guard counts once a zero gets past it."""
    if run.name.rstrip("_=") not in _GUARDING:
        return None
    given = list(_vanished.find(run.arrays).values())
    if not run.name.startswith("+"):  # There, `mixing` reports any Python number that is lost.
        given += [*run.arguments, *(value for key, value in run.keywords.items() if key != "alpha")]
    dtype = dtype_of(run.arrays[0])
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
