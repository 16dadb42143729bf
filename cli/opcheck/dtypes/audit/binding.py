"""How to call a Python function or a torch module, worked out from its signature."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opcheck.dtypes.audit.calls import ProbeCall, Returned
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.recipes import Recipe
from opcheck.dtypes.audit.runners import AuditRunner, CallRequest
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.errors import OpcheckError
from opcheck.guest.audit.functions import FunctionInfo
from opcheck.guest.audit.signatures import BIAS, EPS, WEIGHT, FormalParameter
from opcheck.guest.operations import OPERATIONS, Form

_AXIS = r"axis|axes|ax|dims?|dimension|(?:reduce|reduction)_(?:axis|axes|dims?)"
_KEEPDIMS = r"keep_?dims?"
_GROUPS = r"(?:n|num)?_?groups?|(?-i:G)"
_WIDTH = r"(?:\w+_)?(?:dims?|size|shape|features|channels|width)|d_model|ndim|[cdn]"

Roles = Mapping[str, str]
"""A pattern for a parameter's name -> the source of the argument to pass for it."""

_NORM: Roles = {
    _GROUPS: "groups",
    WEIGHT: "weight",
    BIAS: "bias",
    EPS: "{eps}",
    _AXIS: "-1",
    "normalized_shape": "x.shape[-1:]",
}
_VARIANCE: Roles = {"ddof|correction": "{correction}", "unbiased": "{unbiased}"}
_IF_REQUIRED: Mapping[Form, Roles] = {
    Form.NORMALISATION: {
        r"\w+_(?:weight|w|gamma|scale)|alpha": "weight",
        r"\w+_(?:bias|b|beta)": "bias",
    },
    Form.SOFTMAX: {r"temp\w*|t|tau|scale|beta": "1.0"},
    Form.CONTRACTION: {
        r"(?:sm_|softmax_)?scal(?:e|ing)": "q.shape[-1] ** -0.5",
        r"(?:\w+_)?mask": "None",
        "bias": "None",
        "alpha": "1.0",
        "beta": "0.0",
    },
}
"""Parameters that keep their default if they have one."""
_PLAIN: Roles = {
    r"(?:is_)?causal": "False",
    r"dropout(?:_p)?": "0.0",
    r"reduction": "'mean'",
}
"""What makes an attention or a loss the plain one that opcheck defines."""
_OUT = r"out|output|result|res|dst|y|c"

_LOADED = '''\
import copy


def loaded(module, x, parameters={}):
    """A copy of the module in the dtype of x, with these values for its parameters."""
    module = copy.deepcopy(module).eval()
    module = module.to(x.dtype) if x.is_floating_point() else module
    tensors = dict([*module.named_parameters(), *module.named_buffers()])
    for name, values in parameters.items():
        tensors[name].data = values.reshape(tensors[name].shape)
    return module'''


def _named(pattern: str, parameters: Sequence[FormalParameter]) -> FormalParameter | None:
    return next((p for p in parameters if re.fullmatch(pattern, p.name, re.IGNORECASE)), None)


def _assign(roles: Roles, parameters: Sequence[FormalParameter]) -> dict[FormalParameter, str]:
    """Gives each role to the first parameter of its name that has none yet."""
    given: dict[FormalParameter, str] = {}
    for pattern, value in roles.items():
        if parameter := _named(pattern, [each for each in parameters if each not in given]):
            given[parameter] = value
    return given


def _spell(given: Mapping[FormalParameter, str], order: Sequence[FormalParameter]) -> list[str]:
    return [
        given[each] if each.is_positional_only else f"{each.name}={given[each]}"
        for each in order
        if each in given
    ]


def _constructor(operator: Operator, function: FunctionInfo, width: str) -> str:
    """The source that builds a module from its class."""
    parameters, is_norm = function.constructor or (), operator.op.form is Form.NORMALISATION
    roles = {_GROUPS: "groups", EPS: "{eps}"} if is_norm else {_AXIS: "-1"}
    given = _assign(roles, parameters)
    required = [each for each in parameters if each.is_required and each not in given]
    given |= _assign({r"(?:\w+_)?(?:bias|affine)": "True"}, required)
    unknown = [each for each in parameters if each not in given]
    needed = [p for p in unknown if p.is_required and not re.search("co?n?fi?g|args", p.name)]
    sized = _named(_WIDTH, needed) or next(iter(needed), None) or _named(_WIDTH, unknown)
    given |= {sized: width} if sized else {}
    if missing := [each.name for each in parameters if each.is_required and each not in given]:
        raise OpcheckError(
            f"cannot build {function.name}: it needs {' and '.join(missing)}. "
            "Make an instance in a file, and name that with --call"
        )
    return f"{function.name}({', '.join(_spell(given, parameters))})"


