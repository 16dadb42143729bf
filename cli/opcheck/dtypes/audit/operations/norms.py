"""layer_norm and rms_norm."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, ClassVar

from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.exact import Solution, Terms, total
from opcheck.dtypes.audit.operations.squares import narrow_squares
from opcheck.dtypes.audit.probes.eps import Eps, OtherEps
from opcheck.dtypes.audit.probes.growth import Cancellation
from opcheck.dtypes.audit.probes.values import Values
from opcheck.dtypes.audit.recipes import Operand, Recipe
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import Answer, Convention, OperationSpec, Parameters
from opcheck.guest.dtypes import DType

# Both leave the first element as it is, which is the one that most probes read.
_AFFINE = {"weight": (1, 1.5, 0.5, 2, -1), "bias": (0, 0.25, -0.5, 1, 0.5, -0.25, 0.75)}


def with_affine(answer: Answer, weight: Any = 1, bias: Any = 0) -> Answer:
    return answer[0] * weight + bias, answer[1] * abs(weight) + abs(bias)


class RmsNorm(OperationSpec):
    counts = True
    conventions: ClassVar[Sequence[Convention]] = (
        Convention(
            "It takes arrays of shape (batch, n, width).",
            {"x": "x.reshape(1, -1, x.shape[-1])"},
            "{}.reshape(x.shape)",
        ),
    )

    def affine(self, call: ProbeCall, parameters: Parameters) -> dict[str, Recipe]:
        x = call.x
        return {name: Recipe(x.dtype, x.shape[-1:], _AFFINE[name]) for name in parameters.affine}

    def arguments(self, call: ProbeCall, parameters: Parameters) -> dict[str, Operand]:
        return {**super().arguments(call, parameters), **self.affine(call, parameters)}

    def solve(self, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
        mean = total(terms) / n if self.centres else Decimal(0)
        spread = total(terms, lambda x: (x - mean) ** 2) / n + Decimal(parameters.eps)
        sigma, condition = spread.sqrt(), total(terms, lambda x: x * x) / n / spread
        return lambda x: ((x - mean) / sigma, (abs(x - mean) * condition + abs(mean)) / sigma)

    def answer(self, call: ProbeCall, parameters: Parameters) -> Answer:
        given = {name: each.values() for name, each in self.affine(call, parameters).items()}
        return with_affine(super().answer(call, parameters), **given)


class LayerNorm(RmsNorm):
    centres = True


_LAYER_NORM = {
    "jax": "jax.nn.standardize(x, epsilon={eps})",
    "mlx": "mx.fast.layer_norm(x, weight, bias, {eps})",
    "onnxruntime": "LayerNormalization(x, weight, bias, epsilon={eps})",
    "paddle": "paddle.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, {eps})",
    "tensorflow": "tf.keras.ops.layer_normalization(x, weight, bias, epsilon={eps})",
}
_RMS_NORM = {
    "mlx": "mx.fast.rms_norm(x, weight, {eps})",
    "onnxruntime": "RMSNormalization(x, weight, epsilon={eps})",
    "paddle": "paddle.nn.functional.rms_norm(x, x.shape[-1:], weight, {eps})",
    "tensorflow": "tf.keras.ops.rms_normalization(x, weight, epsilon={eps})",
}
SPECS = [LayerNorm("layer_norm", calls=_LAYER_NORM), RmsNorm("rms_norm", calls=_RMS_NORM)]


def probes(op: OperationSpec, dtype: DType) -> Probes:
    yield OtherEps()
    yield from narrow_squares(op, dtype)
    yield from (Values(), Eps())
    yield from [Cancellation()] * op.centres
