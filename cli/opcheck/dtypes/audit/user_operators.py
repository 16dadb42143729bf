"""Audits one operator of the user's: a Python function, a torch module or a C kernel."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opcheck.dtypes.audit import c_kernels
from opcheck.dtypes.audit.adapters import ADAPTERS
from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.binding import bind
from opcheck.dtypes.audit.contracts import ARRAY_API
from opcheck.dtypes.audit.conventions import settle
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import ONE_COMPILED_OPERATOR, ONE_OPERATOR
from opcheck.dtypes.audit.jobs import WORKERS, share_out, try_operator
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.results import AuditResult, commonest_first, gaps
from opcheck.dtypes.audit.runners import AuditRunner, UnavailableError
from opcheck.dtypes.audit.scope import AuditScope
from opcheck.dtypes.audit.weighing import weigh
from opcheck.errors import OpcheckError
from opcheck.guest.operations import Form
from opcheck.report import Key, Unchecked


def _operator(name: str, runner: AuditRunner, scope: AuditScope) -> Operator:
    return Operator(
        key=Key.of_callable(name),
        op=scope.ops[0],
        framework=runner.framework,
        contract=scope.contract_for(runner.framework.target, ARRAY_API),
        constants=scope.parameters,
        is_users=True,
        is_eps_given=scope.is_eps_given,
    )


def _why_unchecked(known: Diagnosis) -> str:
    reason = f"every call failed: {known.refusals[0].reason}"
    if "numpy.ndarray" in reason:
        return f"{reason}. For a framework's arrays, name it: dtype-audit torch --call …"
    if known.op.form is Form.NORMALISATION and re.search("missing .* required", reason):
        return f"{reason}. A norm gets weight, bias and eps, by those names"
    if re.search("shape|size|broadcast|dimension", reason) and not known.parameters.size:
        return f"{reason}. If it takes only one length, give that with --size"
    return reason


def _result(operator: Operator, diagnoses: Sequence[Diagnosis], scope: AuditScope) -> AuditResult:
    diagnoses = weigh(diagnoses, scope)
    tried = {known.dtype.name: known for known in diagnoses}
    reasons = {
        name: _why_unchecked(tried[name]) if name in tried else operator.lacks(name) or ""
        for name in scope.dtypes_for(operator.op)
        if name not in tried or tried[name].is_refused
    }
    answered = [known for known in diagnoses if not known.is_refused]
    limits, unchecked = list(gaps(answered)), []
    # It would mislead to pass over a dtype that the user named, or an operator that never ran.
    if scope.dtypes:
        unchecked = [Unchecked(str(operator.unit(name)), why) for name, why in reasons.items()]
    elif not answered:
        unchecked = [Unchecked(operator.name, reasons.get("float32") or min(reasons.values()))]
    else:
        lacking = [(str(operator.unit(d)), why) for d, why in reasons.items() if d not in tried]
        limits = [*lacking, *gaps(diagnoses)]
    if operator.defaults_kept:
        unused = ", ".join(operator.defaults_kept)
        limits.insert(0, (operator.name, f"parameters that keep their defaults: {unused}"))
    title = f"{operator.name} as {operator.op.name}"
    return AuditResult(title, tuple(diagnoses), tuple(limits), tuple(unchecked), operator.notices)


def _audit(
    start: Callable[[], AuditRunner],
    prepare: Callable[[AuditRunner], Operator],
    scope: AuditScope,
    workers: int,
) -> AuditResult:
    hangs = Counter[str]()

    def work(dtypes: Iterator[str]) -> tuple[Operator, list[Diagnosis]]:
        with start() as runner:
            operator = prepare(runner)
            effort = ONE_COMPILED_OPERATOR if runner.framework.target.compiles else ONE_OPERATOR
            return operator, try_operator(operator, runner, scope, effort, dtypes, hangs)

    # The longest job goes first, and bfloat16 may have to import ml_dtypes.
    dtypes = sorted(commonest_first(scope.dtypes_for(scope.ops[0])), key="bfloat16".__ne__)
    parts = share_out(work, dtypes, workers)
    return _result(parts[0][0], [known for _, some in parts for known in some], scope)


def _prepare_function(
    name: str, scope: AuditScope, may_switch: bool, runner: AuditRunner
) -> Operator:
    function = runner.function
    assert function is not None
    dtypes = scope.dtypes_for(scope.ops[0])

    def bound() -> Operator:
        blank = _operator(name, runner, scope)
        operator = replace(blank, preamble=function.imports, definition=function.definition)
        return bind(operator, function, runner)

    targets = runner.candidates(function, name) if may_switch else [runner.framework.target]
    for target in targets:
        runner.use(target)
        if operator := settle(bound(), runner, dtypes):
            if may_switch and target.name != "numpy":
                arrays = f"It is given {target.name}'s arrays."
                operator = replace(operator, notices=(arrays, *operator.notices))
            break
    else:
        runner.use(targets[0])
        operator = bound()
    if function.layer and (size := operator.parameters.size):
        eps = f", with eps = {operator.parameters.eps:g}" * operator.is_eps_given
        return operator.noting(f"It is audited at its own size, {size}{eps}.")
    return operator


def audit_call(
    spec: str, target: Adapter | None, scope: AuditScope, *, python: str, timeout: float
) -> AuditResult:
    """The operator that `spec` names, in workers. With no `target`, it gets the arrays it takes."""
    arrays = target or ADAPTERS["numpy"]
    start = partial(AuditRunner, python, arrays, timeout)
    if not c_kernels.is_kernel(spec):
        prepare = partial(_prepare_function, spec, scope, target is None)
        return _audit(partial(start, call=spec), prepare, scope, WORKERS)
    if arrays.name != "numpy":
        raise OpcheckError(f"a C kernel takes plain memory, not the arrays of {arrays.name}")
    with c_kernels.load(spec, scope) as kernel:
        scope = replace(scope, dtypes=(kernel.dtype,))

        def prepare_kernel(runner: AuditRunner) -> Operator:
            operator = replace(_operator(spec, runner, scope), may_widen=not scope.contract)
            return kernel.prepare(operator, runner)

        try:
            return _audit(partial(start, setup=kernel.setup), prepare_kernel, scope, 1)
        except UnavailableError as error:
            raise OpcheckError(f"cannot load {spec}: {c_kernels.explain(error, python)}") from error


def audit_function(
    function: Callable[..., Any], target: Adapter | None, scope: AuditScope, *, timeout: float
) -> AuditResult:
    """`function`, in this process. `timeout` only decides which sizes are too slow to try."""
    name = getattr(function, "__name__", type(function).__name__)
    start = partial(AuditRunner, function, target or ADAPTERS["numpy"], timeout)
    return _audit(start, partial(_prepare_function, name, scope, target is None), scope, 1)
