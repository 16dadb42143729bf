"""Finds a library's function for an operation."""

import re
from dataclasses import replace

from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.binding import bind
from opcheck.dtypes.audit.contracts import Contract, unspecified
from opcheck.dtypes.audit.conventions import settle
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.runners import AuditRunner
from opcheck.dtypes.audit.scope import AuditScope
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.guest.dtypes import NUMBERS
from opcheck.guest.operations import OPERATIONS, Form
from opcheck.report import Key

_KEEP_FLOATS = Contract("keep-floats", unspecified, unspecified, promotes=False)
"""A module that is no framework promises nothing about integers or mixed operands."""


def _operator(runner: AuditRunner, op: OperationSpec, scope: AuditScope, name: str) -> Operator:
    target = runner.framework.target
    return Operator(
        key=Key(name=f"{target.name}.{name}"),
        op=op,
        framework=runner.framework,
        contract=scope.contract_for(target, target.contract),
        constants=scope.parameters,
        takes_axis=op.takes_axis,
        keepdims_keyword=target.keywords[1] if op.form is Form.REDUCTION else None,
    )


def _names(op: OperationSpec) -> list[str]:
    return [name for name in (op.name, *OPERATIONS[op.name].aliases) if name.isidentifier()]


def _call_in(runner: AuditRunner, op: OperationSpec) -> str | None:
    """The name of the framework's function, or the template of a whole call."""
    target, operation = runner.framework.target, OPERATIONS[op.name]
    if call := op.calls.get(target.dialect or target.name) or target.node_type(operation):
        return call
    if operation.symbol and not target.graph:
        return f"a {operation.symbol} b"
    return runner.find([f"{space}.{name}" for name in _names(op) for space in target.namespaces])


def _full_name(target: Adapter, template: str) -> str:
    """The function that a template calls, without import aliases. Empty if it calls several."""
    found = re.fullmatch(r"(\w+)([\w.]*)\([^()]*\)", template)
    if found is None:
        return ""
    imported = re.search(rf"import (\S+) as {found[1]}\b", f"import numpy as np\n{target.imports}")
    name = (imported[1] if imported else found[1]) + found[2]
    return name if name.startswith(target.name) else f"{target.name}.{name}"


def in_framework(scope: AuditScope, runner: AuditRunner, op: OperationSpec) -> Operator | None:
    target, call = runner.framework.target, _call_in(runner, op)
    if call is None:
        return None
    operator = replace(_operator(runner, op, scope, op.name), template=call, is_builtin=True)
    is_name = re.fullmatch(r"[\w.]+", call)
    if is_name and op.form is Form.NORMALISATION and target.namespaces:
        operator = bind(operator, runner.describe(call), runner)
    elif is_name:
        arguments = ", ".join(OPERATIONS[op.name].operands) + "{along}" * op.takes_axis
        correction = f", {target.correction}" if op.has_correction and target.correction else ""
        operator = replace(operator, template=f"{call}({arguments}{correction})")
    return replace(operator, spelling=_full_name(target, operator.template))


def as_module(arrays: Adapter, module: str) -> Adapter:
    """`arrays`, under the name and the version of `module`."""
    return replace(
        arrays,
        name=module,
        imports=f"{arrays.imports}\nimport {module}".strip(),
        module=module,
        contract=_KEEP_FLOATS,
    )


def name_in_module(runner: AuditRunner, op: OperationSpec) -> str | None:
    # Without a NaN in its input, nanvar is var.
    skipping = [f"nan{op.name}"] * (op.form is Form.REDUCTION and f"nan{op.name}" not in OPERATIONS)
    return runner.find([f"{runner.framework.target.name}.{name}" for name in _names(op) + skipping])


def in_module(scope: AuditScope, runner: AuditRunner, op: OperationSpec) -> Operator | None:
    """A function of a module that is no framework, which is called as the user's own would be."""
    if (path := name_in_module(runner, op)) is None:
        return None
    (module, _, name), function = path.rpartition("."), runner.describe(path)
    op = replace(op, skips_nan=name.startswith("nan"))
    for arrays in runner.candidates(function, path):
        runner.use(as_module(arrays, module))
        blank = replace(_operator(runner, op, scope, name), is_eps_given=False)
        operator = bind(blank, function, runner)
        # Few libraries that take numpy's arrays know of bfloat16, which is not one of its dtypes.
        if arrays.name == "numpy" and not scope.dtypes:
            usual = operator.dtypes or tuple(each for each in NUMBERS if NUMBERS[each].is_in_numpy)
            operator = replace(operator, dtypes=usual)
        if settled := settle(operator, runner, scope.dtypes_for(op)):
            return settled
    return operator
