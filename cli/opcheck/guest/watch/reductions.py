"""Tells a library's reduction from any other call, and works out what it was asked for."""

import operator
from dataclasses import dataclass
from types import MethodType
from typing import Any

from .arrays import NUMPY, NUMPY_SCALAR, has_attribute, library_of, package_of
from .computations import Computation
from .libraries import ArrayLibrary, NotJudgedError
from .signatures import ARRAY_API, DIALECTS, KEYWORDS, REDUCTIONS, Dialect

HIDDEN = "its arguments cannot be read without using them up"

FOREIGN = "foreign"
"""The owner of a function that is known only by its name, such as bottleneck's or numba's."""
_FOREIGN_REDUCTIONS = ("sum", "mean", "var", "std", "cumsum")
_WORDS = {
    **dict.fromkeys(("sum", "total"), "sum"),
    **dict.fromkeys(("mean", "average", "avg"), "mean"),
    **{name: name for name in ("nansum", "nanmean")},
}


@dataclass(slots=True)
class ReductionCall:
    name: str
    owner: str
    """The library whose function it is, which need not be the array's."""
    array: Any
    """An array, a list of them, something like a table, or None if hidden in an iterator."""
    positional: list[Any]
    keywords: dict[str, Any]
    is_guessed: bool = False
    """`name` is only a word of the function's name, which may as well be `trimmed_mean`."""


@dataclass(frozen=True)
class Reduction:
    op: str
    axes: tuple[int, ...]
    axis: int | tuple[int, ...] | None
    """As the program gave it."""
    skips_nan: bool
    correction: float
    power: float
    weights: Any
    has_dtype: bool
    has_out: bool


def recognise(run: Computation, callee: Any) -> ReductionCall | None:
    """`run`, if it is a reduction by its name. Only a watched function called `mean` is none."""
    name, positional, keywords = run.name, list(run.arguments), dict(run.keywords)
    if name not in REDUCTIONS:
        return _by_word_of_name(run)
    receiver = callee.__self__ if type(callee) is MethodType else None
    if run.module and receiver is not None and library_of(receiver) is None:
        package = package_of(type(receiver))
        if package == "pandas" or has_attribute(receiver, "__array__"):
            return ReductionCall(name, package, receiver, positional, keywords)
    named = next((key for key in keywords if KEYWORDS.get(key) == "x"), "")
    array = positional.pop(0) if positional else keywords.pop(named, None)
    library = _library_of_input(array, keywords, is_builtin=run.module == "builtins")
    if library is None:
        return None
    owner = _owner(run.module, library) if run.module else library.name
    may_be_foreign = REDUCTIONS[name] in _FOREIGN_REDUCTIONS and receiver is None
    if owner is None and may_be_foreign and library_of(array) and _is_foreign(run):
        owner = FOREIGN
    return ReductionCall(name, owner, array, positional, keywords) if owner else None


def _by_word_of_name(run: Computation) -> ReductionCall | None:
    """A compiled function such as `fast_sum(x)`, of one array and nothing else."""
    ops = {_WORDS[word] for word in run.name.lower().split("_") if word in _WORDS}
    if len(ops) == len(run.values) == 1 and library_of(run.values[0]) is NUMPY and _is_foreign(run):
        return ReductionCall(ops.pop(), FOREIGN, run.values[0], [], {}, is_guessed=True)
    return None


def _is_foreign(run: Computation) -> bool:
    """Whether it is a function of a library whose conventions are not known."""
    # What jax compiles is the program's own function, whose lines are watched.
    homes = {run.module.partition(".")[0], package_of(type(run.function))} - {"builtins"}
    is_known = run.module in ("", "builtins") or homes & {*DIALECTS, "jaxlib", "itertools"}
    return not is_known


def _library_of_input(
    array: Any, keywords: dict[str, Any], *, is_builtin: bool
) -> ArrayLibrary | None:
    """None for plain numbers. numpy stands in where the call must at least be counted."""
    if library := library_of(array):
        return None if library is NUMPY_SCALAR else library
    if type(array) in (list, tuple):
        first = library_of(array[0]) if array else None
        if first is NUMPY_SCALAR:
            return NUMPY if not is_builtin or may_drift(array[0]) else None
        return first if is_builtin or first is NUMPY else None
    is_hidden = array is None and keywords.keys() & {"*", "**"}
    return NUMPY if not is_builtin and (is_hidden or has_attribute(array, "__array__")) else None


