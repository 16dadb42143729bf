"""What a C kernel's integers can mean. Where names leave it open, calls decide."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.dtypes.audit.c_kernels.prototypes import CType, Prototype
from opcheck.dtypes.audit.c_kernels.roles import END, SignatureError, known_roles, matches, outputs
from opcheck.dtypes.audit.spec import OperationSpec, Parameters
from opcheck.guest.operations import Form

_ROWS = r"\w*(rows?|batch|outer|tokens)\w*|m|b"
_UNIT = r"inc\w*|\w*(stride|pitch|step)\w*|ld\w?"
_LENGTH = r"n|len|length|size|count|d|dims?|num\w*|n_?elem\w*"
_LARGEST_SQUARE = 256
_SIZES: Sequence[Sequence[tuple[str, ...]]] = (
    [()],
    [("n",)],
    [("outer", "n"), ("n", "outer")],
    [*itertools.permutations(("outer", "n", "inner")), ("outer", "1", "n"), ("outer", "n", "n")],
    [("outer", "1", "1", "n"), ("outer", "1", "n", "n")],
)
"""For each number of sizes, what they can mean. A second n is the distance between rows."""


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


def _filled(roles: Sequence[str], sizes: Iterable[str]) -> tuple[str, ...]:
    remaining = iter(sizes)
    return tuple(role or next(remaining) for role in roles)


def _dot_forms(
    prototype: Prototype, roles: Sequence[str], sizes: list[str]
) -> Iterator[KernelForm]:
    """One integer is the length. The others are strides and counts, for which 1 is right."""
    for length in sorted(sizes, key=lambda name: not matches(_LENGTH, name)) or [""]:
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
    strides = [name for name in sizes if matches(_UNIT, name)]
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
        named |= dict.fromkeys(strides, "1") | dict(zip(strides, row_lengths, strict=False))
        swapped = [dict(zip("ab", pair, strict=True)).get(role, role) for role in roles]
        arguments = _filled(swapped, (named[name] for name in sizes))
        longest = _LARGEST_SQUARE if len(plain) == 1 else KernelForm.longest
        form = KernelForm(prototype, arguments, transposed, longest=longest)
        yield replace(form, notices=(_as_formula(form),))


def _line_arguments(op: OperationSpec, sizes: list[str]) -> Iterator[list[str]]:
    """Each meaning of the integers of an operation along lines, the likeliest first."""
    plain = [name for name in sizes if not matches(_UNIT, name)]
    has_axis = op.form not in (Form.ELEMENTWISE, Form.NORMALISATION)
    most = 1 if op.form is Form.ELEMENTWISE else len(_SIZES) - 1
    orders = list(_SIZES[len(plain)]) if len(plain) <= most else []
    # Names settle the order of two sizes, which matters if the kernel is wrong either way.
    if len(plain) == 2 and matches(_ROWS, plain[1]) and not matches(_ROWS, plain[0]):
        orders.reverse()
    for order in (each for each in orders if has_axis or "inner" not in each):
        meaning = dict(zip(plain, order, strict=True))
        for stride in ("n", "1") if len(plain) > 1 and plain != sizes else ("1",):
            yield [meaning.get(name, stride) for name in sizes]


def _line_forms(
    name: str, prototype: Prototype, op: OperationSpec, roles: Sequence[str], sizes: list[str]
) -> Iterator[KernelForm]:
    returns_total = len(sizes) < 2 and "float" in (prototype.returns.dtype or "")
    for arguments in _line_arguments(op, sizes):
        form = KernelForm(prototype, _filled(roles, arguments))
        first = prototype.parameters[roles.index(form.inputs[0])][1]
        needs_pointer = "outer" in arguments if op.form is Form.REDUCTION else first.const
        if needs_pointer and "y" not in roles:
            raise SignatureError(name, "it takes no pointer to its result")
        yield form
        if op.form is Form.SOFTMAX and returns_total:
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
        roles = known_roles(name, prototype, op, dtype, output)
        sizes = [prototype.parameters[i][0] for i, role in enumerate(roles) if not role]
        if output is None and op.name == "matmul":
            raise SignatureError(name, "it takes no pointer to its result")
        is_number = op.form is Form.REDUCTION or op.name == "dot"
        if output is None and is_number and prototype.returns.dtype is None:
            raise SignatureError(name, "it neither returns its result nor takes a pointer to it")
        if op.form is Form.CONTRACTION:
            found = list((_dot_forms if is_number else _matmul_forms)(prototype, roles, sizes))
        else:
            found = list(_line_forms(name, prototype, op, roles, sizes))
        if not found or not (sizes or parameters.size or END in roles):
            hint = "" if sizes else " (if its length is fixed, give it with --size)"
            raise SignatureError(name, f"it has {len(sizes)} integer parameters{hint}")
        if output is None and is_number:
            return found
        return [each for form in found for each in _with_statuses(form)]

    likeliest, *others = outputs(prototype, op)
    readings = with_output(likeliest)
    for output in others:
        with contextlib.suppress(SignatureError):
            readings += with_output(output)
    return readings
