"""What a C kernel's parameters can mean. Where names leave it open, calls decide."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.dtypes.audit.c_kernels.prototypes import CType, Prototype
from opcheck.dtypes.audit.spec import OperationSpec, Parameters
from opcheck.errors import OpcheckError
from opcheck.guest.audit.signatures import BIAS, WEIGHT
from opcheck.guest.operations import OPERATIONS, Form

_AFFINE = {"weight": WEIGHT, "bias": BIAS}
_SCRATCH = r"(save_?)?(mean|mu|rstd|var|inv\w*)|te?mp\w*|scratch\w*|work\w*|buf(fer)?"
_ROWS = r"\w*(rows?|batch|outer|tokens)\w*|m|b"
_RESULT = (r"\w*out\w*|o|dst|dest|res(ult)?|probs?", "c|s|sum|z", "y", r"(?!x$|in|src|logits)\w*")
"""What a result's pointer is called, the likeliest first."""
_UNIT = r"inc\w*|\w*(stride|pitch|step)\w*|ld\w?"
_LENGTH = r"n|len|length|size|count|d|dims?|num\w*|n_?elem\w*"
_LARGEST_SQUARE = 256
_END = 'ffi.cast("char *", x_buffer[1]) + x.nbytes'
_SIZES: Sequence[Sequence[tuple[str, ...]]] = (
    [()],
    [("n",)],
    [("outer", "n"), ("n", "outer")],
    [*itertools.permutations(("outer", "n", "inner")), ("outer", "1", "n"), ("outer", "n", "n")],
    [("outer", "1", "1", "n"), ("outer", "1", "n", "n")],
)
"""For each number of sizes, what they can mean. A second n is the distance between rows."""


class SignatureError(OpcheckError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(
            f"cannot call {name}: {problem}. A kernel looks like float f(const float *x, size_t n) "
            "or void f(const float *x, float *y, size_t n); docs/dtypes.md has the other forms"
        )


@dataclass(frozen=True)
class KernelForm:
    """One reading of a prototype."""

    prototype: Prototype
    arguments: tuple[str, ...]
    """For each parameter: an array ("x", "a", "b", "weight", "bias" or "y"), or source."""
    transposed: str = ""
    """The matrix that the kernel wants transposed."""
    finish: str = ""
    """The operator that applies the returned number to a softmax's unnormalised result."""
    failure: str = ""
    """The test on `returned` that tells a refusal."""
    longest: int = 2**31
    notices: tuple[str, ...] = ()

    @property
    def inputs(self) -> list[str]:
        return [role for role in ("x", "a", "b", "weight", "bias") if role in self.arguments]

    @property
    def template(self) -> str:
        settings = [("{eps}", "eps"), ("{axis}", "inner"), ("{correction}", "correction")]
        given = [*self.inputs, *(field for field, role in settings if role in self.arguments)]
        return f"kernel({', '.join(given)})"


def _matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, name, re.IGNORECASE))


def _side_role(name: str, op: OperationSpec) -> str | None:
    """What to pass for a pointer whose name shows that it is neither an operand nor the result."""
    if op.form is Form.NORMALISATION:
        affine = (role for role, pattern in _AFFINE.items() if _matches(pattern, name))
        return next(affine, "zeros()" if _matches(_SCRATCH, name) else None)
    if op.form is Form.CONTRACTION:
        return "zeros()" if _matches(r"bias|scratch\w*|work\w*", name) else None
    return _END if _matches("end|last", name) else None


def _outputs(prototype: Prototype, op: OperationSpec) -> Sequence[int | None]:
    """The positions that the result's pointer can have, the likeliest first. None is no pointer."""
    parameters = prototype.parameters
    pointers = [
        i
        for i, (name, ctype) in enumerate(parameters)
        if ctype.pointer and not _side_role(name, op)
    ]
    types = Counter(parameters[i][1].dtype for i in pointers)

    def unlikelihood(i: int) -> tuple[int, int, int]:
        name, ctype = parameters[i]
        rank = next(
            (k for k, pattern in enumerate(_RESULT) if _matches(pattern, name)), len(_RESULT)
        )
        return types[ctype.dtype], rank, -i

    writable = sorted((i for i in pointers if not parameters[i][1].const), key=unlikelihood)
    is_spare = len(pointers) > len(OPERATIONS[op.name].operands)
    if not (writable and is_spare):
        return [None]
    return writable