def may_drift(value: Any) -> bool:
    """False for what is as good as a Python number, of which programs add up a great many."""
    library = library_of(value)
    if library is NUMPY_SCALAR:
        return NUMPY.dtype(value) not in ("float64", "int64", "complex128", "bool")
    return library is not None


def _owner(module: str, library: ArrayLibrary) -> str | None:
    for owner, dialect in DIALECTS.items():
        for home in dialect.modules:
            if module == home or (home.endswith(".") and f"{module}.".startswith(home)):
                return owner
    is_own = module.partition(".")[0] == library.name
    return library.name if is_own and library.name not in DIALECTS else None


def interpret(call: ReductionCall, rank: int) -> Reduction:
    """Raises NotJudgedError for a call whose meaning is not certain."""
    dialect = DIALECTS.get(call.owner, ARRAY_API)
    if dialect is ARRAY_API and not has_attribute(call.array, "__array_namespace__"):
        raise NotJudgedError(f"the conventions of {call.owner} are not known")
    if not (op := REDUCTIONS[call.name]):
        raise NotJudgedError("there is no reference for it")
    given = _bind(call, op, dialect)
    if isinstance(given.get("axis"), bool):  # torch.var(x, False)
        given["unbiased"] = given.pop("axis")
    if given.get("unbiased") is not None and (not given["unbiased"] or "correction" not in given):
        given["correction"] = int(bool(given["unbiased"]))
    given = {**dialect.defaults.get(call.name, dialect.defaults.get(op, {})), **given}
    axis, axes = _axes(given.get("axis"), rank, dialect)
    weights = given.get("weights")
    if op == "dot" and (rank != 1 or weights is None):
        raise NotJudgedError("only the product of two vectors is judged")
    correction = given.get("correction") or 0
    if not isinstance(correction, int | float) and library_of(correction) is not NUMPY_SCALAR:
        raise NotJudgedError("its correction is not a plain number")
    return Reduction(
        op=op,
        axes=axes,
        axis=axis,
        skips_nan=call.name.startswith("nan") or bool(given.get("skipna")),
        correction=float(correction),
        power=_power(given.get("ord"), len(axes) == 1 or call.name in dialect.entrywise_norms),
        weights=weights,
        has_dtype=given.get("dtype") is not None,
        has_out=given.get("out") is not None,
    )


def _bind(call: ReductionCall, op: str, dialect: Dialect) -> dict[str, Any]:
    positions = dialect.positions
    names = positions.get(call.name, positions.get(op, positions[""])).split()
    if len(call.positional) > len(names):
        raise NotJudgedError("it has more positional arguments than are understood")
    given = dict(zip(names, call.positional, strict=False))
    for keyword, value in call.keywords.items():
        if keyword in KEYWORDS:
            if value is not None or KEYWORDS[keyword] == "axis":
                given[KEYWORDS[keyword]] = value
        elif keyword in ("*", "**"):
            raise NotJudgedError(HIDDEN)
        elif value is not None:
            raise NotJudgedError(f"{keyword}= is not understood")
    return given


def _axes(given: Any, rank: int, dialect: Dialect) -> tuple[Any, tuple[int, ...]]:
    several = isinstance(given, tuple | list)
    if given is None or rank == 0 or (several and not given and dialect.no_axes_means_all):
        return None, tuple(range(rank))
    listed = given if several else [given]
    if not all(isinstance(axis, int) or library_of(axis) is NUMPY_SCALAR for axis in listed):
        raise NotJudgedError("its axis is not a plain integer")
    axes = tuple(map(operator.index, listed))
    return axes if several else axes[0], tuple(sorted({axis % rank for axis in axes}))


def _power(order: Any, entrywise: bool) -> float:
    if order is None or (isinstance(order, str) and order in ("fro", "euclidean")):
        return 2.0
    if entrywise and isinstance(order, int | float) and 1 <= order <= 8:
        return float(order)
    raise NotJudgedError("only Frobenius norms, and vector norms of order 1 to 8, are judged")
