"""Audits a whole library: a framework, an Array API namespace, or any module's functions."""

from collections.abc import Callable, Iterator
from functools import partial

from opcheck.dtypes.audit import lookup
from opcheck.dtypes.audit.adapters import ADAPTERS
from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import COMPILER, LIBRARY
from opcheck.dtypes.audit.jobs import share_out, try_operator
from opcheck.dtypes.audit.operations import SPECS
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.results import AuditResult, commonest_first, gaps, in_order
from opcheck.dtypes.audit.runners import AuditRunner, UnavailableError
from opcheck.dtypes.audit.scope import AuditScope
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.dtypes.audit.weighing import weigh
from opcheck.progress import Advance, Progress
from opcheck.report import Unchecked

Finder = Callable[[AuditScope, AuditRunner, OperationSpec], Operator | None]


def _lacks_correction(operator: Operator, correction: float) -> bool:
    if not (operator.is_builtin and operator.op.has_correction and correction):
        return False
    is_unbiased = correction == 1 and "{unbiased}" in operator.template
    return not (is_unbiased or "{correction}" in operator.template)


def _audit_share(
    start: Callable[[], AuditRunner],
    find: Finder,
    scope: AuditScope,
    advance: Advance,
    ops: Iterator[OperationSpec],
) -> AuditResult:
    diagnoses, limits, notices = list[Diagnosis](), [], list[str]()
    with start() as runner:
        name = runner.framework.target.name
        for op in ops:
            if (operator := find(scope, runner, op)) is None:
                limits.append((f"{name}.{op.name}", f"{name} has no such function"))
            elif _lacks_correction(operator, scope.parameters.correction):
                limits.append((f"{name}.{op.name}", "has no such correction"))
            else:
                effort = COMPILER if runner.framework.target.compiles else LIBRARY
                dtypes = commonest_first(scope.dtypes_for(op))
                diagnoses += weigh(try_operator(operator, runner, scope, effort, dtypes), scope)
                notices += [f"{operator.name}: {notice}" for notice in operator.notices]
            advance()
    wanted = {dtype for op in scope.ops or SPECS.values() for dtype in scope.dtypes_for(op)}
    for dtype in wanted.difference(runner.framework.dtypes):
        limits.append((f"{name} {dtype}", "no arrays of this dtype here"))
    title = f"{name} {runner.framework.version}".strip()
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
    def unchecked(reason: str) -> AuditResult:
        return AuditResult(target.name, unchecked=(Unchecked(target.name, reason),))

    ops, arrays, find = list(scope.ops or SPECS.values()), target, lookup.in_framework
    try:
        if target.name not in ADAPTERS:
            plain = lookup.as_module(ADAPTERS["numpy"], target.module)
            with AuditRunner(python, plain, timeout) as runner:
                if not runner.find([f"{target.module}.asarray"]):
                    arrays, find = plain, lookup.in_module
                    ops = [op for op in ops if lookup.name_in_module(runner, op)]
        if not ops:
            wanted = " or ".join(op.name for op in scope.ops) or "after an operation, such as sum"
            return unchecked(
                f"it has no function named {wanted}. Use --call {target.name}:NAME --op OP"
            )
        with progress(target.name, len(ops)) as advance:
            # Loading a framework twice pays only for a long audit.
            start = partial(AuditRunner, python, arrays, timeout)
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
