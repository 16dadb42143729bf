"""How far a tensor is from its float32 counterpart. Call these within `Unseen`."""

import math
from dataclasses import dataclass
from typing import Any

MASKED = -1e8
"""A float32 value below this is a mask, which may well be -inf in 16 bits."""
_SHORTEST_ROW = 64
_TINY = 2.0**-14
"""float16's smallest normal number. Errors are never set against less."""


@dataclass(frozen=True)
class Distance:
    worst: float
    """The largest error of a row, relative to that row's norm. Infinite after an overflow."""
    typical: float
    """The root mean square of the rows' errors."""
    got: float
    want: float
    """The element that is furthest off in the worst row."""


def distance(real: Any, wide: Any, masked: float = MASKED) -> Distance:
    live = wide.isfinite() & (wide > masked)
    got, want = real.float().where(live, 0.0), wide.where(live, 0.0)
    lost = ~got.isfinite()
    if lost.any():
        place = want.abs().where(lost, -1.0).argmax()
        return Distance(math.inf, math.inf, got.take(place).item(), want.take(place).item())
    length = 1
    for size in reversed(real.shape):
        length *= size if length < _SHORTEST_ROW else 1
    got, want = got.reshape(-1, length), want.reshape(-1, length)
    gaps, norms = got - want, want.norm(dim=1)
    # A row of near zeros, such as padding, is set against the others.
    floor = max(0.05 * norms.mean().item(), _TINY * math.sqrt(length))
    errors = (gaps.norm(dim=1) / norms.clamp(min=min(floor, 1e38))).nan_to_num(0.0)
    row = errors.argmax()
    column = gaps[row].abs().argmax()
    typical = errors.square().mean().sqrt().item()
    return Distance(errors[row].item(), typical, got[row, column].item(), want[row, column].item())


def peak(tensor: Any, mask_level: float) -> float:
    """The largest size of its finite values, leaving out those at or below `mask_level`."""
    kept = tensor.isfinite() & (tensor > mask_level)
    return float(tensor.abs().where(kept, 0.0).max().item())
