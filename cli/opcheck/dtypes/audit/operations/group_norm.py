"""group_norm: layer_norm over each group of channels of an array of shape (n, channels, length)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.operations.norms import LayerNorm, with_affine
from opcheck.dtypes.audit.operations.squares import narrow_squares
from opcheck.dtypes.audit.probes.eps import Eps, OtherEps
from opcheck.dtypes.audit.probes.growth import Cancellation
from opcheck.dtypes.audit.probes.values import Values
from opcheck.dtypes.audit.recipes import Layout, Line, PythonNumber, Recipe
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import Answer, Convention, OperationSpec, Parameters
from opcheck.guest.dtypes import DType

_IMAGES = "It takes arrays of shape (n, channels, height, width)."


class GroupNorm(LayerNorm):
    """A line is each channel's values. A layout's `sizes` are the batch, channels and groups."""

    size_is_length = False
    conventions = (
        Convention(_IMAGES, {"x": "x[..., None]"}, "{}[..., 0]"),
        Convention(
            f"{_IMAGES} Its weight and bias broadcast against them.",
            {"x": "x[..., None]", "weight": "weight[:, None, None]", "bias": "bias[:, None, None]"},
            "{}[..., 0]",
        ),
        Convention("It takes its channels last.", {"x": "x.swapaxes(1, 2)"}, "{}.swapaxes(1, 2)"),
    )

    def layouts(self, block: int, parameters: Parameters) -> Sequence[Layout]:
        channels = parameters.size or block
        groups = parameters.groups or math.gcd(channels, 2)
        longest = max(block, 2**18 // channels)
        return [Layout("groups", 3, None, "groups of channels", (1, channels, groups), longest)]

    def _groups(self, call: ProbeCall) -> int:
        groups = call.operands[1]
        assert isinstance(groups, PythonNumber)
        return int(groups.value)

    def length(self, call: ProbeCall) -> int:
        return call.x.shape[2]

    def terms(self, call: ProbeCall) -> int:
        return math.prod(call.x.shape[1:]) // self._groups(call)

    def affine(self, call: ProbeCall, parameters: Parameters) -> dict[str, Recipe]:
        by_length = super().affine(call, parameters)
        return {name: replace(each, shape=call.x.shape[1:2]) for name, each in by_length.items()}

    def answer(self, call: ProbeCall, parameters: Parameters) -> Answer:
        x = call.x.values()
        want, scale = self.along_axis(x.reshape(-1, self.terms(call)), 1, parameters)
        given = {name: v.values()[:, None] for name, v in self.affine(call, parameters).items()}
        return with_affine((want.reshape(x.shape), scale.reshape(x.shape)), **given)

    def embed(self, dtype: DType, layout: Layout, line: Line, n: int, lines: int = 2) -> ProbeCall:
        batch, channels, groups = layout.sizes
        return ProbeCall((line.array(dtype.name, (batch, channels, n), 2), PythonNumber(groups)))

    def dense_in(self, dtype: DType, layout: Layout, n: int) -> ProbeCall:
        batch, channels, groups = layout.sizes
        x = Recipe(dtype.name, (batch, channels, n), self.dense_values(dtype))
        return ProbeCall((x, PythonNumber(groups)))


_CALLS = {
    "mlx": "nn.GroupNorm(groups, x.shape[1], {eps}, False, pytorch_compatible=True)"
    "(x.swapaxes(1, 2)).swapaxes(1, 2)",
    "onnxruntime": "GroupNormalization(x, weight, bias, epsilon={eps})",
    "paddle": "paddle.nn.functional.group_norm(x, groups, {eps}, weight, bias, 'NCL')",
    "tensorflow": "tf.keras.layers.GroupNormalization("
    "groups, axis=1, epsilon={eps}, dtype=x.dtype.name)(x)",
    "tvm": "relax.op.nn.group_norm(x, weight, bias, groups, 1, [2], {eps})",
}
SPECS = [GroupNorm("group_norm", calls=_CALLS)]


def _other_groups(known: Diagnosis) -> Iterator[ProbeCall]:
    layout, parameters = known.layouts[0], known.parameters
    shapes = [(3, *layout.sizes[1:])]
    if known.small == 4 and not parameters.size and known.tests_all_shapes:
        shapes += [(2, 6, 1), (2, 6, 3), (2, 6, 6), (1, 34, 2), (67, 10, 2), (2, 96, 32)]
    for sizes in shapes:
        n = known.small + (known.small == 4)
        yield known.op.dense_in(known.dtype, replace(layout, sizes=sizes), n)


def probes(op: OperationSpec, dtype: DType) -> Probes:
    yield OtherEps()
    yield from narrow_squares(op, dtype)
    yield from (Values(_other_groups), Eps(), Cancellation())
