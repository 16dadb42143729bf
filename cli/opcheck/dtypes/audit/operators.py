"""An operator under audit, and the source that calls it."""

import functools
import re
from dataclasses import dataclass, replace

from opcheck.dtypes.audit.adapters.adapter import Adapter, GraphNode, Script
from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.contracts import Contract, Defaults
from opcheck.dtypes.audit.recipes import Operand, PythonNumber, Recipe, literal
from opcheck.dtypes.audit.spec import OperationSpec, Parameters
from opcheck.guest.audit.functions import DefinitionLine
from opcheck.report import Key

_WATCHED_SIZE = 2**14
"""Larger inputs are not copied to see whether a call changes them."""


@dataclass(frozen=True)
class Framework:
    """A target as it was found in the audited environment."""

    target: Adapter
    version: str
    defaults: Defaults
    installed: tuple[str, ...]
    """Those of `Adapter.optional_modules` that are installed."""
    dtypes: tuple[str, ...] = ()
    """The dtypes that it has arrays of. JAX, for one, silently narrows 64-bit input."""

    def build(self, name: str, operand: Operand) -> list[str]:
        if isinstance(operand, PythonNumber):
            return [f"{name} = {literal(operand.value)}"]
        special = self.target.bfloat16 if operand.dtype == "bfloat16" else None
        template = special[0] if special else self.target.tensor
        tensor = template.format(x=name, dtype=operand.dtype)
        return operand.source(name) + [f"{name} = {tensor}"] * (tensor != name)


@dataclass(frozen=True, kw_only=True)
class Operator:
    key: Key
    """Such as numpy.sum or ops.py:my_sum."""
    op: OperationSpec
    framework: Framework
    template: str = ""
    """The source of a call, in the operands of guest/operations.py, `weight` and `bias`.

    {along} is the axis and keepdims as keyword arguments, and {axis} the axis alone. There are
    also {eps}, and {correction} or {unbiased}.
    """
    contract: Contract
    constants: Parameters
    is_users: bool = False
    is_builtin: bool = False
    """It is a framework's own, and is trusted to leave its inputs alone."""
    spelling: str = ""
    """A library's own name for it, such as numpy.linalg.norm where the key says numpy.norm."""
    takes_axis: bool = True
    rank: int | None = None
    """1 if it is known to take only vectors, and 2 if it works on the rows of a matrix."""
    checks_axis: bool = True
    """False if opcheck's wrapper interprets the axis, so that the operator never sees it."""
    longest: int = 2**31
    """The longest line that it can be given."""
    dtypes: tuple[str, ...] | None = None
    """The only dtypes that it has code for, if that is known."""
    may_widen: bool = False
    """A wider float result is no fault, because a C signature declares it."""
    is_eps_given: bool = True
    """False if neither the user nor a parameter has told it which eps to use."""
    model: str = ""
    """Source that defines helpers for the template."""
    keepdims_keyword: str | None = None
    defaults_kept: tuple[str, ...] = ()
    """The function's parameters that are never passed."""
    preamble: str = ""
    """What a reproducer must run to get hold of the operator."""
    definition: DefinitionLine | None = None
    filler: int | None = None
    """What the result's memory holds before a call, so that an element left unwritten shows."""
    notices: tuple[str, ...] = ()
    """Sentences that tell the user how it is called."""

    def noting(self, *notices: str) -> "Operator":
        return replace(self, notices=(*self.notices, *filter(None, notices)))

    @property
    def name(self) -> str:
        return str(self.key)

    def unit(self, arguments: str) -> Key:
        """The key, with these arguments after the name."""
        return replace(self.key, name=f"{self.key.name}({arguments})")

    @functools.cached_property
    def parameters(self) -> Parameters:
        """`constants`, with those of weight and bias that the template passes."""
        passed = dict.fromkeys(re.findall(r"[ =(](weight|bias)\b(?![=(])", self.template))
        return replace(self.constants, affine=tuple(passed))

    def lacks(self, dtype: str) -> str | None:
        """Why it cannot be given this dtype, if it cannot."""
        if dtype not in self.framework.dtypes:
            return f"{self.framework.target.name} has no arrays of this dtype here"
        return "it has no code for this dtype" if self.dtypes and dtype not in self.dtypes else None

    def promised_dtype(self, call: ProbeCall) -> str | None:
        dtype = self.contract.result(self.op, call, self.framework.defaults)
        return dtype if dtype in self.framework.dtypes else None

    def script(self, call: ProbeCall) -> Script:
        target, correction = self.framework.target, self.parameters.correction
        # The user's function may default keepdims to True.
        is_spelt = call.keepdims or (self.is_users and self.keepdims_keyword)
        keepdims = f", {self.keepdims_keyword}={call.keepdims}" if is_spelt else ""
        expression = self.template.format(
            along=("" if call.axis is None else f", {target.keywords[0]}={call.axis}") + keepdims,
            axis=call.axis,
            keepdims=keepdims,
            eps=float(self.parameters.eps),
            correction=int(correction) if correction == int(correction) else correction,
            unbiased=bool(correction),
        )
        operands = self.op.arguments(call, self.parameters)
        if self.template.count(", out)[1]"):
            operands["out"] = Recipe(call.x.dtype, self.op.shape(call), (0,))
        inputs = "\n".join(
            line for item in operands.items() for line in self.framework.build(*item)
        )
        arrays = {name: each for name, each in operands.items() if isinstance(each, Recipe)}
        if target.graph is None or self.is_users:
            is_watched = not self.is_builtin and call.x.size <= _WATCHED_SIZE
            watched = tuple(name for name in arrays if is_watched and name != "out")
            return Script(inputs, expression, self.model, watched)
        node = GraphNode(self.op.form, call, arrays, expression, self.framework.installed)
        return Script(inputs, *target.graph(node))
