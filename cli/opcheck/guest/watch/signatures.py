"""How each library spells its reductions and their arguments. A new library is a row here."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..operations import BY_SPELLING

_PLAIN = ("sum", "mean", "prod", "var", "std", "cumsum", "cumprod")
_WITH_REFERENCE = (*_PLAIN, "norm", "dot", "logsumexp")
_ONLY_COUNTED = ("vdot", "vecdot", "matrix_norm", "trace", "cumsum_", "cumprod_", "add.reduceat")
_PUBLIC_NAMES = {
    **{name: op.name for name, op in BY_SPELLING.items() if op.name in _WITH_REFERENCE},
    **dict.fromkeys(_ONLY_COUNTED, ""),
}
REDUCTIONS = {
    # torch's functions carry their submodule in their names.
    **{home + name: op for name, op in _PUBLIC_NAMES.items() for home in ("linalg_", "special_")},
    **_PUBLIC_NAMES,
    **{f"nan{op}": op for op in _PLAIN},
    "var_mean": "var",
    "std_mean": "std",
    "add.reduce": "sum",
    "add.accumulate": "cumsum",
    "multiply.reduce": "prod",
    "multiply.accumulate": "cumprod",
}
"""The name of a function or method -> what it computes, or "" if it is only counted."""

KEYWORDS = {
    **dict.fromkeys(("a", "x", "input", "array", "input_tensor", "tensor", "A"), "x"),
    **dict.fromkeys(("axis", "dim"), "axis"),
    **dict.fromkeys(("keepdims", "keepdim"), "keepdims"),
    **dict.fromkeys(("ddof", "correction"), "correction"),
    **dict.fromkeys(("ord", "p"), "ord"),
    **{name: name for name in ("dtype", "out", "unbiased", "weights", "name", "stream")},
    **{name: name for name in ("skipna", "numeric_only", "min_count")},
}
"""The keywords that are understood -> their one name here."""


@dataclass(frozen=True)
class Dialect:
    modules: tuple[str, ...]
    """Where its functions are defined. A name that ends in a dot takes in the modules below."""
    positions: Mapping[str, str]
    """A name, an operation or "" -> the parameters that may follow the array by position."""
    defaults: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """A name or an operation -> what it assumes, if not all axes and no correction."""
    entrywise_norms: tuple[str, ...] = ("vector_norm", "linalg_vector_norm")
    """The norms for which `ord` over two axes does not mean a matrix norm."""
    no_axes_means_all: bool = False


_NUMPY_POSITIONS = {
    "": "axis dtype out keepdims",
    "var": "axis dtype out correction keepdims",
    "std": "axis dtype out correction keepdims",
    "norm": "ord axis keepdims",
    "average": "axis weights",
    "logsumexp": "axis",
    "dot": "weights",
}
_FIRST_AXIS = {name: {"axis": 0} for name in REDUCTIONS if "." in name}
_BESSEL = {"var": {"correction": 1}, "std": {"correction": 1}}
_TORCH_POSITIONS = {
    "": "axis keepdims",
    "var": "axis unbiased keepdims",
    "std": "axis unbiased keepdims",
    "norm": "ord axis keepdims",
    "cumsum": "axis",
    "cumprod": "axis",
    "dot": "weights",
}

DIALECTS = {
    "builtins": Dialect(("builtins",), {"": ""}, {"sum": {"axis": 0}}),
    "numpy": Dialect(("numpy.", "scipy.linalg.", "scipy.special."), _NUMPY_POSITIONS, _FIRST_AXIS),
    "jax": Dialect(
        ("jax.numpy.", "jax._src.numpy.", "jax._src.ops.special"), _NUMPY_POSITIONS, _FIRST_AXIS
    ),
    "torch": Dialect(
        ("torch", "torch.functional", "torch._tensor", "torch._C."),
        _TORCH_POSITIONS,
        _BESSEL,
        entrywise_norms=("norm", "linalg_vector_norm"),
        no_axes_means_all=True,
    ),
    "paddle": Dialect(
        ("paddle.tensor.", "paddle.base."),
        {**_TORCH_POSITIONS, "sum": "axis dtype keepdims", "nansum": "axis dtype keepdims"},
        _BESSEL,
        no_axes_means_all=True,
    ),
    "mlx": Dialect(
        ("mlx.core.",),
        {**_TORCH_POSITIONS, "var": "axis keepdims correction", "std": "axis keepdims correction"},
    ),
    "pandas": Dialect(
        (),
        {"": "axis skipna"},
        {op: {"axis": 0, "skipna": True, **_BESSEL.get(op, {})} for op in _PLAIN},
    ),
    "foreign": Dialect((), {"": "axis"}),
    "tensorflow": Dialect(
        ("tensorflow.python.ops.math_ops", "tensorflow.python.ops.linalg_ops"),
        {"": "axis keepdims", "norm": "ord axis keepdims", "cumsum": "axis", "cumprod": "axis"},
        {"cumsum": {"axis": 0}, "cumprod": {"axis": 0}},
    ),
}
ARRAY_API = Dialect((), {"": "", "dot": "weights"})
"""For any other library: the standard, which names every argument but the array."""
