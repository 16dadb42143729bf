"""How to call a Python function of the user's, worked out from its signature."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opcheck.dtypes.calls import Array, Call, Result
from opcheck.dtypes.operations import Kind
from opcheck.dtypes.operators import Definition, Operator
from opcheck.dtypes.runners import Runner

_AXIS = ("axis", "dim", "axes", "dims", "dimension")
_KEEPDIMS = ("keepdims", "keepdim", "keep_dims")
_NORM_ARGUMENTS = {
    **dict.fromkeys(("weight", "gamma", "scale"), "weight"),
    **dict.fromkeys(("bias", "beta"), "bias"),
    **dict.fromkeys(("eps", "epsilon"), "{eps}"),
    **dict.fromkeys(_AXIS, "-1"),
    "normalized_shape": "x.shape[-1:]",
}

Parameter = Mapping[str, Any]


def _argument(parameter: Parameter, value: str) -> str:
    by_position = parameter["kind"] in ("POSITIONAL_ONLY", "VAR_POSITIONAL")
    return value if by_position else f"{parameter['name']}={value}"


def _axis_argument(parameters: Sequence[Parameter]) -> str | None:
    for parameter in parameters[1:]:
        if parameter["name"] in _AXIS:
            return _argument(parameter, "{axis}")
    if len(parameters) > 1 and parameters[1]["required"] and "POSITIONAL" in parameters[1]["kind"]:
        return "{axis}"
    return None


def _takes_an_axis(operator: Operator, runner: Runner) -> bool:
    """For a function with no signature to read, such as a compiled one."""
    calls = (Call(operator.op, (Array(dtype, (64,), (1,)),), 0) for dtype in ("float32", "int32"))
    return any(isinstance(runner.run(operator.script(call), limit=64), Result) for call in calls)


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
        named = [each for each in parameters[1:] if each["name"] in _NORM_ARGUMENTS]
        arguments = ["x", *(_argument(each, _NORM_ARGUMENTS[each["name"]]) for each in named)]
        return replace(operator, template=f"{name}({', '.join(arguments)})")

    axis = _axis_argument(parameters)
    keepdims = next((each["name"] for each in parameters if each["name"] in _KEEPDIMS), None)
    along = replace(
        operator,
        template=f"{name}(x, {axis or '{axis}'}{{keepdims}})",
        takes_axis=True,
        keepdims_keyword=keepdims if operator.op.kind is Kind.REDUCTION else None,
    )
    opaque = not parameters or parameters[0]["kind"] == "VAR_POSITIONAL"
    if axis or (opaque and _takes_an_axis(along, runner)):
        return along
    return replace(operator, template=f"{name}(x)")
