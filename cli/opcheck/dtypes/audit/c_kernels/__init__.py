"""`--call kernel.c:name`, for a source file, a header or a shared library."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from opcheck.dtypes.audit.c_kernels import building, project
from opcheck.dtypes.audit.c_kernels.forms import KernelForm, forms
from opcheck.dtypes.audit.c_kernels.prototypes import CType, Prototype, bare_name, read_prototype
from opcheck.dtypes.audit.c_kernels.roles import input_type
from opcheck.dtypes.audit.c_kernels.wrappers import FILLER, loader_source, wrapper_source
from opcheck.dtypes.audit.calls import Crash, ProbeCall, Returned
from opcheck.dtypes.audit.conventions import is_right, run_once, settle
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.runners import AuditRunner
from opcheck.dtypes.audit.scope import AuditScope
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.errors import OpcheckError
from opcheck.guest.audit.functions import DefinitionLine
from opcheck.guest.dtypes import NUMBERS
from opcheck.guest.operations import OPERATIONS, Form

_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll)$", re.IGNORECASE)
_FALLBACKS = 2
"""If no reading is right, a fault is reported for the first of so many that gives a result."""


@dataclass(frozen=True)
class CKernel:
    dtype: str
    readings: Sequence[KernelForm]
    """The ways in which its parameters can be meant, the likeliest first."""
    setup: str
    """Source that defines `compiled` in the worker."""
    preamble: str
    """The same for a reproducer, which must build its own library."""
    definition: DefinitionLine | None = None
    notices: Sequence[str] = ()
    """Of how it was built."""

    def prepare(self, blank: Operator, runner: AuditRunner) -> Operator:
        """The operator under the first reading that gives right answers."""
        operators = [
            replace(
                blank,
                template=form.template,
                model=wrapper_source(form, blank.op, self.dtype),
                takes_axis="inner" in form.arguments,
                rank=1 + ("outer" in form.arguments),
                longest=form.longest,
                filler=FILLER if "y" in form.arguments else None,
                checks_axis=False,
                is_eps_given=blank.is_eps_given or "eps" in form.arguments,
                preamble=self.preamble,
                definition=self.definition,
                notices=(*self.notices, *form.notices),
            )
            for form in self.readings
        ]
        # Whole tiles first, so that a dropped tail does not hide which reading is meant.
        for n, sides in ((128, (64, 192)), (5, (3, 2))):
            for operator in operators:
                call = self._telling_call(operator, n, sides)
                if is_right(operator, call, outcome := run_once(operator, runner, call)):
                    return operator
                if isinstance(outcome, Crash) and outcome.hung:
                    return operators[0]
        settled = (settle(operator, runner, [self.dtype]) for operator in operators[:_FALLBACKS])
        operator = next(filter(None, settled), operators[0])
        if isinstance(outcome, Returned) and not outcome.values.any():
            return operator.noting(
                "It returns only zeros. Does its library need to be initialised?"
            )
        return operator

    def _telling_call(self, operator: Operator, n: int, sides: tuple[int, int]) -> ProbeCall:
        """A call in which no two sizes are alike, so that only one order of them is right."""
        op, dtype, n = operator.op, NUMBERS[self.dtype], operator.parameters.size or n
        if operator.rank == 2:
            return op.dense(dtype, (3, n, 2) if operator.takes_axis else (3, n), 1)
        layout = op.layouts(4, operator.parameters)[0]
        return op.dense_in(dtype, replace(layout, sizes=sides[: len(layout.sizes)]), n)


def is_kernel(spec: str) -> bool:
    path, _ = _split(spec)
    return path.lower().endswith(building.SUFFIXES) or bool(_LIBRARY.search(path))


def _split(spec: str) -> tuple[str, str]:
    """The file and the name, at the last colon that is not half of a C++ `::`."""
    found = re.fullmatch(r"(.*[^:]):(?!:)(.*)", spec, re.DOTALL)
    return (found[1], found[2]) if found else ("", spec)


def explain(error: Exception, python: str) -> str:
    """Why a library did not load, with what to do about it."""
    if "'cffi'" in str(error):
        return f"{error}: install it for {python}"
    if missing := re.search(r"undefined symbol: (\w+)", str(error)):
        return f"it needs {missing[1]} from another file. Name that file or its library in LDFLAGS"
    return str(error)


def _assumed(path: Path, op: OperationSpec, dtypes: Sequence[str]) -> Prototype:
    """The signature that a library without debug information must have."""
    if len(dtypes) != 1:
        raise OpcheckError(f"{path} has no debug information: give its element type with --dtype")
    stored = "uint16" if NUMBERS[dtypes[0]].is_half else dtypes[0]
    inputs = [(name, CType(stored, True, True)) for name in OPERATIONS[op.name].operands]
    sizes = [(name, CType("uint64")) for name in ("mkn" if op.name == "matmul" else "n")]
    if op.form is Form.REDUCTION or op.name == "dot":
        return Prototype(CType(stored), (*inputs, *sizes))
    return Prototype(CType(None), (*inputs, ("y", CType(stored, True)), *sizes))


def _dtype(name: str, element: CType, op: OperationSpec, dtypes: Sequence[str]) -> str:
    asked = dtypes[0] if len(dtypes) == 1 else None if dtypes else element.half
    dtype = element.holds(asked) if asked else element.dtype
    if dtype is None:
        raise OpcheckError(f"{name} does not declare its element type: give it with one --dtype")
    if dtype not in NUMBERS or set(dtypes) - {dtype}:
        wanted = f"not {' and '.join(dtypes)}" if dtypes else "which cannot be audited"
        raise OpcheckError(f"{name} takes {dtype}, {wanted}")
    if op.floats_only and not NUMBERS[dtype].is_float:
        raise OpcheckError(
            f"{op.name} is for floats, and the kernel takes {dtype}: "
            "if that holds 16-bit floats, say which with --dtype"
        )
    return dtype


def _definition(source: Path, name: str, line: int | None) -> DefinitionLine | None:
    lines, name = project.read_source(source).split("\n"), bare_name(name)
    if line is None or line > len(lines) or name not in lines[line - 1]:
        return None
    return DefinitionLine(str(source), line, lines[line - 1], name)


def _kernel(
    name: str, prototype: Prototype, scope: AuditScope, library: Path, built: building.Built | None
) -> CKernel:
    op = scope.ops[0]
    dtype = _dtype(name, input_type(name, prototype, op), op, scope.dtypes)
    readings = forms(name, prototype, op, dtype, scope.parameters)
    loader = loader_source(name, prototype, is_built=built is not None)
    setup = f"library = {str(library.absolute())!r}\n{loader}"
    if built is None:
        return CKernel(dtype, readings, setup, setup)
    definition = _definition(built.source, name, prototype.line)
    return CKernel(dtype, readings, setup, f"{built.script}\n{loader}", definition, built.notices)


@contextmanager
def load(spec: str, scope: AuditScope) -> Iterator[CKernel]:
    """The kernel that `spec` names. A library built for it lasts until the block ends."""
    file, name = _split(spec)
    path, op = Path(file), scope.ops[0]
    if not re.fullmatch(r"[A-Za-z_]\w*(::\w+)*(<[\w:, ]*>)?", name, re.ASCII):
        raise OpcheckError(f"{name!r} is not the name of a C function")
    if not path.is_file():
        raise OpcheckError(f"{path}: no such file")
    if not os.access(path, os.R_OK):
        raise OpcheckError(f"cannot read {path}: permission denied")
    if not set(OPERATIONS[op.name].operands) <= {"x", "a", "b"}:
        raise OpcheckError(f"{op.name} has no C signature: call the kernel from a Python function")
    if _LIBRARY.search(file):
        prototype = read_prototype(path, name) or _assumed(path, op, scope.dtypes)
        yield _kernel(name, prototype, scope, path, None)
        return
    with tempfile.TemporaryDirectory(prefix="opcheck-", ignore_cleanup_errors=True) as folder:
        built = building.build(path, name, Path(folder))
        yield _kernel(name, built.prototype, scope, built.library, built)
