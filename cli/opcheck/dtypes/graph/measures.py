"""Sizes of arrays, and distances between them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opcheck.dtypes.graph.network import Data
from opcheck.guest.dtypes import DType

CHUNK_ELEMENTS = 1 << 16
HEADROOM = 4
"""A value within this factor of the dtype's largest may overflow on other inputs."""


def tolerance(dtype: DType) -> float:
    """The relative error that an output may have: about 1% in float16, and 8% in bfloat16.

    Healthy transformers reach about four roundoffs.
    """
    return 20 * dtype.roundoff


def is_float_array(data: Data) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f"


def chunks(values: Data) -> Iterator[Data]:
    """Flat parts, so that temporary arrays fit in the cache however large `values` is."""
    flat = values.ravel()
    return (flat[start : start + CHUNK_ELEMENTS] for start in range(0, flat.size, CHUNK_ELEMENTS))


def peak(values: Data) -> float:
    """The largest finite magnitude."""
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    if math.isfinite(largest):
        return largest
    return max(peak(part[np.isfinite(part)]) for part in chunks(values))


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
    apart, size, compared, is_broken = 0.0, 0.0, 0, False
    for want, got in zip(chunks(exact), chunks(emulated), strict=True):
        if not math.isfinite(gap := norm(got - want)):
            usable = np.isfinite(want)
            both = usable & np.isfinite(got)
            is_broken |= not np.array_equal(both, usable)
            want = want[both]
            gap = norm(got[both] - want)
        apart, size = math.hypot(apart, gap), math.hypot(size, norm(want))
        compared += want.size
    size = max(size, least_rms * math.sqrt(compared)) if apart else 1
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
