"""How large a value can be and who can make it so, with the arithmetic on such estimates."""

import enum
import functools
import itertools
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from opcheck.report import Key
from opcheck.sizes.summaries import LARGEST_BUFFER, Dimension, Factor, Place

MODEST = 16
"""What a value with no known source counts as, when asking how far a source can drive a result."""
ANY = 1 << 128
_SMALL_FACTOR = 1 << 14
"""Two numbers up to this multiply to a size that fits, even in bytes."""
_MAX_FIELDS = 3
"""A size that has come through more fields has been tested, or has sized an array, on the way."""


class SourceKind(enum.IntEnum):
    """Where a value enters the project. The higher, the more surely it can be large."""

    MEASURE = 0
    """The size of something that exists."""
    CONSTANT = 1
    EXTERNAL = 2
    API_FIELD = 3
    MEASURES = 4
    """A product of sizes of different things."""
    API_PARAMETER = 5
    INPUT = 6


@dataclass(frozen=True, slots=True)
class TraceStep:
    place: Place | None
    text: str


@dataclass(frozen=True, slots=True)
class ValueSource:
    kind: SourceKind
    steps: tuple[TraceStep, ...]
    name: str = ""
    """The function that the value last came from."""
    units: tuple[Key, ...] = ()
    is_size: bool = False
    """It entered as a size_t, and so is taken to describe something that can exist."""
    dimensions: frozenset[Dimension] = frozenset()
    """For a measure, the arrays that it is known to be a dimension of."""
    fields: tuple[str, ...] = ()
    """The fields and globals that have held it, in order."""
    is_presumed: bool = False
    """Only its place beside some data says that it is a size. Tables have such places too."""
    is_rounded: bool = False
    """It was a float on the way."""


@dataclass(frozen=True, slots=True)
class Estimate:
    bound: int
    """The value is never larger."""
    driven: int
    """Its source can make it this large."""
    source: ValueSource | None = None
    factors: frozenset[Factor] = frozenset()

    def capped(self, most: int) -> "Estimate":
        if self.bound <= most:
            return self
        return Estimate(most, min(self.driven, most), self.source, self.factors)

    def tested(self, factors: Iterable[Factor]) -> "Estimate":
        known = self.factors.union(factors)
        driven = min((self.driven, *(factor.most * factor.scale for factor in known)))
        return replace(self, driven=driven, factors=known)

    def held_in(self, field: str) -> "Estimate":
        if (source := self.source) is None or field in source.fields:
            return self
        if source.is_presumed and not source.fields:
            return UNKNOWN.capped(self.bound)
        held = replace(self, source=replace(source, fields=(*source.fields, field)))
        return as_length(held, frozenset()) if len(source.fields) >= _MAX_FIELDS else held

    def via(self, step: TraceStep | None, name: str = "", unit: Key | None = None) -> "Estimate":
        if (source := self.source) is None:
            return self
        steps = (*source.steps, step) if step else source.steps
        units = (*source.units, unit) if unit and unit not in source.units else source.units
        onward = replace(source, steps=steps, name=name or source.name, units=units)
        return Estimate(self.bound, self.driven, onward, self.factors)


NOTHING = Estimate(0, 0)
UNKNOWN = Estimate(ANY, MODEST)


def strength(estimate: Estimate) -> tuple[int, int, int]:
    """Orders the ways to one value: the largest, and then the surest and shortest."""
    source = estimate.source
    if source is None or source.kind <= SourceKind.CONSTANT:
        # A sentinel, or a buffer that exists, is weak evidence however large it is.
        return min(estimate.driven.bit_length(), 20), bool(source), estimate.driven
    return min(estimate.driven.bit_length(), 33), 2, source.kind - len(source.steps)


def either(estimates: Sequence[Estimate]) -> Estimate:
    best = max(estimates, key=strength, default=NOTHING)
    # The limit of a clamp counts as driven by the value that is clamped.
    alike = (
        e.driven
        for e in estimates
        if e.driven <= best.driven + 1 or min(e.driven, best.driven) >> 33
    )
    bound = max((estimate.bound for estimate in estimates), default=0)
    source = best.source
    if source and source.kind is SourceKind.MEASURE:
        known = (estimate.source.dimensions for estimate in estimates if estimate.source)
        source = replace(source, dimensions=frozenset().union(*known))
    return Estimate(bound, max(alike, default=0), source, _common_factors(estimates))


