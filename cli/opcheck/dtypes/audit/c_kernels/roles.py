"""Which of a C kernel's parameters are its operands, its result and its constants."""

import re
from collections import Counter
from collections.abc import Sequence

from opcheck.dtypes.audit.c_kernels.prototypes import CType, Prototype
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.errors import OpcheckError
from opcheck.guest.audit.signatures import WEIGHT
from opcheck.guest.operations import OPERATIONS, Form

END = 'ffi.cast("char *", x_buffer[1]) + x.nbytes'
ZEROS = "zeros()"

_RESULT = (r"\w*out\w*|o|dst|dest|res(ult)?|probs?", "c|s|sum|z", "y", r"(?!x$|in|src|logits)\w*")
"""What a result's pointer is called, the likeliest first."""
_SCRATCH = r"te?mp\w*|scratch\w*|work\w*"
_SIDE_POINTERS = {
    Form.NORMALISATION: {
        WEIGHT: "weight",
        "bias|beta": "bias",
        rf"(save_?)?(mean|mu|rstd|var|inv\w*)|{_SCRATCH}": ZEROS,
    },
    Form.CONTRACTION: {f"bias|{_SCRATCH}": ZEROS},
    Form.REDUCTION: {"end|last": END},
}
"""What to pass for a pointer whose name shows that it is neither an operand nor the result."""
_FLOATS = {
    Form.NORMALISATION: {r"\w*": "eps"},
    Form.SOFTMAX: {r"\w*max\w*|m": "float(x.max())", r"temp\w*|t|scale|beta": "1"},
    Form.CONTRACTION: {"alpha": "1", "beta": "0"},
}


class SignatureError(OpcheckError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(
            f"cannot call {name}: {problem}. A kernel looks like float f(const float *x, size_t n) "
            "or void f(const float *x, float *y, size_t n); docs/dtypes.md has the other forms"
        )


def matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, name, re.IGNORECASE))


def _by_name(name: str, ctype: CType, op: OperationSpec) -> str | None:
    """What to pass for a side pointer, a float or a flag."""
    if ctype == CType("bool8"):
        return "False"
    table = (_SIDE_POINTERS if ctype.pointer else _FLOATS).get(op.form, {})
    return next((role for pattern, role in table.items() if matches(pattern, name)), None)


def _main_pointers(prototype: Prototype, op: OperationSpec) -> dict[int, CType]:
    numbered = enumerate(prototype.parameters)
    return {
        i: each for i, (name, each) in numbered if each.pointer and not _by_name(name, each, op)
    }


def outputs(prototype: Prototype, op: OperationSpec) -> Sequence[int | None]:
    """The positions that the result's pointer can have, the likeliest first. None is no pointer."""
    pointers = _main_pointers(prototype, op)
    types = Counter(each.dtype for each in pointers.values())

    def unlikelihood(i: int) -> tuple[int, list[bool], int]:
        name, ctype = prototype.parameters[i]
        return types[ctype.dtype], [not matches(pattern, name) for pattern in _RESULT], -i

    writable = sorted((i for i, each in pointers.items() if not each.const), key=unlikelihood)
    return writable if writable and len(pointers) > len(OPERATIONS[op.name].operands) else [None]


def input_type(name: str, prototype: Prototype, op: OperationSpec) -> CType:
    output = outputs(prototype, op)[0]
    inputs = [each for i, each in _main_pointers(prototype, op).items() if i != output]
    if not inputs:
        raise SignatureError(name, "it takes no pointer to its input")
    return inputs[0]


def known_roles(
    name: str, prototype: Prototype, op: OperationSpec, dtype: str, output: int | None
) -> list[str]:
    """What to pass for each parameter, with "" for a size or a stride."""
    operands = OPERATIONS[op.name].operands
    named = [_by_name(*parameter, op) for parameter in prototype.parameters]
    affine = ("weight", "bias") * (op.form is Form.NORMALISATION)
    arrays, roles = [*operands, *(role for role in affine if role not in named)], list[str]()
    for i, ((parameter, ctype), role) in enumerate(zip(prototype.parameters, named, strict=True)):
        if i == output:
            roles.append("y")
        elif ctype.is_integer:
            is_correction = op.has_correction and matches("ddof|correction", parameter)
            roles.append("correction" if is_correction else "")
        elif role and (role != "eps" or role not in roles):
            roles.append(role)
        elif ctype.pointer and arrays and ctype.holds(dtype) == dtype:
            roles.append(arrays.pop(0))
        else:
            hint = " (for two vectors, use --op dot)" * (ctype.const and op.name == "sum")
            problem = f"{op.name} of {dtype} has nothing to pass for {parameter}{hint}"
            raise SignatureError(name, problem)
    if not set(operands) <= set(roles):
        raise SignatureError(name, f"it takes too few pointers for {op.name}")
    return roles
