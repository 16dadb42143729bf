"""Audits a whole library: a framework's listed operators, or a module's functions by name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from opcheck.dtypes.audit.adapters import ADAPTERS
from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.binding import bind
from opcheck.dtypes.audit.contracts import Contract, unspecified
from opcheck.dtypes.audit.conventions import settle
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import COMPILER, LIBRARY
from opcheck.dtypes.audit.operations import SPECS
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.results import (
    AuditResult,
    commonest_first,
    gaps,
    in_order,
    share_out,
    try_operator,
)
from opcheck.dtypes.audit.runners import AuditRunner, UnavailableError, WorkerLink
from opcheck.dtypes.audit.scope import AuditScope
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.dtypes.audit.weighing import weigh
from opcheck.guest.dtypes import NUMBERS
from opcheck.guest.operations import OPERATIONS, Form
from opcheck.progress import Advance, Progress
from opcheck.report import Key, Unchecked

_BY_NAME = Contract("keep-floats", unspecified, unspecified, promotes=False)
"""A module that is found by name promises nothing about integers or mixed operands."""

Finder = Callable[[AuditRunner, OperationSpec], tuple[Operator, Sequence[str]] | str]
"""Gives a library's operator for an operation, with notices, or the reason why it has none."""


def _operator(runner: AuditRunner, op: OperationSpec, scope: AuditScope, name: str) -> Operator:
    target = runner.framework.target
    return Operator(
        key=Key(name=f"{target.name}.{name}"),
        op=op,
        framework=runner.framework,
        template=target.operations.get(op.name, ""),
        contract=scope.contract_for(target, target.contract),
        constants=scope.parameters,
        takes_axis=op.form in (Form.REDUCTION, Form.SCAN, Form.SOFTMAX),
        keepdims_keyword=target.keywords[1] if op.form is Form.REDUCTION else None,
    )


def _listed(
    scope: AuditScope, runner: AuditRunner, op: OperationSpec
) -> tuple[Operator, Sequence[str]] | str:
    operator, correction = _operator(runner, op, scope, op.name), scope.parameters.correction
    if not operator.template:
        return "the library lacks it, or opcheck does not know its name"
    is_settable = "{correction}" in operator.template or (
        correction == 1 and "{unbiased}" in operator.template
    )
    if op.name in ("var", "std") and correction and not is_settable:
        return "has no such correction"
    return operator, ()


def _spellings(op: OperationSpec) -> list[str]:
    """Without a NaN in its input, nanvar is var."""
    names = [name for name in (op.name, *OPERATIONS[op.name].aliases) if name.isidentifier()]
    skipping = f"nan{op.name}"
    return names + [skipping] * (op.form is Form.REDUCTION and skipping not in OPERATIONS)


def _by_name(
    module: str, scope: AuditScope, runner: AuditRunner, op: OperationSpec
) -> tuple[Operator, Sequence[str]] | str:
    name = next(name for name in _spellings(op) if name in runner.offered)
    function = replace(runner.describe(f"{module}.{name}"), name=f"{module}.{name}")
    op = replace(op, skips_nan=name.startswith("nan"))
    for arrays in runner.candidates(function, function.name):
        runner.use(_as_module(arrays, module))
        operator = bind(
            replace(_operator(runner, op, scope, name), is_eps_given=False), function, runner
        )
        # Few libraries that take numpy's arrays know of bfloat16, which is not one of its dtypes.
        if arrays.name == "numpy" and not scope.dtypes:
            usual = operator.dtypes or tuple(each for each in NUMBERS if NUMBERS[each].is_in_numpy)
            operator = replace(operator, dtypes=usual)
        if settled := settle(operator, runner, scope.dtypes_for(op)):
            return settled, [f"{settled.name}: {notice}" for notice in settled.notices]
    return operator, ()


def _as_module(arrays: Adapter, module: str) -> Adapter:
    """`arrays`, under the name and the version of `module`."""
    return replace(
        arrays,
        name=module,
        imports=f"{arrays.imports}\nimport {module}".strip(),
        version=f"getattr({module.partition('.')[0]}, '__version__', '')",
        operations={},
        contract=_BY_NAME,
    )


def _audit_share(
    start: Callable[[], AuditRunner],
    find: Finder,
    scope: AuditScope,
    advance: Advance,
    ops: Iterator[OperationSpec],
) -> AuditResult:
    diagnoses, limits, notices = list[Diagnosis](), [], list[str]()
    with start() as runner:
        for op in ops:
            found, name = find(runner, op), runner.framework.target.name
            if isinstance(found, str):
                limits.append((f"{name}.{op.name}", found))
            else:
                effort = COMPILER if runner.framework.target.compiles else LIBRARY
                dtypes = commonest_first(scope.dtypes_for(op))
                diagnoses += weigh(try_operator(found[0], runner, scope, effort, dtypes), scope)
                notices += found[1]
            advance()
    framework = runner.framework
    wanted = {dtype for op in scope.ops or SPECS.values() for dtype in scope.dtypes_for(op)}
    for dtype in wanted.difference(framework.dtypes):
        limits.append((f"{framework.target.name} {dtype}", "no arrays of this dtype here"))
    title = f"{framework.target.name} {framework.version}".strip()
    return AuditResult(title, tuple(diagnoses), tuple(limits), notices=tuple(notices))


def audit_library(
    target: Adapter,
    scope: AuditScope,
    *,
    python: str,
    timeout: float,
    workers: int,
    progress: Progress,
) -> AuditResult:
    def starter(adapter: Adapter, library: str | None = None) -> Callable[[], AuditRunner]:
        link = partial(WorkerLink, python, adapter)
        return partial(AuditRunner, link, adapter, timeout=timeout, library=library)

    def unchecked(reason: str) -> AuditResult:
        return AuditResult(target.name, unchecked=(Unchecked(target.name, reason),))

    ops, start, find = list(scope.ops or SPECS.values()), starter(target), partial(_listed, scope)
    try:
        if target.name not in ADAPTERS:
            plain = starter(_as_module(ADAPTERS["numpy"], target.module), target.module)
            with plain() as runner:
                offered = runner.offered
            if "asarray" not in offered:
                start, find = plain, partial(_by_name, target.module, scope)
                ops = [op for op in ops if not offered.isdisjoint(_spellings(op))]
        if not ops:
            wanted = " or ".join(op.name for op in scope.ops) or "after an operation, such as sum"
            return unchecked(
                f"it has no function named {wanted}. Use --call {target.name}:NAME --op OP"
            )
        with progress(target.name, len(ops)) as advance:
            # Loading a framework twice pays only for a long audit.
            work = partial(_audit_share, start, find, scope, advance)
            parts = share_out(work, ops, workers if len(ops) > 4 else 1)
    except UnavailableError as error:
        return unchecked(f"it cannot be loaded as an array library: {error}")
    diagnoses = in_order(known for part in parts for known in part.diagnoses)
    # A library may lack one operation or dtype, but not every one.
    if not scope.ops and not scope.dtypes and all(known.is_refused for known in diagnoses):
        first = next((known.refusals[0].reason for known in diagnoses), None)
        return unchecked(f"every call raised, such as {first}" if first else "it made no array")
    limits = sorted({*(limit for part in parts for limit in part.limits), *gaps(diagnoses)})
    notices = sorted(notice for part in parts for notice in part.notices)
    return AuditResult(parts[0].title, tuple(diagnoses), tuple(limits), notices=tuple(notices))
