"""One run of an operator or a call, in a form that can be run again in a wider dtype."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

from ..dtypes import DTYPES
from .arrays import floats, has_attribute, library_for, library_of, package_of
from .compiling import no_warnings, watched_files
from .libraries import NotJudgedError
from .rewrite import OPERATORS
from .shield import repeating

CASTS = frozenset(
    {
        *("to", "type", "type_as", "half", "bfloat16", "float", "astype", "cast"),
        *("array", "asarray", "asanyarray", "ascontiguousarray", "tensor", "as_tensor"),
        *("float16", "float32", "to_tensor", "convert_to_tensor", "constant"),
        *("asfortranarray", "require", "single", "to_numpy", "Series", "DataFrame"),
        *("fromiter", "Tensor", "FloatTensor", "HalfTensor", "BFloat16Tensor"),
    }
)

_BY_SYMBOL = {symbol: getattr(operator, name) for symbol, name in OPERATORS.values()}
_FUNCTIONS = (FunctionType, BuiltinFunctionType, MethodDescriptorType)
_WRAPPER_PACKAGES = ("numpy", "jax", "jaxlib", "nanobind", "mlx", "numba")
# Their functions change nothing but their arguments. Random ones are stopped by `replaying`.
_PURE_MODULES = (
    *("numpy.", "scipy.special.", "scipy.linalg.", "scipy.spatial.distance."),
    *("jax.numpy.", "jax._src.numpy.", "jax.nn.", "jax._src.nn.functions.", "jax._src.ops."),
    *("torch._C.", "torch.functional.", "torch.nn.functional.", "torch.nn.modules.activation."),
)
_IMPURE_MODULES = ("numpy.random.", "numpy.testing.")
_NOT_ARITHMETIC = frozenset(
    {
        *("empty", "empty_like", "new_empty", "new", "ndarray"),  # Uninitialised memory.
        *("frombuffer", "spacing", "nextafter"),  # Reinterpreted bits, and facts about the dtype.
        *("resize", "resize_"),  # It counts the references to its array.
        "grad",  # A backward pass, which `layers.gradients` judges.
    }
)
_DTYPE_ALIASES = {
    **dict.fromkeys(("f2", "half", "HalfTensor"), "float16"),
    **dict.fromkeys(("f4", "single"), "float32"),
    "BFloat16Tensor": "bfloat16",
}
_MOST_LISTED_ARRAYS = 64


@dataclass(slots=True)
class Computation:
    name: str
    """An operator such as `+=`, or a function such as `add_` or `add.at`."""
    arguments: list[Any]
    """A method's array comes first."""
    keywords: dict[str, Any]
    function: Any
    module: str = ""
    """Where the function is defined. Empty for an operator, or a method of an array."""
    is_pure: bool = True
    """It can be run again on copies without any effect."""
    arrays: list[Any] = field(init=False)
    """Those among its arguments, and in short lists there."""

    def __post_init__(self) -> None:
        self.arrays = []
        for value in self.values:
            if library_of(value):
                self.arrays.append(value)
            elif _is_short_list(value):
                self.arrays += filter(library_of, value)

    @property
    def values(self) -> tuple[Any, ...]:
        """Its arguments, given by position or by name."""
        return *self.arguments, *self.keywords.values()

    @property
    def is_under_autocast(self) -> bool:
        return library_for(self.arrays[0]).is_under_autocast(self.arrays[0])

    @property
    def target(self) -> Any:
        """The array that it overwrites, or None."""
        if "out" in self.keywords:
            return self.keywords["out"] if library_of(self.keywords["out"]) else None
        is_in_place = self.name.endswith(("=", "_", ".at")) or self.keywords.get("inplace") is True
        return self.arrays[0] if is_in_place and self.arrays else None

    def outcome(self, result: Any) -> Any:
        """The array that it computed, or None."""
        if result is None:
            return self.target
        first = result[0] if type(result) in (tuple, list) and result else result
        return first if library_of(first) else None

    def mapped(self, change: Callable[[Any], Any]) -> "Computation":
        """With `change` applied to each array."""

        def apply(value: Any) -> Any:
            if _is_short_list(value):
                return type(value)(change(item) if library_of(item) else item for item in value)
            return change(value) if library_of(value) else value

        keywords = {key: apply(value) for key, value in self.keywords.items() if key != "out"}
        arguments = list(map(apply, self.arguments))
        return Computation(self.name, arguments, keywords, self.function, self.module, self.is_pure)

    def with_target_copied(self) -> "Computation":
        if (target := self.target) is None:
            return self
        return self.mapped(lambda each: library_for(each).copy(each) if each is target else each)

    def replay(self, dtype: str, stand_ins: Mapping[int, Any], like: Any = None) -> Any:
        """Its result as float64 values, with `dtype` for every narrower float.

        `stand_ins` has, by id, numpy arrays to use in place of some arguments. A call that is given
        no array needs one `like` its result.
        """
        library = library_of(self.arrays[0] if self.arrays else like)
        if library is None or not self.is_pure:
            raise NotJudgedError(f"it cannot be run again in {dtype}")

        def is_narrower(name: str) -> bool:
            return (
                name in DTYPES and DTYPES[name].is_float and DTYPES[name].bits <= DTYPES[dtype].bits
            )

        def widened(array: Any) -> Any:
            own = library_for(array)
            if not is_narrower(own.dtype(array)):
                return own.copy(array)
            values = stand_ins[id(array)] if id(array) in stand_ins else own.floats(array)
            return own.from_values(values.astype(dtype), like=array)

        def option(value: Any) -> Any:
            return library.named_dtype(dtype) if is_narrower(dtype_named(value)) else value

        with repeating(dtype), no_warnings(), library.replaying():
            wide = self.mapped(widened)
            if self.name in CASTS:
                return floats(wide.arrays[0])
            keywords = {key: option(value) for key, value in wide.keywords.items()}
            return floats(wide.outcome(self.function(*map(option, wide.arguments), **keywords)))


