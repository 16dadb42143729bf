"""Inputs that make a chosen share of a kernel's work subnormal."""

import math

import numpy as np

from opcheck.kernels.arrays import Array
from opcheck.kernels.bound import OPERAND_COUNTS

_WIDTH = 64
"""The length of a row, for the kernels that take a matrix: a whole number of any vector."""
_SCANS = ("iir", "cumprod")


def code_for(kernel: str) -> str:
    """`cancel` is an addition on data of its own."""
    return "add-throughput" if kernel == "cancel" else kernel


def axis_for(kernel: str) -> int:
    """Scans run down the columns, so that each lane has a line of its own."""
    return 0 if kernel in _SCANS else -1


def operands(kernel: str, dtype: str, size: int, density: float) -> list[Array]:
    """The same values at every density, but for those that are made subnormal."""
    rng = np.random.default_rng(0)
    stem = kernel.partition("-")[0]
    shapes = _shapes(code_for(kernel), size)
    arrays = [rng.uniform(1, 1.5, shape).astype(dtype) for shape in shapes]
    first, least = arrays[0], np.finfo(dtype).tiny

    if stem == "softmax":
        # Here subnormals are made, not given: by logits far below their row's largest.
        tail = first[:, 1:]
        tail[_choose(rng, tail.shape, density)] += np.log(least) - 4
    elif stem == "cancel":
        # Intel adds subnormals at full speed, but not two normal numbers whose sum is subnormal.
        chosen = _choose(rng, first.shape, density)
        first[chosen] *= least
        arrays[1][chosen] = -1.75 * least
    elif stem in _SCANS:
        # A line's state is subnormal only if the whole line is quiet, or starts out so.
        lines = _choose(rng, first.shape[1:], density)
        if stem == "cumprod":
            first[:] = 1 + (first - 1.25) / len(first)
        first[: 1 if stem == "cumprod" else None, lines] *= least / 16
    else:
        chosen = _choose(rng, first.shape, density)
        # What is added must be as small, or the result would be normal.
        addends = {"add": arrays[1:], "fma": arrays[2:]}.get(stem, [])
        for array in (first, *addends):
            array[chosen] *= least / 16
    return arrays


def _shapes(kernel: str, size: int) -> list[tuple[int, ...]]:
    rows = math.ceil(size / _WIDTH)
    if kernel == "matmul":
        return [(rows, _WIDTH), (_WIDTH, 16)]
    if OPERAND_COUNTS[kernel] == 1 and not kernel.startswith("sqrt"):
        return [(rows, _WIDTH)]
    return [(size,)] * OPERAND_COUNTS[kernel]


def _choose(rng: np.random.Generator, shape: tuple[int, ...], density: float) -> Array:
    """A scattered mask, which is empty only at density 0."""
    count = math.prod(shape)
    return rng.permutation(count).reshape(shape) < math.ceil(density * count)
