"""Decides which checks one run of an operator or a call gets.

Each check looks at the operands, and may return a function that then looks at the result. Such
a function must not hold float32 operands, or numpy could not reuse a temporary.
"""

from types import BuiltinMethodType
from typing import Any

from ..operations import BY_SPELLING, Form
from . import casts, computations, drift, guards, mixing, overflow, reductions, sums, updates
from .arrays import NUMPY, NUMPY_SCALAR, allows_fast_path, dtype_of, is_narrow, library_of
from .computations import CASTS, Computation, dtype_named
from .marks import ArrayMarks
from .sites import After, HookSite
from .widening import follow_widened

_SYMBOLS = {
    name: operation.aliases[-1]
    for name, operation in BY_SPELLING.items()
    if operation.form is Form.ELEMENTWISE or operation.name == "matmul"
} | {"true_divide": "/", "bmm": "@", "outer": "*"}
"""Arithmetic that is written as a call -> its operator."""


def before_operator(site: HookSite, left: Any, right: Any) -> list[After]:
    run = computations.of_operator(site.operator, left, right)
    dtypes = list(map(dtype_of, run.arrays))
    has_narrow = any(map(is_narrow, dtypes))
    if _are_scalars(run) and not (has_narrow or (site.carry and "float32" in dtypes)):
        site.saw_scalars()
    else:
        site.saw_arrays()
    site.is_calm = not has_narrow and allows_fast_path(left) and allows_fast_path(right)
    afters = [follow_widened(site, run), updates.before(site, run), guards.before(site, run)]
    if not site.operator.startswith("**"):
        afters.append(mixing.before(site, site.operator, left, right))
    may_narrow = has_narrow or run.is_under_autocast
    afters.append(overflow.before(site, run, may_narrow))
    if site.operator == "@":
        afters += sums.before(site, run, may_narrow), casts.before_autocast(site, run)
    return list(filter(None, afters))


def before_call(site: HookSite, run: Computation | None, callee: Any) -> list[After]:
    site.is_calm = False
    is_method = type(callee) is BuiltinMethodType
    if site.operator == "resize" and is_method and library_of(callee.__self__) is NUMPY:
        site.saw_arrays()
        _let_go_of_arrays()
    if run is None:
        site.saw_scalars()
        return []
    site.op = run.name
    reduction = reductions.recognise(run, callee)
    afters = [drift.before(site, run, reduction), guards.before_constant(run)]
    if not reduction or run.name == "cumsum":
        afters.append(casts.before(site, run, callee))
    if not run.arrays or (run.module == "builtins" and run.name not in ("abs", "pow")):
        if not reduction:
            site.saw_scalars()
        return list(filter(None, afters))
    dtypes = (*map(dtype_of, run.arrays), *map(dtype_named, (run.name, *run.values)))
    may_narrow = any(map(is_narrow, dtypes)) or run.is_under_autocast
    if run.is_pure and (may_narrow or not _are_scalars(run)):
        site.saw_arrays()
    elif not may_narrow and not reduction:
        site.saw_scalars()
    site.is_calm = not may_narrow and all(map(allows_fast_path, run.arrays))
    afters.append(follow_widened(site, run))
    if run.name not in casts.STORES:
        afters.append(overflow.before(site, run, may_narrow))
    if run.is_pure:
        afters += [updates.before(site, run), guards.before(site, run), _as_operator(site, run)]
        if not reduction and run.name not in CASTS:
            afters += sums.before(site, run, may_narrow), casts.before_autocast(site, run)
    return list(filter(None, afters))


def before_store(site: HookSite, array: Any, value: Any) -> None:
    site.op = "assignment"
    casts.before_store(site, array, value)
    if library_of(array) is library_of(value) or library_of(value) is NUMPY_SCALAR:
        updates.before_store(site, array, value)


def _are_scalars(run: Computation) -> bool:
    return all(library_of(array) is NUMPY_SCALAR for array in run.arrays)


def _let_go_of_arrays() -> None:
    """numpy refuses to resize an array that anything else refers to, even weakly."""
    overflow.history.clear()
    updates.forget()
    for marks in list(ArrayMarks.in_use):
        marks.clear()


def _as_operator(site: HookSite, run: Computation) -> After | None:
    symbol = _SYMBOLS.get(run.name.removesuffix("_"))
    # A keyword such as alpha= or dtype= changes what is combined.
    if symbol is None or len(run.arguments) != 2 or run.keywords:
        return None
    return mixing.before(site, symbol + "=" * run.name.endswith("_"), *run.arguments)