def dtype_named(value: Any) -> str:
    """The name of a dtype argument. Any other value gives text that names no dtype."""
    kind = type(value)
    if kind is str:
        return _DTYPE_ALIASES.get(value.removeprefix("torch.").lstrip("<="), str(value))
    if kind.__name__ == "tensortype":
        return _DTYPE_ALIASES.get(value.__name__, "")
    if kind is type or kind.__name__ == "_ScalarMeta":
        return str(value.__name__)
    return str(value).rpartition(".")[2] if "dtype" in kind.__name__.lower() else ""


def _is_short_list(value: Any) -> bool:
    return (type(value) is list or type(value) is tuple) and len(value) <= _MOST_LISTED_ARRAYS


def of_operator(symbol: str, left: Any, right: Any) -> Computation:
    return Computation(symbol, [left, right], {}, _BY_SYMBOL[symbol.removesuffix("=")])


def of_call(
    callee: Any, spelling: str, layout: tuple[str, ...], values: tuple[Any, ...]
) -> Computation | None:
    """None for a watched function, whose own lines are judged, and for what is no arithmetic."""
    arguments, keywords = [], {}
    if type(callee) is partial:
        callee, arguments, keywords = callee.func, list(callee.args), dict(callee.keywords)
    for part, value in zip(layout, values, strict=True):
        if part == "":
            arguments.append(value)
        elif part == "*" and type(value) in (tuple, list):
            arguments.extend(value)
        elif part == "**" and type(value) is dict:
            keywords.update(value)
        else:
            keywords[part] = value
    function: Any = callee.__func__ if type(callee) is MethodType else callee
    kind = type(function)
    if kind is FunctionType and _is_watched(function):
        return None
    if kind in _FUNCTIONS or package_of(kind) in _WRAPPER_PACKAGES:
        name = str(getattr(callee, "__name__", spelling))
        module = str(getattr(callee, "__module__", None) or kind.__module__)
        receiver = getattr(callee, "__self__", None)
        # functools.wraps lends a library's names to a function that may do anything.
        home = str(function.__globals__.get("__name__")) if kind is FunctionType else module
        module = module if home.partition(".")[0] == module.partition(".")[0] else home
    else:
        # Asking any other object for its name could run the program's own code.
        is_class = kind is type or kind.__name__ in ("tensortype", "_TensorMeta")
        owner = function if is_class else kind
        name, module, receiver = owner.__name__, str(owner.__module__), None
        if module == "torch.nn.modules.activation" and kind is not type:
            callee = partial(kind.forward, callee)  # Without its hooks.
    is_method = library_of(receiver) is not None
    if is_method:
        if not has_attribute(receiver, name):
            name = spelling  # The methods of a jax tracer all have one made-up name.
        arguments.insert(0, receiver)
    if is_method or kind is MethodDescriptorType:
        callee, module = partial(_call_method, name), ""
    elif type(receiver).__name__ == "ufunc":
        name, module = f"{receiver.__name__}.{name}", type(receiver).__module__  # type: ignore[union-attr]
    options = (*arguments, *keywords.values())
    if name in _NOT_ARITHMETIC or (name == "view" and any(map(dtype_named, options))):
        return None
    takes_code = any(type(value) in (FunctionType, MethodType, partial) for value in options)
    is_pure = _is_pure(module, kind) and not takes_code and not keywords.keys() & {"*", "**"}
    return Computation(name.lstrip("_"), arguments, keywords, callee, module, is_pure)


def _call_method(name: str, array: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(array, name)(*arguments, **keywords)


def _is_watched(function: FunctionType) -> bool:
    """An included array library is still judged by its calls."""
    home = f"{function.__globals__.get('__name__')}."
    return function.__code__.co_filename in watched_files and not home.startswith(_PURE_MODULES)


def _is_pure(module: str, kind: type) -> bool:
    if not module or (module == "torch" and kind is BuiltinFunctionType):
        return True
    return f"{module}.".startswith(_PURE_MODULES) and not f"{module}.".startswith(_IMPURE_MODULES)
