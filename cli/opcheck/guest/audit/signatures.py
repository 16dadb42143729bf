"""What a callable takes: a function, a generalised ufunc, or a torch module or its class."""

import inspect
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

WEIGHT = r"weights?|gamma|scale|gain|w|g"
BIAS = r"bias|beta|offset|shift|b(?:_?\d)?"
EPS = r"(?:\w*_)?eps(?:ilon)?"


@dataclass(frozen=True)
class FormalParameter:
    name: str
    is_required: bool = True
    is_positional_only: bool = False
    is_keyword_only: bool = False
    is_variadic: bool = False


@dataclass(frozen=True)
class LayerInfo:
    """What an instance of torch.nn.Module says of itself."""

    width: int | None
    groups: int | None
    eps: float | None
    affine: Mapping[str, str]
    """"weight" or "bias" -> the name of that parameter in the module."""


def is_module(value: Any) -> bool:
    """Whether it is a torch module, or the class of one."""
    torch = sys.modules.get("torch")
    kind = value if isinstance(value, type) else type(value)
    return torch is not None and issubclass(kind, torch.nn.Module)


def body_of(function: Any) -> Any:
    """A torch.nn.Module or a torch.library.custom_op hides its signature behind __call__."""
    return getattr(function, "forward", None) or getattr(function, "_init_fn", function)


def parameters_of(function: Any) -> tuple[FormalParameter, ...] | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return tuple(
        FormalParameter(
            each.name,
            each.default is each.empty and "VAR" not in each.kind.name,
            each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL),
            each.kind is each.KEYWORD_ONLY,
            "VAR" in each.kind.name,
        )
        for each in parameters
    )


def call_parameters(function: Any) -> tuple[FormalParameter, ...] | None:
    if _is_gufunc(function):
        return _gufunc_parameters(function)
    parameters = parameters_of(body_of(function))
    # On the class, forward still has its self.
    is_class = isinstance(function, type) and is_module(function)
    return parameters[1:] if parameters and is_class else parameters


def _is_gufunc(function: Any) -> bool:
    signature = getattr(function, "signature", None)
    return isinstance(signature, str) and "->" in signature


def _gufunc_parameters(function: Any) -> tuple[FormalParameter, ...]:
    """Its inputs, by position. The output is one of them only if numba needs it to pick a type."""
    cores = re.findall(r"\(.*?\)", function.signature.partition("->")[0])
    affine = iter(("weight", "bias"))
    names = ["x", *("eps" if core == "()" else next(affine, "other") for core in cores[1:])]
    if declared := parameters_of(getattr(function, "__wrapped__", None)):
        names = [each.name for each in declared[: len(cores)]]
    names += ["out"] * getattr(function, "is_dynamic", False)
    return tuple(FormalParameter(name, is_positional_only=True) for name in names)


def loop_dtypes(function: Any) -> tuple[str, ...] | None:
    """The dtypes that a generalised ufunc has code for. It casts any other to one of them."""
    if not _is_gufunc(function) or getattr(function, "is_dynamic", False):
        return None
    return tuple(np.dtype(types[0]).name for types in function.types)


def describe_layer(module: Any) -> LayerInfo:
    sizes = {name: each.numel() for name, each in module.named_parameters()}
    buffers = {name: each.numel() for name, each in module.named_buffers()}
    sizes |= {name: n for name, n in buffers.items() if re.fullmatch(f"{WEIGHT}|{BIAS}", name)}
    shape = getattr(module, "normalized_shape", getattr(module, "num_channels", None))
    stated = shape[-1] if isinstance(shape, tuple | list) else shape
    width = stated if isinstance(stated, int) else max(sizes.values(), default=None)
    affine: dict[str, str] = {}
    for name in (name for name, size in sizes.items() if size == width):
        is_bias = re.fullmatch(BIAS, name.rpartition(".")[2], re.IGNORECASE)
        affine.setdefault("bias" if is_bias else "weight", name)

    def setting(pattern: str) -> Any:
        pairs = (pair for part in module.modules() for pair in vars(part).items())
        numbers = (v for k, v in pairs if re.fullmatch(pattern, k) and type(v) in (int, float))
        return next(numbers, None)

    return LayerInfo(width, setting(r"(?:n|num)?_?groups"), setting(EPS), affine)
