"""The operation table: what each operation takes and returns, and what libraries call it."""

import enum
from dataclasses import dataclass


class Form(enum.Enum):
    """How the result's shape follows from the operands'."""

    REDUCTION = enum.auto()
    """The axis is gone."""
    SCAN = enum.auto()
    """A running result along the axis."""
    SOFTMAX = enum.auto()
    """The input's shape. Each result depends on its whole line along the axis."""
    NORMALISATION = enum.auto()
    """As SOFTMAX, but there is no axis to choose, and there may be a weight, a bias and an eps."""
    ELEMENTWISE = enum.auto()
    CONTRACTION = enum.auto()
    """Any reduction of several operands. They share a dimension, which is gone."""


@dataclass(frozen=True)
class Operation:
    name: str
    form: Form
    aliases: tuple[str, ...] = ()
    """Other names that libraries give to the function. `--op` takes them too."""
    onnx: str | None = None
    """The type of the ONNX node that computes it."""
    operands: tuple[str, ...] = ("x",)

    @property
    def symbol(self) -> str | None:
        """Python's infix operator for it."""
        return next((alias for alias in self.aliases if not alias.isidentifier()), None)


_PAIR = ("a", "b")
_ALL = (
    Operation("sum", Form.REDUCTION, ("reduce_sum",), "ReduceSum"),
    Operation("mean", Form.REDUCTION, ("reduce_mean", "average"), "ReduceMean"),
    Operation("var", Form.REDUCTION, ("variance", "reduce_variance")),
    Operation("std", Form.REDUCTION, ("stddev", "reduce_std")),
    Operation("prod", Form.REDUCTION, ("product", "reduce_prod"), "ReduceProd"),
    Operation("cumsum", Form.SCAN, ("cumulative_sum",), "CumSum"),
    Operation("cumprod", Form.SCAN, ("cumulative_prod",), "CumProd"),
    Operation("min", Form.REDUCTION, ("amin", "reduce_min"), "ReduceMin"),
    Operation("max", Form.REDUCTION, ("amax", "reduce_max"), "ReduceMax"),
    Operation("nansum", Form.REDUCTION),
    Operation("nanmean", Form.REDUCTION),
    Operation("softmax", Form.SOFTMAX, ("soft_max",), "Softmax"),
    Operation("log_softmax", Form.SOFTMAX, ("logsoftmax",), "LogSoftmax"),
    Operation("logsumexp", Form.REDUCTION, ("reduce_logsumexp",), "ReduceLogSumExp"),
    Operation("layer_norm", Form.NORMALISATION, ("layernorm",), "LayerNormalization"),
    Operation("rms_norm", Form.NORMALISATION, ("rmsnorm",), "RMSNormalization"),
    Operation(
        "group_norm", Form.NORMALISATION, ("groupnorm",), "GroupNormalization", ("x", "groups")
    ),
    Operation("norm", Form.REDUCTION, ("vector_norm",), "ReduceL2"),
    Operation("dot", Form.CONTRACTION, ("inner", "vdot", "vecdot"), "MatMul", _PAIR),
    Operation("matmul", Form.CONTRACTION, ("mm", "@"), "MatMul", _PAIR),
    Operation(
        "attention",
        Form.CONTRACTION,
        ("scaled_dot_product_attention", "sdpa"),
        "Attention",
        ("q", "k", "v"),
    ),
    Operation(
        "cross_entropy",
        Form.CONTRACTION,
        ("crossentropy",),
        "SoftmaxCrossEntropyLoss",
        ("logits", "labels"),
    ),
    Operation("add", Form.ELEMENTWISE, ("+",), "Add", _PAIR),
    Operation("sub", Form.ELEMENTWISE, ("subtract", "-"), "Sub", _PAIR),
    Operation("mul", Form.ELEMENTWISE, ("multiply", "*"), "Mul", _PAIR),
    Operation("div", Form.ELEMENTWISE, ("divide", "/"), "Div", _PAIR),
)

OPERATIONS = {operation.name: operation for operation in _ALL}
BY_SPELLING = {name: each for each in _ALL for name in (each.name, *each.aliases)}
"""Every name and alias -> its operation."""
