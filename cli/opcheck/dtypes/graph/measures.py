"""Sizes of arrays, and distances between them."""

import math
from dataclasses import dataclass

import numpy as np

from opcheck.dtypes.graph.network import Data
from opcheck.guest.dtypes import DType

HEADROOM = 4
"""A value within this factor of the dtype's largest may overflow on other inputs."""


def tolerance(dtype: DType) -> float:
    """The relative error that an output may have: about 1% in float16, and 8% in bfloat16.

    Healthy transformers reach about four roundoffs.
    """
    return 20 * dtype.roundoff


def is_float_array(data: Data) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f"


def peak(values: Data) -> float:
    """The largest finite magnitude."""
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return largest if math.isfinite(largest) else peak(values[np.isfinite(values)])


def norm(values: Data) -> float:
    """The Euclidean norm. It is not finite if an element is not."""
    squares = float(np.vdot(values, values))
    if not 1e-30 < squares < math.inf and values.dtype != np.float64:
        return norm(values.astype(np.float64))
    return math.sqrt(squares)


@dataclass(frozen=True)
class ArrayDistance:
    error: float
    """The norm of the difference over that of the float32 values, where both are finite."""
    is_broken: bool = False
    """Some element is infinite or NaN only in 16 bits."""


def distance(exact: Data, emulated: Data, least_rms: float = 0) -> ArrayDistance:
    """Between float arrays of one shape. `exact` counts as having at least `least_rms`."""
    apart, is_broken = norm(emulated - exact), False
    if not math.isfinite(apart):
        usable = np.isfinite(exact)
        both = usable & np.isfinite(emulated)
        is_broken = not np.array_equal(both, usable)
        exact = exact[both]
        apart = norm(emulated[both] - exact)
    size = max(norm(exact), least_rms * math.sqrt(exact.size)) if apart else 1
    return ArrayDistance(apart / size if size else 1.0, is_broken)


def is_mask(values: Data, constant: float, dtype: DType) -> bool:
    """Whether every large value is about minus `constant`, or a multiple where masks add up."""
    is_large = np.isfinite(values) & (np.abs(values) > dtype.largest / HEADROOM)
    multiples = values[is_large] / np.float32(-constant)
    nearest = np.rint(multiples)
    return bool(np.all((nearest >= 1) & (nearest <= 3) & (np.abs(multiples - nearest) < 0.05)))


def without_mask(exact: Data, emulated: Data, dtype: DType) -> tuple[Data, Data]:
    """Zero where both are hugely negative: -1e9, -65504 and -inf all mean "masked out"."""
    floor = -dtype.largest / HEADROOM
    masked = (exact < floor) & (emulated < floor)
    return np.where(masked, np.float32(0), exact), np.where(masked, np.float32(0), emulated)


def clamped(values: Data, dtype: DType) -> Data:
    """A constant as converters store it: finite if it was finite, and not 0 unless it was 0."""
    size = np.array(np.abs(values))
    np.minimum(size, dtype.largest, out=size, where=size < np.inf)
    np.maximum(size, dtype.smallest, out=size, where=size > 0)
    return np.copysign(size, values, out=size)