def input_type(name: str, prototype: Prototype, op: OperationSpec) -> CType:
    output = _outputs(prototype, op)[0]
    pointers = ((i, each, c) for i, (each, c) in enumerate(prototype.parameters) if c.pointer)
    inputs = [c for i, each, c in pointers if i != output and not _side_role(each, op)]
    if not inputs:
        raise SignatureError(name, "it takes no pointer to its input")
    return inputs[0]


def _known_roles(
    name: str, prototype: Prototype, op: OperationSpec, dtype: str, output: int | None
) -> list[str]:
    """What to pass for each parameter, with "" for a size or a stride."""
    operands = OPERATIONS[op.name].operands
    sides = [_side_role(each, op) if c.pointer else None for each, c in prototype.parameters]
    affine = [role for role in _AFFINE if op.form is Form.NORMALISATION and role not in sides]
    arrays = [*operands, *affine]
    numbers = {
        Form.NORMALISATION: {r"\w*": "eps"},
        Form.SOFTMAX: {r"\w*max\w*|m": "float(x.max())", r"temp\w*|t|scale|beta": "1"},
        Form.CONTRACTION: {"alpha": "1", "beta": "0"},
    }.get(op.form, {})
    roles = []
    for i, ((parameter, ctype), side) in enumerate(zip(prototype.parameters, sides, strict=True)):
        number = next((v for k, v in numbers.items() if _matches(k, parameter)), None)
        if i == output or side:
            roles.append(side or "y")
        elif ctype.pointer and arrays and ctype.holds(dtype) == dtype:
            roles.append(arrays.pop(0))
        elif ctype == CType("bool8"):
            roles.append("False")
        elif ctype.is_integer:
            is_correction = op.has_correction and _matches("ddof|correction", parameter)
            roles.append("correction" if is_correction else "")
        elif (
            ctype.dtype in ("float32", "float64")
            and not ctype.pointer
            and number not in (None, *roles)
        ):
            roles.append(str(number))
        else:
            hint = " (for two vectors, use --op dot)" * (ctype.const and op.name == "sum")
            raise SignatureError(
                name, f"{op.name} of {dtype} has nothing to pass for {parameter}{hint}"
            )
    if not set(operands) <= set(roles):
        raise SignatureError(name, f"it takes too few pointers for {op.name}")
    return roles


def _filled(roles: Sequence[str], sizes: Iterable[str]) -> tuple[str, ...]:
    remaining = iter(sizes)
    return tuple(role or next(remaining) for role in roles)


def _dot_forms(
    prototype: Prototype, roles: Sequence[str], sizes: list[str]
) -> Iterator[KernelForm]:
    """One integer is the length. The others are strides and counts, for which 1 is right."""
    for length in sorted(sizes, key=lambda name: not _matches(_LENGTH, name)) or [""]:
        yield KernelForm(prototype, _filled(roles, ("n" if s == length else "1" for s in sizes)))


def _as_formula(form: KernelForm) -> str:
    """A reading of a matrix product, in the names of the kernel's own parameters."""
    pairs = zip(form.arguments, form.prototype.parameters, strict=True)
    names = {role: name for role, (name, _) in reversed(list(pairs))}
    is_square, factors = "m" not in names, []
    for array, sizes in (("a", "mk"), ("b", "kn")):
        shape = [f"[{names[size]}]" for size in ("nn" if is_square else sizes) if size in names]
        if array == form.transposed:
            shape = [*reversed(shape), " transposed"]
        factors.append(names[array] + "".join(shape))
    return f"It is called as {names['y']} = {' × '.join(factors)}."


def _matmul_forms(
    prototype: Prototype, roles: Sequence[str], sizes: list[str]
) -> Iterator[KernelForm]:
    """Three sizes make a matrix product, two a matrix × vector, and one a product of squares."""
    strides = [name for name in sizes if _matches(_UNIT, name)]
    plain = [name for name in sizes if name not in strides]
    # A fourth size is a batch, which comes first.
    batches, plain = (plain[:1], plain[1:]) if len(plain) == 4 else ([], plain)
    meanings = ("n", "mk", "mkn")[len(plain) - 1] if 1 <= len(plain) <= 3 else ""
    orders = sorted(
        itertools.permutations(meanings) if meanings else [],
        key=lambda order: -sum(a == b.lower() for a, b in zip(order, plain, strict=True)),
    )
    flipped = "a" if meanings == "mk" else "b"
    for transposed, order, pair in itertools.product(("", flipped), orders, ("ab", "ba")):
        named = dict(zip(plain, order, strict=True)) | dict.fromkeys(batches, "1")
        row_lengths = [f"{array}.shape[-1]" for array in pair] + ["n"]
        named |= dict(
            zip(strides, itertools.chain(row_lengths, itertools.repeat("1")), strict=False)
        )
        swapped = [dict(zip("ab", pair, strict=True)).get(role, role) for role in roles]
        arguments = _filled(swapped, (named[name] for name in sizes))
        longest = _LARGEST_SQUARE if len(plain) == 1 else KernelForm.longest
        form = KernelForm(prototype, arguments, transposed, longest=longest)
        yield replace(form, notices=(_as_formula(form),))


