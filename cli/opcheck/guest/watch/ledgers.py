"""Repeats the steps of a running value in float64, and judges how far the real one has drifted."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import add, sub
from typing import Any, Protocol

from ..dtypes import DType
from .libraries import tolerance

_FEWEST_STEPS = 32
_CONVERGED = 0.05
"""A step that has shrunk to this share of its line's largest may be that of a converged loop."""


class Stepper(Protocol):
    """What updates a running value: an operation in the source, or a layer."""

    largest_step: float


@dataclass(frozen=True)
class Share:
    """What one operation has done to a running value."""

    net_errors: list[float]
    gross_error: float = 0.0
    runs: int = 0
    last_steps: list[float] = field(default_factory=list)


@dataclass
class Ledger:
    """Follows a few elements of one value."""

    start: list[float]
    exact: list[float]
    owner: Callable[[], Any] = lambda: None
    """Gives the object that holds the value's memory."""
    peak: float = 0.0
    has_feedback: bool = False
    """The steps may be computed from the value itself."""
    shares: dict[Stepper, Share] = field(default_factory=dict)
    reported: Stepper | None = None

    def passed_to(self, site: Stepper, values: list[float]) -> "Ledger":
        """A copy. At the end of its first lap, it drops the steps that only set the value up."""
        if site in self.shares and all(share.runs == 1 for share in self.shares.values()):
            return Ledger(values, values, shares={site: Share([0.0] * len(values), runs=1)})
        return replace(self, shares=dict(self.shares))

    def advance(
        self,
        site: Stepper,
        old: list[float],
        forms: list[tuple[float, float]],
        new: list[float],
        *,
        is_update: bool,
    ) -> None:
        """`site` turned `old` into `new`, and meant `factor * old + term` by each of `forms`.

        Until it is known to be an update, `old` may be the step and the term the running value.
        """
        meant = [factor * value + term for value, (factor, term) in zip(old, forms, strict=True)]
        steps = list(map(sub, meant, old))
        share = self.shares.get(site) or Share([0.0] * len(old))
        net, gross = share.net_errors, share.gross_error
        if is_update or share.runs:
            site.largest_step = max(site.largest_step, _size(steps))
        # A converged iteration asks for the same tiny step for ever.
        if _size(steps) >= _CONVERGED * site.largest_step or steps != share.last_steps:
            self.exact = [k * x + term for x, (k, term) in zip(self.exact, forms, strict=True)]
            errors = list(map(sub, new, meant))
            net, gross = list(map(add, net, errors)), gross + _size(errors)
        self.shares[site] = Share(net, gross, share.runs + 1, steps)
        self.peak = max(self.peak, self._scale(new))

    def gaps(self, values: list[float]) -> list[float]:
        return list(map(abs, map(sub, values, self.exact)))

    def facts(self, site: Stepper, values: list[float]) -> dict[str, Any]:
        """A record's fields, for the element that is furthest off."""
        gaps = self.gaps(values)
        worst = gaps.index(max(gaps))
        start, got, want = self.start[worst], values[worst], self.exact[worst]
        return {"steps": self.shares[site].runs, "start": start, "got": got, "want": want}

    def _scale(self, values: list[float]) -> float:
        return sum(map(max, map(abs, values), map(abs, self.exact)))

    def is_suspect(self, values: list[float], dtype: DType) -> bool:
        """Whether it is off by more than the tolerance of the way that it should have come."""
        return sum(self.gaps(values)) > tolerance(dtype) * sum(self.gaps(self.start))

    def blames(self, site: Stepper, values: list[float], dtype: DType) -> bool:
        """Whether the value has drifted or stalled, mostly through the rounding at `site`."""
        if self.reported is not None:
            # Steps that depend on the stalled value no longer add up to the right one.
            return self.reported is site and not self.has_feedback
        share = self.shares[site]
        is_worst = share.gross_error >= max(each.gross_error for each in self.shares.values())
        # Ordinary rounding errors have either sign, and mostly cancel.
        is_biased = _size(share.net_errors) > 0.5 * share.gross_error
        if share.runs < _FEWEST_STEPS or not (is_worst and is_biased):
            return False
        gap, moved = sum(self.gaps(values)), sum(self.gaps(self.start))
        # A value that decays to nothing is set against what it has been.
        scale = max(self._scale(values), 0.01 * self.peak, dtype.smallest_normal)
        if gap > (2 if dtype.bits < 32 else 1) * tolerance(dtype) * scale:
            return True
        # A clock far from zero can stand still for long before it is off by a share of itself.
        is_steady = _size(share.last_steps) >= _CONVERGED * site.largest_step
        has_stalled = gap > max(0.5 * moved, 16 * dtype.roundoff * scale)
        return has_stalled and is_steady and not self.has_feedback


def _size(values: list[float]) -> float:
    return sum(map(abs, values))
