"""How to call a Python function of the user's, worked out from its signature and its answers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opcheck.dtypes import faults
from opcheck.dtypes.calls import Array, Call, Result
from opcheck.dtypes.operations import Kind
from opcheck.dtypes.operators import Definition, Operator
from opcheck.dtypes.probes.trial import Trial
from opcheck.dtypes.runners import Runner

_AXIS = r"axis|axes|ax|dims?|dimension|(?:reduce|reduction)_(?:axis|axes|dims?)"
_KEEPDIMS = r"keep_?dims?"
_NORM_ARGUMENTS = {
    r"weights?|gamma|scale|gain|w|g": "weight",
    r"bias|beta|offset|shift|b": "bias",
    r"(?:\w+_)?eps(?:ilon)?": "{eps}",
    _AXIS: "-1",
    "normalized_shape": "x.shape[-1:]",
}

Parameter = Mapping[str, Any]


def _argument(parameter: Parameter, value: str) -> str:
    by_position = parameter["kind"] in ("POSITIONAL_ONLY", "VAR_POSITIONAL")
    return value if by_position else f"{parameter['name']}={value}"


def _named(pattern: str, parameters: Sequence[Parameter]) -> Parameter | None:
    return next((p for p in parameters if re.fullmatch(pattern, p["name"], re.IGNORECASE)), None)


def _norm_arguments(parameters: Sequence[Parameter]) -> list[str]:
    roles = [(_named(pattern, parameters), value) for pattern, value in _NORM_ARGUMENTS.items()]
    return [_argument(p, value) for p in parameters for named, value in roles if named is p]


def _axis_argument(parameters: Sequence[Parameter]) -> str | None:
    if axis := _named(_AXIS, parameters):
        return _argument(axis, "{axis}")
    if parameters and parameters[0]["required"] and "POSITIONAL" in parameters[0]["kind"]:
        return "{axis}"
    return None


def _found_by_trial(operator: Operator, runner: Runner, name: str) -> str | None:
    """How a function with no signature to read, such as a compiled one, takes an axis."""
    calls = [Call(operator.op, (Array(dtype, (64,), (1,)),), 0) for dtype in ("float32", "int32")]
    # By keyword first: the second parameter may be something else, such as a norm's order.
    for argument in ("axis={axis}", "dim={axis}", "{axis}"):
        scripts = map(replace(operator, template=f"{name}(x, {argument})").script, calls)
        if any(isinstance(runner.run(script, limit=64), Result) for script in scripts):
            return argument
    return None


def bind(operator: Operator, runner: Runner) -> Operator:
    """`operator`, with the call and the definition of the function that `runner` has loaded."""
    assert runner.function is not None
    name, parameters = runner.function["name"], runner.function["parameters"] or []
    place = runner.function["definition"]
    operator = replace(
        operator,
        preamble=runner.function["imports"],
        definition=Definition.of(**place) if place else None,
        takes_axis=False,
    )
    if operator.op.kind is Kind.BINARY:
        return replace(operator, template=f"{name}(a, b)")
    if operator.op.kind is Kind.NORMALISATION:
        arguments = ", ".join(["x", *_norm_arguments(parameters[1:])])
        return replace(operator, template=f"{name}({arguments})")

    is_opaque = not parameters or parameters[0]["kind"] == "VAR_POSITIONAL"
    axis = _axis_argument(parameters[1:])
    axis = axis or (_found_by_trial(operator, runner, name) if is_opaque else None)
    keepdims = _named(_KEEPDIMS, parameters) if operator.op.kind is Kind.REDUCTION else None
    return replace(
        operator,
        template=f"{name}({f'x, {axis}' if axis else 'x'}{{keepdims}})",
        takes_axis=bool(axis),
        keepdims_keyword=keepdims["name"] if keepdims else None,
    )


def left_at_defaults(operator: Operator, runner: Runner) -> list[str]:
    """The function's parameters that are never passed."""
    assert runner.function is not None
    operands = 2 if operator.op.kind is Kind.BINARY else 1
    return [
        each["name"]
        for each in (runner.function["parameters"] or [])[operands:]
        if not each["required"]
        and each["kind"] != "POSITIONAL_ONLY"
        and each["name"] != operator.keepdims_keyword
        and not re.search(rf" {each['name']}=", operator.template)
    ]


def _keeps_its_axis(trial: Trial) -> bool:
    shapes = (fault for fault in trial.faults if fault.cause is faults.WRONG_SHAPE)
    is_reduction = trial.op.kind is Kind.REDUCTION and not trial.operator.takes_axis
    return is_reduction and not trial.layouts and any(f.got == (1,) for f in shapes)


def adapted(operator: Operator, trials: Sequence[Trial]) -> tuple[Operator, str] | None:
    """Another way to get the result, and a notice of it, if `trials` show that one is needed."""
    call = operator.template
    holders = {refusal.result_in for trial in trials for refusal in trial.refusals}
    is_mute = not any(trial.answered for trial in trials)
    if is_mute and "tuple" in holders:
        template, notice = f"{call}[0]", "It returns a tuple, whose first item is audited."
    elif is_mute and "input" in holders and operator.op.kind is not Kind.REDUCTION:
        template, notice = f"({call}, x)[1]", "It works in place, so its input is audited."
    elif any(map(_keeps_its_axis, trials)):
        template, notice = f"{call}[..., 0]", "It keeps the last axis, with length 1."
    else:
        return None
    return replace(operator, template=template), notice