def _line_arguments(op: OperationSpec, sizes: list[str]) -> Iterator[list[str]]:
    """Each meaning of the integers of an operation along lines, the likeliest first."""
    plain = [name for name in sizes if not _matches(_UNIT, name)]
    has_axis = op.form not in (Form.ELEMENTWISE, Form.NORMALISATION)
    most = 1 if op.form is Form.ELEMENTWISE else len(_SIZES) - 1
    meanings = (
        [dict(zip(plain, m, strict=True)) for m in _SIZES[len(plain)]] if len(plain) <= most else []
    )
    # Names settle the order of two sizes, which matters if the kernel is wrong either way.
    if len(plain) == 2:
        meanings.sort(
            key=lambda m: not any(m[name] == "outer" and _matches(_ROWS, name) for name in m)
        )
    for meaning in (each for each in meanings if has_axis or "inner" not in each.values()):
        for stride in ("n", "1") if len(plain) > 1 and plain != sizes else ("1",):
            yield [meaning.get(name, stride) for name in sizes]


def _line_forms(
    name: str, prototype: Prototype, op: OperationSpec, roles: Sequence[str], sizes: list[str]
) -> Iterator[KernelForm]:
    for arguments in _line_arguments(op, sizes):
        form = KernelForm(prototype, _filled(roles, arguments))
        first = prototype.parameters[roles.index(form.inputs[0])][1]
        if "y" not in roles and (
            "outer" in arguments if op.form is Form.REDUCTION else first.const
        ):
            raise SignatureError(name, "it takes no pointer to its result")
        yield form
        if (
            op.form is Form.SOFTMAX
            and len(sizes) < 2
            and "float" in (prototype.returns.dtype or "")
        ):
            finish, verb = ("/", "divided by") if op.name == "softmax" else ("-", "reduced by")
            notice = f"Its result is {verb} the number that it returns, as its caller must do."
            yield replace(form, finish=finish, notices=(notice,))


def _with_statuses(form: KernelForm) -> Iterator[KernelForm]:
    """A returned integer is 0 for success, or else true or a count."""
    returns = form.prototype.returns
    if returns.is_integer:
        yield replace(form, failure="returned")
    is_flag = returns.is_integer or returns == CType("bool8")
    yield replace(form, failure="returned <= 0" * is_flag)


def forms(
    name: str, prototype: Prototype, op: OperationSpec, dtype: str, parameters: Parameters
) -> list[KernelForm]:
    """The readings to try, the likeliest first. Raises the error of the likeliest if none fits."""

    def with_output(output: int | None) -> list[KernelForm]:
        roles = _known_roles(name, prototype, op, dtype, output)
        sizes = [
            each for (each, _), role in zip(prototype.parameters, roles, strict=True) if not role
        ]
        if output is None and op.name == "matmul":
            raise SignatureError(name, "it takes no pointer to its result")
        is_number = op.form is Form.REDUCTION or op.name == "dot"
        if output is None and is_number and prototype.returns.dtype is None:
            raise SignatureError(name, "it neither returns its result nor takes a pointer to it")
        if op.form is Form.CONTRACTION:
            found = list((_dot_forms if is_number else _matmul_forms)(prototype, roles, sizes))
        else:
            found = list(_line_forms(name, prototype, op, roles, sizes))
        if not found or not (sizes or parameters.size or _END in roles):
            hint = "" if sizes else " (if its length is fixed, give it with --size)"
            raise SignatureError(name, f"it has {len(sizes)} integer parameters{hint}")
        if output is None and is_number:
            return found
        return [each for form in found for each in _with_statuses(form)]

    likeliest, *others = _outputs(prototype, op)
    readings = with_output(likeliest)
    for output in others:
        with contextlib.suppress(SignatureError):
            readings += with_output(output)
    return readings