def _as_module(
    operator: Operator, function: FunctionInfo, runner: AuditRunner
) -> tuple[Operator, str]:
    """The operator with the module's own size and eps, and the source of a loaded module."""
    first, layer, source = OPERATIONS[operator.op.name].operands[0], function.layer, function.name
    if layer is None:
        width = f"{first}.shape[{-1 if operator.op.size_is_length else 1}]"
        source = _constructor(operator, function, width)
        example = _constructor(operator, function, str(operator.constants.size or 64))
        layer = runner.describe(example.format(eps=1e-5).replace("=groups", "=1")).layer
        assert layer is not None
    elif operator.op.form is Form.NORMALISATION:
        size, eps = operator.constants.size or layer.width, operator.constants.eps
        if layer.eps is not None and not operator.is_eps_given:
            operator, eps = replace(operator, is_eps_given=True), layer.eps
        own = replace(operator.constants, groups=layer.groups, size=size, eps=eps)
        operator = replace(operator, constants=own)
    affine = layer.affine if operator.op.form is Form.NORMALISATION else {}
    values = ", ".join(f"{name!r}: {role}" for role, name in affine.items())
    loaded = f"loaded({source}, {first}" + (f", {{{{{values}}}}})" if values else ")")
    return replace(operator, model=_LOADED), loaded


def _axis_by_trial(operator: Operator, runner: AuditRunner, callee: str) -> str | None:
    """How a function with no signature to read, such as a compiled one, takes an axis."""
    n = operator.constants.size or 64
    calls = [ProbeCall((Recipe(dtype, (n,), (1,)),), 0) for dtype in ("float32", "int32")]
    # By keyword first: the second parameter may be something else, such as a norm's order.
    for argument in ("axis={axis}", "dim={axis}", "{axis}"):
        scripts = map(replace(operator, template=f"{callee}(x, {argument})").script, calls)
        if any(isinstance(runner.run(CallRequest(script, n)), Returned) for script in scripts):
            return argument
    return None


def _arguments(
    op: OperationSpec, parameters: Sequence[FormalParameter]
) -> dict[FormalParameter, str]:
    """What to pass for the parameters whose names tell, apart from the axis of a reduction."""
    required = [each for each in parameters if each.is_required]
    usual = {Form.NORMALISATION: _NORM, Form.CONTRACTION: _PLAIN}.get(op.form, {})
    given = _assign({_OUT: "out", **_IF_REQUIRED.get(op.form, {})}, required)
    return given | _assign(_VARIANCE if op.has_correction else usual, parameters)


def bind(operator: Operator, function: FunctionInfo, runner: AuditRunner) -> Operator:
    """`operator`, with the template that calls `function`."""
    op, callee = operator.op, function.name
    operands = list(OPERATIONS[op.name].operands)
    if is_module := function.layer is not None or function.constructor is not None:
        operator, callee = _as_module(operator, function, runner)
    parameters = function.parameters or ()
    is_opaque = not parameters or parameters[0].is_variadic
    if "groups" in operands and (is_module or _named(_GROUPS, parameters)):
        operands.remove("groups")
    # A result or a weight may come first, but only if that leaves room for the operands.
    positional = [each for each in parameters if each.is_required and not each.is_keyword_only]
    if len(positional) > len(operands):
        operands[:0] = _arguments(op, positional[:1]).values()
    rest = parameters[len(operands) :]
    given = {p: value for p, value in _arguments(op, rest).items() if value not in operands}

    axis = keepdims = None
    if op.takes_axis:
        if named := _named(_AXIS, rest):
            axis = given[named] = "{axis}"
        elif rest and rest[0].is_required and rest[0] not in given and not rest[0].is_keyword_only:
            axis = given[rest[0]] = "{axis}"
        elif is_opaque and (axis := _axis_by_trial(operator, runner, callee)):
            operands.append(axis)
        keepdims = _named(_KEEPDIMS, rest) if op.form is Form.REDUCTION else None

    template = f"{callee}({', '.join([*operands, *_spell(given, rest)])}{{keepdims}})"
    unused = (
        p for p in rest if not (p in given or p == keepdims or p.is_required or p.is_variadic)
    )
    return replace(
        operator,
        template=f"({template}, out)[1]" if "out" in (*operands, *given.values()) else template,
        takes_axis=axis is not None,
        keepdims_keyword=keepdims.name if keepdims else None,
        is_eps_given=operator.is_eps_given or "{eps}" in template,
        dtypes=function.dtypes,
        defaults_kept=tuple(each.name for each in unused if not each.is_positional_only),
    )