def _common_factors(estimates: Sequence[Estimate]) -> frozenset[Factor]:
    """A product is limited only if each way to a large value has been through a test."""
    tested = [e.factors for e in estimates if e.factors or (e.source and e.driven > _SMALL_FACTOR)]
    return frozenset().union(*tested) if all(tested) else frozenset()


def product(factors: Sequence[Estimate]) -> Estimate:
    sources = [factor.source for factor in factors if factor.source]
    source = _cause(factors)
    bound, driven = math.prod(f.bound for f in factors), math.prod(f.driven for f in factors)
    tested = _tested_product(*factors) if len(factors) == 2 else frozenset()
    if source and len(sources) > 1 and all(s.kind is SourceKind.MEASURE for s in sources):
        if shared := functools.reduce(_multiplied, (other.dimensions for other in sources)):
            whole = Estimate(bound, driven, replace(source, dimensions=frozenset()))
            return as_length(whole.tested(tested), shared)
        source = replace(source, kind=SourceKind.MEASURES)
    return Estimate(bound, driven, source).tested(tested)


def _tested_product(left: Estimate, right: Estimate) -> frozenset[Factor]:
    joined = frozenset(
        a._replace(positions=a.positions | b.positions, scale=a.scale * b.scale)
        for a, b in itertools.product(left.factors, right.factors)
        if a.test == b.test and not a.positions & b.positions
    )
    return joined or _scaled(left, right.driven) | _scaled(right, left.driven)


def _scaled(estimate: Estimate, scale: int) -> frozenset[Factor]:
    factors = estimate.factors if scale <= _SMALL_FACTOR else ()
    return frozenset(factor._replace(scale=factor.scale * scale) for factor in factors)


def quotient(dividend: Estimate, divisor: int) -> Estimate:
    factors = frozenset(f._replace(scale=-(-f.scale // divisor)) for f in dividend.factors)
    return Estimate(dividend.bound // divisor, dividend.driven // divisor, dividend.source, factors)


def _multiplied(left: frozenset[Dimension], right: frozenset[Dimension]) -> frozenset[Dimension]:
    """The dimensions of each side that the size of some array multiplies by one of the other's."""
    found = set[Dimension]()
    spent = [{d[:2] for d in side if d.is_spent} for side in (left, right)]
    for a, b in itertools.product(left, right):
        if a.array == b.array and b[:2] not in spent[0] and a[:2] not in spent[1]:
            fork = len(os.path.commonprefix((a.position, b.position)))  # noqa: RUF071
            if {a.position[fork : fork + 1], b.position[fork : fork + 1]} == {"<", ">"}:
                found |= {a._replace(is_spent=True), b._replace(is_spent=True)}
    return frozenset(found)


def total(addends: Sequence[Estimate]) -> Estimate:
    bound, driven = sum(a.bound for a in addends), sum(a.driven for a in addends)
    # For n of 1 or more, n + k is at most n * (1 + k).
    largest = max(addends, key=lambda addend: addend.driven)
    return Estimate(bound, driven, _cause(addends), _scaled(largest, 1 + driven - largest.driven))


def _cause(parts: Sequence[Estimate]) -> ValueSource | None:
    """The source of the largest part. Constants alone are one only if nothing else took part."""
    variable = [p for p in parts if p.source and p.source.kind is not SourceKind.CONSTANT]
    if variable:
        return max(variable, key=strength).source
    return either(parts).source if all(p.bound == p.driven for p in parts) else None


def as_measure(estimate: Estimate) -> Estimate:
    source = estimate.source and replace(estimate.source, kind=SourceKind.MEASURE, is_size=True)
    return replace(estimate, source=source)


def as_length(estimate: Estimate, dimensions: frozenset[Dimension]) -> Estimate:
    """The same value, now known to be a dimension of arrays that exist in 32 bits."""
    source = estimate.source
    known = source and replace(
        source, kind=SourceKind.MEASURE, is_size=True, dimensions=source.dimensions | dimensions
    )
    return Estimate(estimate.bound, min(estimate.driven, LARGEST_BUFFER), known, estimate.factors)


def least(args: Sequence[Estimate]) -> Estimate:
    value, bound = args[0], min(arg.bound for arg in args)
    limits = args[1:]
    driven = min(value.driven, bound, *(limit.driven for limit in limits))
    least = Estimate(bound, driven, value.source).tested(f for arg in args for f in arg.factors)
    is_measured = any(a.source and a.source.kind is SourceKind.MEASURE for a in limits)
    return as_measure(least) if is_measured else least
