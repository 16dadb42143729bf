"""Compares a reduction's result with the reference, on the calls that are due."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf, prod
from typing import Any

import numpy

from ..dtypes import DTYPES
from . import frames, reference
from .arrays import (
    NUMPY_SCALAR,
    dtype_of,
    has_attribute,
    is_finite,
    library_for,
    library_of,
    shape_of,
)
from .computations import Computation, dtype_named
from .journal import journal
from .libraries import NotJudgedError
from .records import Drift
from .reductions import FOREIGN, HIDDEN, Reduction, ReductionCall, interpret, may_drift
from .sites import After, HookSite

_FIRST_BUDGET = 1 << 20
_LATER_BUDGET = 1 << 15
"""About how many input elements are read, in a first check and in the later ones."""
_MOST_STACKED, _COST_OF_AN_ITEM = 1 << 24, 256
"""In elements."""


def before(site: HookSite, run: Computation, call: ReductionCall | None) -> After | None:
    if call is None:
        is_lazy = run.function is sum and run.values and has_attribute(run.values[0], "__next__")
        return partial(_after_lazy_sum, site) if is_lazy else None
    site.saw_arrays()
    if type(call.array) in (list, tuple):
        dtype, shape = dtype_of(call.array[0]), (len(call.array), *shape_of(call.array[0]))
    elif library_of(call.array) is None:
        return _before_table(site, call)
    else:
        dtype, shape = dtype_of(call.array), shape_of(call.array)
    options = tuple(map(_option, (*call.positional, *call.keywords.values())))
    turn = site.turn((call.name, dtype, options), shape)
    if turn:
        return partial(_judge, site, call, _FIRST_BUDGET if turn == 1 else _LATER_BUDGET)
    return partial(_after_overflow, site, call) if dtype == "float16" else None


def _after_overflow(site: HookSite, call: ReductionCall, result: Any) -> None:
    """A run that is not sampled is judged all the same if its result is not finite."""
    with suppress(NotJudgedError):
        if not is_finite(result) and site.turn("overflow", ()):
            _judge(site, call, _LATER_BUDGET, result)


def _before_table(site: HookSite, call: ReductionCall) -> After | None:
    if not frames.is_table(call.array) or call.owner != "pandas":
        foreign = f"a {type(call.array).__name__} may have rules of its own"
        site.not_judged(HIDDEN if call.array is None else foreign)
        return None
    return partial(_after_table, site, call) if site.turn(call.name, call.array.shape) else None


def _after_table(site: HookSite, call: ReductionCall, result: Any) -> None:
    for values, got in frames.as_arrays(call, result):
        _judge(site, replace(call, array=values), _FIRST_BUDGET, got)


def _after_lazy_sum(site: HookSite, result: Any) -> None:
    if may_drift(result):
        site.saw_arrays()
        site.not_judged(HIDDEN)


def _option(value: Any) -> object:
    """What tells one axis or dtype from another, without holding anything of the program's."""
    kind = type(value)
    if kind is tuple or kind is list:
        return tuple([item for item in value[:8] if type(item) is int])
    return value if kind in (int, bool, str) else dtype_named(value)


def _stacked(items: Sequence[Any]) -> tuple[Any, str]:
    """For a list of arrays, such as the losses of an epoch."""
    first = library_of(items[0]) if items else None
    if first is None or first.name == "numpy":
        plain = (numpy.ndarray, int, float)
        if not all(type(item) in plain or library_of(item) is NUMPY_SCALAR for item in items):
            raise NotJudgedError("its list holds more than numpy's plain arrays and numbers")
        if len({numpy.shape(item) for item in items}) > 1:
            raise NotJudgedError("its list holds arrays of several shapes")
        return _read(numpy.asarray(items))
    if len(items) * max(prod(shape_of(items[0])), _COST_OF_AN_ITEM) > _MOST_STACKED:
        raise NotJudgedError("its list is too large to copy")
    parts = [_read(item) for item in items]
    if len({(values.shape, dtype) for values, dtype in parts}) > 1:
        raise NotJudgedError("its list holds arrays of several shapes or dtypes")
    return numpy.stack([values for values, _ in parts]), parts[0][1]


def _read(array: Any) -> tuple[Any, str]:
    """Its values as a numpy array, and its dtype."""
    if type(array) in (list, tuple):
        return _stacked(array)
    library = library_for(array)
    dtype = library.dtype(array)
    if dtype not in DTYPES:
        raise NotJudgedError(f"{dtype} is not a dtype that is judged")
    return library.values(array), dtype


def _judge(site: HookSite, call: ReductionCall, budget: int, result: Any) -> None:
    if call.name.endswith("_mean") and type(result) is tuple:
        result = result[0]
    values, dtype = _read(call.array)
    request = interpret(call, values.ndim)
    if not values.size:
        return
    if call.owner in (FOREIGN, "pandas") and type(result) in (float, int):
        if not DTYPES[dtype].is_float or values.dtype.kind != "f":
            raise NotJudgedError("its result has no dtype")
        with numpy.errstate(over="ignore"):
            result = values.dtype.type(result)
    got, result_dtype = _read(result)
    if request.has_out and numpy.may_share_memory(values, got):
        raise NotJudgedError("out= overwrites its input")
    if DTYPES[result_dtype].kind == "bool":
        raise NotJudgedError("its result is boolean")
    weights = None if request.weights is None else _weights(request, values.shape)
    with numpy.errstate(all="ignore"):
        worst = reference.compare(request, (values, dtype), weights, (got, result_dtype), budget)
    terms = prod(values.shape[axis] for axis in request.axes)
    if worst and call.owner == FOREIGN and not _rounding_explains(call, request, values, worst):
        raise NotJudgedError("it does not compute what its name suggests")
    site.report("judged")
    if worst is not None:
        drift = site.record(
            Drift,
            library=call.owner,
            dtype=dtype,
            got=worst.got,
            want=worst.want,
            result=result_dtype,
            shape=values.shape,
            index=worst.place,
            axis=request.axis,
            terms=terms,
            has_dtype=request.has_dtype,
        )
        journal.add(drift)


def _rounding_explains(
    call: ReductionCall, request: Reduction, values: Any, worst: reference.WorstOutput
) -> bool:
    """Whether adding the terms one by one in their own dtype could be this far off."""
    got, want = complex(worst.got), complex(worst.want)
    if call.is_guessed:
        terms = values[~numpy.isnan(values)]
        with numpy.errstate(all="ignore"):
            total = complex(terms.cumsum(dtype=terms.dtype)[-1])
        in_order = total / terms.size if request.op == "mean" else total
        return in_order == got or abs(in_order - got) < 0.01 * abs(got - want)
    count = prod(values.shape[axis] for axis in request.axes)
    slip = count * DTYPES[dtype_of(call.array)].roundoff
    # A mean that is off by d adds d to a standard deviation, at most.
    shift = slip * float(numpy.nanmax(abs(values))) if request.op in ("var", "std") else 0
    bound = slip * max(abs(want), abs(got)) + shift ** (2 if request.op == "var" else 1)
    return abs(got) == inf or abs(got - want) <= bound


def _weights(request: Reduction, shape: tuple[int, ...]) -> tuple[Any, str]:
    weights, dtype = _read(request.weights)
    if weights.shape != shape:
        if request.op == "dot" or len(request.axes) != 1 or weights.ndim != 1:
            raise NotJudgedError("its second array has another shape than its first")
        along = [-1 if axis in request.axes else 1 for axis in range(len(shape))]
        weights = numpy.broadcast_to(weights.reshape(along), shape)
    return weights, dtype
