"""What is known to hold at one point of a function."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opcheck.sizes.dataflow.intervals import Interval
from opcheck.sizes.dataflow.values import Symbolic, key_bit, unextended
from opcheck.sizes.summaries import Factor

_BUCKETS = 32
_MAX_RELATIONS = 48
_MAX_LOOKBACK = 32


class Bound(NamedTuple):
    value: Symbolic
    interval: Interval
    ceiling: Symbolic | None = None
    """A value that it is known not to exceed."""


class Relation(NamedTuple):
    """An upper limit on the exact sum, difference or product of some values."""

    operands: Sequence[Symbolic]
    most: int
    ceiling: Symbolic | None = None
    """A value that the result is known not to exceed."""


RelationKey = tuple[str, tuple[int, ...]]
"""The operation, and the keys of its operands."""


@dataclass(frozen=True, slots=True, eq=False)
class Revision:
    """One change to the constraints. It also stands for all the changes before it."""

    support: int
    """The values that it affects, as in `Symbolic.support`."""
    previous: "Revision | None"


class Constraints:
    """Copy before adding to them. Copies share the buckets of bounds that neither has changed."""

    __slots__ = ("_buckets", "_latest", "arrays", "relations")

    def __init__(self, other: "Constraints | None" = None) -> None:
        self._buckets: list[dict[int, Bound]] = list(other._buckets) if other else [{}] * _BUCKETS
        self.relations: dict[RelationKey, Relation] = other.relations if other else {}
        self.arrays: dict[Hashable, Interval] = other.arrays if other else {}
        """Bounds on every element."""
        self._latest: Revision | None = other._latest if other else None

    def revision(self, value: Symbolic) -> Revision | None:
        """The last change that can affect `value`. Its range is the same wherever this is."""
        revision, support = self._latest, value.support
        for _ in range(_MAX_LOOKBACK):
            if revision is None or revision.support & support:
                break
            revision = revision.previous
        return revision

    def set_array(self, array: Hashable, interval: Interval) -> None:
        if self.arrays.get(array) != interval:
            self.arrays = {**dict(list(self.arrays.items())[-_MAX_RELATIONS:]), array: interval}
            self._latest = Revision(-1, self._latest)

    def bound(self, value: Symbolic) -> Bound | None:
        return self._buckets[value.key % _BUCKETS].get(value.key)

    def set_bound(self, bound: Bound) -> None:
        key = bound.value.key
        self._buckets[key % _BUCKETS] = {**self._buckets[key % _BUCKETS], key: bound}
        self._latest = Revision(key_bit(key), self._latest)

    def bounds_beyond(self, other: "Constraints") -> Iterator[Bound]:
        """The bounds that were not copied from `other`."""
        for own, theirs in zip(self._buckets, other._buckets, strict=True):
            if own is not theirs:
                yield from (bound for key, bound in own.items() if theirs.get(key) is not bound)

    def relation(self, op: str, operands: Sequence[Symbolic]) -> Relation | None:
        return self.relations.get(_key(op, operands)) if self.relations else None

    def limit(self, op: str, operands: Sequence[Symbolic]) -> int | None:
        known = self.relation(op, operands)
        return known.most if known else None

    def factors(self, value: Symbolic, owner: str) -> tuple[Factor, ...]:
        """The part of `value` in each product that the function `owner` has limited to 32 bits."""
        key = unextended(value).key
        return tuple(
            Factor(f"{owner} {len(keys)} {relation.most}", 1 << keys.index(key), relation.most)
            for (op, keys), relation in self.relations.items()
            if op == "mul" and len(keys) > 1 and key in keys and relation.most < 1 << 32
        )

    def addends(self, value: Symbolic, owner: str) -> tuple[Factor, ...]:
        """The same for sums. Each addend is given half the limit, so that two of them fit."""
        key = unextended(value).key
        return tuple(
            Factor(f"{owner} sum", 1, relation.most // 2)
            for (op, keys), relation in self.relations.items()
            if op == "add" and key in keys and relation.most < 1 << 32
        )

    def set_limit(
        self, op: str, operands: Sequence[Symbolic], most: int, ceiling: Symbolic | None = None
    ) -> None:
        known = self.limit(op, operands)
        if known is None or most < known:
            newest = list(self.relations.items())[-_MAX_RELATIONS:]
            relation = Relation(operands, most, ceiling)
            self.relations = {**dict(newest), _key(op, operands): relation}
            self._latest = Revision(sum({key_bit(v.key) for v in operands}), self._latest)


def _key(op: str, operands: Sequence[Symbolic]) -> RelationKey:
    keys = [operand.key for operand in operands]
    return op, tuple(keys if op == "sub" else sorted(keys))
