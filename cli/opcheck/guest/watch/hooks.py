"""What rewritten code calls. A hook returns what it was given, and no fault of ours leaves it."""

import operator
import sys
from _thread import _local
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from types import BuiltinMethodType, MethodType
from typing import Any

from .arrays import NUMPY, allows_fast_path, library_of
from .computations import of_call
from .journal import journal
from .libraries import NotJudgedError
from .marks import ArrayMarks
from .records import Unwatched
from .rewrite import OPERATORS
from .shield import shielded
from .sites import After, HookSite, site_of, sites
from .switch import HOOKS, PickledByName, set_switch
from .tensors import TORCH, is_intercepted

Finish = Callable[[Any], Any]

_PLAIN_OPTIONS = frozenset({int, bool, str, type(None), type})
_METHODS = (BuiltinMethodType, MethodType)
_marked = ArrayMarks.in_use
_ndarrays: set[type] = set()
_tensors: set[type] = set()
"""The array types that calls on the fast path have had."""


def _unchanged(result: Any) -> Any:
    return result


def _finish(afters: list[After], site: HookSite, result: Any) -> Any:
    for after in afters:
        shielded(site, after, result)
    return result


@cache
def _checks() -> Any:
    """They import numpy, so they load only once the program has, or has made an array."""
    if not sys.modules.get("numpy") and find_spec("numpy") is None:
        journal.add(Unwatched("the program's lines", "judging them needs numpy: install it there"))
        set_switch(on=False)
        raise NotJudgedError("numpy is not installed")
    from . import checks

    return checks


def _check_call(site: HookSite, layout: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    run = of_call(values[0], site.operator, layout, values[1:])
    if sys.modules.get("numpy") or (run and run.arrays):
        return _checks().before_call(site, run, values[0])
    return site.saw_scalars()


def _operands(key: str, left: Any, right: Any) -> Finish:
    site = site_of(key)
    afters = None
    if library_of(left) is None and library_of(right) is None:
        site.saw_scalars()
    else:
        site.count_run()
        afters = shielded(site, lambda: _checks().before_operator(site, left, right))
        if site.may_skip():
            dtypes = [getattr(value, "dtype", None) for value in (left, right)]
            has_tensor = TORCH in (library_of(left), library_of(right))
            site.skip_runs((type(left), dtypes[0], type(right), dtypes[1], has_tensor))
    hooks.set_aside((right, left))
    return partial(_finish, afters, site) if afters else _unchanged


def _target(*parts: Any) -> Callable[[str, Any, Any], Finish]:
    """Holds the object and index of an in-place update, from its load to its store."""

    def operands(key: str, left: Any, right: Any) -> Finish:
        finish = hooks.operands(key, left, right)

        def store(result: Any) -> Any:
            finish(result)
            hooks.set_aside(parts[::-1])
            return result

        return store

    hooks.set_aside(parts[::-1])
    return operands


def _store(key: str, value: Any, whole: Any, index: Any) -> Any:
    site = site_of(key)
    if library_of(whole) is None:
        site.saw_scalars()
    else:
        site.count_run()
        shielded(site, lambda: _checks().before_store(site, whole, value))
    hooks.set_aside((index, whole))
    return value


def _call(key: str, layout: tuple[str, ...], *values: Any) -> Finish:
    site = site_of(key)
    site.count_run()
    afters = shielded(site, _check_call, site, layout, values)
    if site.may_skip():
        _note_array_types(values)
        site.skip_runs(_signature(values))
    hooks.set_aside(values[::-1])
    return partial(_finish, afters, site) if afters else _unchanged


def _note_array_types(values: tuple[Any, ...]) -> None:
    for value in (values[0].__self__, *values) if type(values[0]) in _METHODS else values:
        for item in value[:1] if type(value) in (list, tuple) else [value]:
            if allows_fast_path(item) and (library := library_of(item)) in (NUMPY, TORCH):
                (_tensors if library is TORCH else _ndarrays).add(type(item))


def _signature(values: Sequence[Any]) -> list[Any]:
    """Equal for two calls of one function with the same dtypes, shapes and options."""
    signature: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is BuiltinMethodType or kind is MethodType:
            signature.append(value.__name__ if kind is BuiltinMethodType else id(value.__func__))
            kind = type(value := value.__self__)
        if kind in _ndarrays:
            signature += id(value.dtype), value.shape
        elif kind in _PLAIN_OPTIONS:
            signature.append(value)
        elif kind in _tensors:
            is_readable = not (is_intercepted() or value.is_nested)
            signature += (id(value.dtype), value.shape) if is_readable else [object()]
        elif kind is list or kind is tuple:
            signature += _signature([None, *(x for x in value[:4] if type(x) not in (list, tuple))])
        else:
            is_named = not signature or kind.__name__ == "dtype"  # The callee, or torch's dtype.
            signature.append(id(value if is_named else kind))
    return signature


def _with_fast_paths(waiting: list[Any]) -> tuple[Callable[..., Finish], Callable[..., Finish]]:
    """A busy line in 32 bits or more goes unchecked for some runs, while its dtypes stay put."""

    def operands(key: str, left: Any, right: Any) -> Finish:
        site = sites.get(key)
        if site is not None and site.skips and not _marked:
            left_type, left_dtype, right_type, right_dtype, has_tensor = site.signature
            if (
                type(left) is left_type
                and type(right) is right_type
                and not (has_tensor and is_intercepted())
                and (left_dtype is None or left.dtype is left_dtype)
                and (right_dtype is None or right.dtype is right_dtype)
            ):
                site.skips -= 1
                waiting.append(right)
                waiting.append(left)
                return _unchanged
        return _operands(key, left, right)

    def call(key: str, layout: tuple[str, ...], *values: Any) -> Finish:
        site = sites.get(key)
        if site and site.skips and not _marked and _signature(values) == site.signature:
            site.skips -= 1
            waiting.extend(values[::-1])
            return _unchanged
        return _call(key, layout, *values)

    return operands, call


class Hooks(PickledByName, _local):
    """Values wait on a stack for each thread. The program runs nothing while they do."""

    builtin_name = HOOKS
    target = staticmethod(_target)
    store = staticmethod(_store)

    def __init__(self) -> None:
        waiting: list[Any] = []
        self.set_aside = waiting.extend
        self.take = waiting.pop
        self.operands, self.call = _with_fast_paths(waiting)
        # For `+=` and its kin. C functions add no frame, so tracebacks name the program's line.
        vars(self).update({f"i{op}": getattr(operator, f"i{op}") for _, op in OPERATORS.values()})


hooks = Hooks()
