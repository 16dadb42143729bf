"""What the conditions on a path say about the values in them."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

from opcheck.sizes.analysis import intervals
from opcheck.sizes.analysis.intervals import Interval
from opcheck.sizes.analysis.memory import array_of, is_variable, root_of, steps_of
from opcheck.sizes.analysis.values import Cycle, Merge, Path, Value, factors, plain, unextended

if TYPE_CHECKING:
    from opcheck.sizes.analysis.ranges import Ranges

NEGATED = {"eq": "ne", "ne": "eq"} | {
    sign + a: sign + b
    for sign in "su"
    for a, b in (("lt", "ge"), ("ge", "lt"), ("gt", "le"), ("le", "gt"))
}
_MAX_DEPTH = 12
_MAX_ARMS = 8


def _swapped(predicate: str) -> str:
    return predicate if len(predicate) == 2 else predicate.translate(str.maketrans("lg", "gl"))


class ContradictionError(Exception):
    """The conditions cannot all hold."""


class Facts:
    """Bounds that hold at one point. Copy before adding to them."""

    __slots__ = ("arrays", "bounds", "cache", "products")

    def __init__(self, other: "Facts | None" = None) -> None:
        self.bounds: dict[int, tuple[Value, Interval]] = dict(other.bounds) if other else {}
        self.products: dict[tuple[int, ...], tuple[Sequence[Value], int]] = (
            other.products if other else {}
        )
        """The most that a product can be, by the sorted keys of its variable factors."""
        self.arrays: dict[Hashable, Interval] = other.arrays if other else {}
        """Bounds on every element."""
        self.cache: dict[tuple[Value, bool], Interval] = {}


def split_product(values: Iterable[Value]) -> tuple[int, list[Value]]:
    """The constant coefficient and the variable factors of the product of `values`."""
    coefficient, variables = 1, []
    for factor in (factor for value in values for factor in factors(value)):
        if factor.op == "const":
            coefficient *= abs(factor.detail)
        else:
            variables.append(factor)
    return coefficient, sorted(variables, key=lambda value: value.key)


class Learner:
    """Adds to `facts`. Raises ContradictionError if what it is told cannot be so."""

    def __init__(self, ranges: "Ranges", facts: Facts, depth: int = 0) -> None:
        self._ranges = ranges
        self.facts = Facts(facts)
        self._depth = depth

    def step(self, step: Path) -> None:
        if isinstance(step.fact, Value):
            self.bound(step.fact, (int(step.truth), int(step.truth)))
        elif isinstance(step.fact, Merge):
            self.one_of([self._ranges.facts(arm) for arm in step.fact.arms])
        elif isinstance(step.fact, Cycle):
            self._finish(step.fact)

    def _of(self, value: Value) -> Interval:
        return self._ranges.of(value, self.facts)

    def bound(self, value: Value, interval: Interval | None) -> None:
        value = plain(value)
        if value.bits <= 0:
            return
        before = self._of(value)
        after = interval and intervals.meet(before, interval, value.bits)
        if after is None:
            raise ContradictionError
        if value.op == "const" or (after == before and value.bits > 1):
            return
        self.facts.bounds[value.key] = value, after
        self.facts.cache.clear()
        if self._depth < _MAX_DEPTH:
            self._depth += 1
            self._bound_operands(value, after)
            self._depth -= 1

    def _bound_operands(self, value: Value, interval: Interval) -> None:
        op, bits, (low, high) = value.op, value.bits, interval
        if op == "icmp":
            if low == high:
                self._compare(value.detail if low else NEGATED[value.detail], *value.args)
        elif op == "phi":
            self._choose(value, interval)
        elif op in ("zext", "sext"):
            self.bound(value.args[0], intervals.wrap(low, high, value.args[0].bits))
        elif op == "trunc":
            source = value.args[0]
            least, most = self._of(source)
            if most - least < 1 << bits:
                self.bound(source, _within(interval, (least, most), bits))
        elif op == "overflow":
            if high == 0:
                self._stays_exact(value.args[0], signed=value.detail)
        elif op == "abs":
            if low >= 0:
                self.bound(value.args[0], (-high, high))
        elif len(value.args) == 2 and op != "loop":
            self._invert(value, interval)

    def _invert(self, value: Value, interval: Interval) -> None:
        op, bits, (low, high), (a, b) = value.op, value.bits, interval, value.args
        if a.op == "const" and op in ("add", "mul", "and", "or", "xor"):
            a, b = b, a
        least, most = self._of(b)
        top = intervals.unsigned(interval, bits)[1]
        if op in ("add", "sub") and least == most:
            shift = -least if op == "add" else least
            self.bound(a, intervals.wrap(low + shift, high + shift, bits))
        elif op in ("add", "mul") and bits >= 64 and 0 <= high < 1 << 62:
            # Sizes are not negative, and are not taken to wrap 64 bits.
            if op == "mul" and not self._hides_wrap(value):
                self._bound_product([value], high)
            for term in (a, b) if op == "add" else ():
                self._at_most(term, high)
        elif op in ("udiv", "sdiv", "lshr", "ashr") and least == most and 0 < most < 1 << 62:
            scale = most if "div" in op else 1 << min(most, bits)
            low, high = intervals.unsigned(interval, bits) if op in ("udiv", "lshr") else interval
            floor = low * scale - (scale - 1 if op == "sdiv" and low <= 0 else 0)
            self.bound(a, intervals.wrap(floor, high * scale + scale - 1, bits))
        elif op == "or" and top < (1 << bits) - 1:
            self.bound(a, intervals.wrap(0, top, bits))
            self.bound(b, intervals.wrap(0, top, bits))
        elif op == "xor" and least == most and low == high:
            self.bound(a, intervals.wrap(low ^ least, low ^ least, bits))
        elif op == "and" and bits == 1 and low == 1:
            self.bound(a, (1, 1))
            self.bound(b, (1, 1))
        elif op == "and" and least == most < 0 and top == 0:
            self.bound(a, (0, ~least))

    def _at_most(self, value: Value, limit: int) -> None:
        low, high = intervals.signed(self._of(value), value.bits)
        if low <= limit < high:
            self.bound(value, (low, limit))

    def _compare(self, predicate: str, a: Value, b: Value) -> None:
        if a.bits <= 0:
            return
        for left, relation, right in ((a, predicate, b), (b, _swapped(predicate), a)):
            other = self._of(right)
            if relation != "ne":
                self.bound(left, intervals.satisfying(relation, other, left.bits))
            elif other[0] == other[1]:
                self.bound(left, intervals.without(self._of(left), other[0], left.bits))
            self._compare_quotient(left, relation, unextended(right))

    def _compare_quotient(self, left: Value, relation: str, quotient: Value) -> None:
        """a <= limit / b bounds a * b, and so does a == a * b / b."""
        divisors, dividend = [], quotient
        while dividend.op in ("udiv", "sdiv"):
            divisors.append(dividend.args[1])
            dividend = plain(dividend.args[0])
        if not divisors or relation == "ne" or relation[1] == "g":
            return
        if relation == "eq" and dividend.op == "mul":
            if _keys([dividend]) == _keys([left, *divisors]):
                self._stays_exact(dividend, signed=quotient.op == "sdiv")
            return
        reading = intervals.signed if quotient.op == "sdiv" else intervals.unsigned
        self._bound_product([left, *divisors], reading(self._of(dividend), dividend.bits)[1])

    def _stays_exact(self, result: Value, *, signed: bool) -> None:
        limit = (1 << result.bits - signed) - 1
        if result.op == "mul" and not self._hides_wrap(result):
            self._bound_product(result.args, limit)

    def _hides_wrap(self, product: Value) -> bool:
        """Whether a factor is itself a product that may have wrapped."""
        inner = (term for term in map(unextended, product.args) if term.op == "mul")
        return any(
            self._ranges.product(term.args, self.facts) >> 32
            if term.bits == 32
            else self._hides_wrap(term)
            for term in inner
        )

    def _bound_product(self, values: Sequence[Value], limit: int) -> None:
        coefficient, variables = split_product(values)
        if not coefficient or not variables or limit < 0:
            return
        limit //= coefficient
        key = tuple(variable.key for variable in variables)
        if key not in self.facts.products or limit < self.facts.products[key][1]:
            self.facts.products = {**self.facts.products, key: (variables, limit)}
            self.facts.cache.clear()
        for variable in variables:
            # A factor can exceed its product only beside a zero, and then the array is empty.
            if limit < 1 << variable.bits - 1:
                self._at_most(variable, limit)

    def _choose(self, phi: Value, interval: Interval) -> None:
        """Only the arms that can give such a value were taken, so what they tested holds."""
        if len(phi.args) > _MAX_ARMS:
            return
        possible = [
            (value, arm)
            for value, arm in zip(phi.args, phi.detail.arms, strict=True)
            if (known := self._ranges.on_arm(value, arm, phi.detail, self.facts))
            and intervals.meet(known, interval, phi.bits)
        ]
        if len(possible) == len(phi.args) > 1 and phi.bits > 1:
            return
        outcomes: list[Facts | None] = []
        for value, arm in possible:
            learner = Learner(self._ranges, self.facts, self._depth + (len(possible) > 1) * 2)
            try:
                for step in arm.since(phi.detail.base):
                    learner.step(step)
                learner.bound(value, interval)
            except ContradictionError:
                continue
            outcomes.append(learner.facts)
        self.one_of(outcomes)

    def one_of(self, outcomes: Sequence[Facts | None]) -> None:
        possible = [facts for facts in outcomes if facts is not None]
        if not possible:
            raise ContradictionError
        known, ranges = self.facts, self._ranges
        news = {
            key: entry[0]
            for facts in possible[:_MAX_ARMS]
            for key, entry in facts.bounds.items()
            if known.bounds.get(key) is not entry
        }
        for key, value in news.items():
            hull = ranges.hull([ranges.of(value, facts) for facts in possible], value.bits)
            before = known.bounds[key][1] if key in known.bounds else intervals.full(value.bits)
            if (after := intervals.meet(before, hull, value.bits)) and after != before:
                known.bounds[key] = value, after
        for facts in possible:
            for product, (variables, _) in facts.products.items():
                if known.products.get(product) is not facts.products[product]:
                    limit = max(ranges.product(variables, other) for other in possible)
                    if product not in known.products or limit < known.products[product][1]:
                        known.products = {**known.products, product: (variables, limit)}
        shared = {
            a: b
            for a, b in possible[0].arrays.items()
            if all(f.arrays.get(a) == b for f in possible)
        }
        known.arrays = {**known.arrays, **shared}
        known.cache.clear()

    def _finish(self, cycle: Cycle) -> None:
        """A loop that tests each element, and runs to its end, has tested them all."""
        elements = [element for element in cycle.elements if _moves(element.detail, cycle)]
        if not elements:
            return
        rounds = [facts for path in cycle.back_edges if (facts := self._ranges.facts(path))]
        for element in elements:
            if rounds and all(element.key in facts.bounds for facts in rounds):
                hull = self._ranges.hull([f.bounds[element.key][1] for f in rounds], element.bits)
                array = (element.bits, array_of(element.detail))
                self.facts.arrays = {**self.facts.arrays, array: hull}


def _moves(address: Value, cycle: Cycle) -> bool:
    root = root_of(address)
    walks = root.op == "loop" and root.detail is cycle and len(root.args) > 1
    return walks or any(map(is_variable, steps_of(address)))


def _keys(values: Sequence[Value]) -> tuple[int, list[int]]:
    coefficient, variables = split_product(values)
    return coefficient, [variable.key for variable in variables]


def _within(residues: Interval, window: Interval, bits: int) -> Interval | None:
    """The members of `window` whose low `bits` are in `residues`."""
    size = 1 << bits
    first = (window[0] - residues[1] + size - 1) // size * size
    last = (window[1] - residues[0]) // size * size
    low, high = max(window[0], residues[0] + first), min(window[1], residues[1] + last)
    return (low, high) if low <= high else None
