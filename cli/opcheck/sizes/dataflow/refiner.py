"""Narrows the constraints by the conditions on a path."""

from collections.abc import Callable, Sequence
from typing import Protocol

from opcheck.sizes.dataflow import intervals
from opcheck.sizes.dataflow.constraints import Bound, Constraints
from opcheck.sizes.dataflow.counters import runs_up_to
from opcheck.sizes.dataflow.intervals import Interval
from opcheck.sizes.dataflow.memory import array_of, is_variable
from opcheck.sizes.dataflow.values import (
    Branch,
    Computed,
    Condition,
    Cycle,
    GlobalAddress,
    LoopVariable,
    Merge,
    Phi,
    Symbolic,
    plain,
    root_of,
    split_product,
    steps_of,
    unextended,
)
from opcheck.sizes.ir.instructions import FLOAT, POINTER

NEGATED = {"eq": "ne", "ne": "eq"} | {
    sign + a: sign + b
    for sign in "su"
    for a, b in (("lt", "ge"), ("ge", "lt"), ("gt", "le"), ("le", "gt"))
}
_STEP = 4
_MAX_DEPTH = 12 * _STEP
_MAX_ARMS = 8
_MAX_NEWS = 32


def _swapped(predicate: str) -> str:
    return predicate if len(predicate) == 2 else predicate.translate(str.maketrans("lg", "gl"))


class ContradictionError(Exception):
    """The conditions cannot all hold."""


class RangeOracle(Protocol):
    """The part of `Ranges` that refining needs."""

    def at(self, path: Branch) -> Constraints | None: ...
    def of(self, value: Symbolic, known: Constraints) -> Interval: ...
    def product(self, values: Sequence[Symbolic], known: Constraints) -> int: ...
    def on_arm(
        self, value: Symbolic, arm: Branch, merge: Merge, known: Constraints
    ) -> Interval | None: ...


class Refiner:
    """Adds to a copy of `known`. Raises ContradictionError if what it is told cannot be so."""

    def __init__(self, ranges: RangeOracle, known: Constraints, depth: int = 0) -> None:
        self._ranges = ranges
        self.known = Constraints(known)
        self._depth = depth

    def step(self, step: Branch) -> None:
        if isinstance(step.fact, Symbolic):
            self.bound(step.fact, (int(step.truth), int(step.truth)))
        elif isinstance(step.fact, Merge):
            self.one_of([self._ranges.at(arm) for arm in step.fact.arms])
        elif isinstance(step.fact, Cycle):
            self._finish(step.fact)

    def _of(self, value: Symbolic) -> Interval:
        return self._ranges.of(value, self.known)

    def bound(self, value: Symbolic, interval: Interval | None) -> None:
        value = plain(value)
        if value.bits <= 0:
            return
        before = self._of(value)
        after = interval and intervals.meet(before, interval, value.bits)
        if after is None:
            raise ContradictionError
        if value.op == "const" or (after == before and value.bits > 1):
            return
        earlier = self.known.bound(value)
        self.known.set_bound(Bound(value, after, earlier.ceiling if earlier else None))
        if self._depth < _MAX_DEPTH:
            # A flag that gathers many tests, as in `failed = failed || ...`, is cheap to follow.
            cost = 1 if value.bits <= 8 else _STEP
            self._depth += cost
            self._bound_operands(value, after)
            self._depth -= cost

    def not_null(self, pointer: Symbolic) -> None:
        """A function that gives a pointer refuses its arguments by returning null."""
        pointer = plain(pointer)
        if pointer.op == "call":
            self.known.set_bound(Bound(pointer, (1, 1)))
        elif type(pointer) is Phi and self._depth < _MAX_DEPTH:
            arms = zip(pointer.args, pointer.merge.arms, strict=True)
            taken = [(value, arm) for value, arm in arms if plain(value).op != "const"]
            if 0 < len(taken) < len(pointer.args):
                self._take(taken, pointer.merge, Refiner.not_null)

    def null(self, pointer: Symbolic) -> None:
        """A check gives null if it passes. Otherwise it gives a message, fixed or newly made."""
        pointer = plain(pointer)
        if pointer.op == "call":
            self.known.set_bound(Bound(pointer, (0, 0)))
        elif type(pointer) is Phi and self._depth < _MAX_DEPTH:
            arms = list(zip(map(plain, pointer.args), pointer.merge.arms, strict=True))
            is_made = sorted(value.op for value, _ in arms) == ["call", "const"]
            taken = [
                (value, arm)
                for value, arm in arms
                if type(value) is not GlobalAddress and not (is_made and value.op == "call")
            ]
            if 0 < len(taken) < len(arms):
                self._take(taken, pointer.merge, Refiner.null)

    def _bound_operands(self, value: Symbolic, interval: Interval) -> None:
        op, bits, (low, high) = value.op, value.bits, interval
        if type(value) is Condition:
            if low == high:
                self._compare(value.predicate if low else NEGATED[value.predicate], *value.args)
        elif type(value) is Phi:
            self._choose(value, interval)
        elif op in ("zext", "sext"):
            self.bound(value.args[0], intervals.wrap(low, high, value.args[0].bits))
        elif op == "trunc":
            source = value.args[0]
            least, most = self._of(source)
            if most - least < 1 << bits:
                self.bound(source, _within(interval, (least, most), bits))
        elif op == "fpcast":
            self.bound(value.args[0], interval)
        elif op == "overflow" and type(value) is Computed:
            if high == 0:
                self._stays_exact(value.args[0], signed=value.signed)
        elif op == "abs":
            if low >= 0:
                self.bound(value.args[0], (-high, high))
        elif len(value.args) == 2 and op != "loop":
            self._invert(value, interval)

    def _invert(self, value: Symbolic, interval: Interval) -> None:
        op, bits, (low, high), (a, b) = value.op, value.bits, interval, value.args
        if a.op == "const" and op in ("add", "mul", "and", "or", "xor"):
            a, b = b, a
        least, most = self._of(b)
        top = intervals.unsigned(interval, bits)[1]
        if op in ("add", "sub") and least == most:
            shift = -least if op == "add" else least
            self.bound(a, intervals.wrap(low + shift, high + shift, bits))
        elif op == "mul" and low == high == 0:
            self.known.set_limit("mul", split_product([value])[1], 0)
        elif op == "mul" and bits == 32 and self._is_exact(value):
            self._bound_product([value], top)
        elif op in ("add", "mul") and bits >= 64 and 0 <= high < 1 << 62:
            # Sizes are not negative, and are not taken to wrap 64 bits.
            if op == "mul" and not self._hides_wrap(value):
                self._bound_product([value], high)
            if op == "add":
                self._at_most(a, high)
                self._at_most(b, high)
                self.known.set_limit("add", (unextended(a), unextended(b)), high)
        elif op in ("udiv", "sdiv", "lshr", "ashr") and least == most and 0 < most < 1 << 62:
            scale = most if "div" in op else 1 << min(most, bits)
            low, high = intervals.unsigned(interval, bits) if op in ("udiv", "lshr") else interval
            floor = low * scale - (scale - 1 if op == "sdiv" and low <= 0 else 0)
            self.bound(a, intervals.wrap(floor, high * scale + scale - 1, bits))
        elif op in ("urem", "srem") and low == high == 0 and self._least(a) > 0:
            self._note_below(unextended(b), unextended(a), strict=False)  # A divisor is no larger.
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

    def _at_most(self, value: Symbolic, limit: int) -> None:
        low, high = intervals.signed(self._of(value), value.bits)
        if low <= limit < high:
            self.bound(value, (low, limit))

    def _compare(self, predicate: str, a: Symbolic, b: Symbolic) -> None:
        if a.bits == POINTER and predicate in ("eq", "ne") and b.op == "const":
            (self.not_null if predicate == "ne" else self.null)(a)
        if a.bits <= 0:
            return
        for left, relation, right in ((a, predicate, b), (b, _swapped(predicate), a)):
            other = self._of(right)
            if relation == "eq" and _is_same_but_wider(unextended(left), unextended(right)):
                self._stays_exact(unextended(left), signed=False)
            if a.bits == FLOAT and relation[1] != "l":
                continue  # Constants are rounded up, so a lower bound could be false.
            if relation != "ne":
                self.bound(left, intervals.satisfying(relation, other, left.bits))
            elif other == (0, 0) and unextended(left).op in ("call", "add") and left.bits > 1:
                # This says that n + 1 did not wrap, or which way a check in another file went.
                self.bound(left, (1, (1 << left.bits) - 1))
            elif other == (-1, -1) and left.bits == 32 and self._of(left) == intervals.full(32):
                self.bound(left, (0, (1 << 32) - 2))
            elif other[0] == other[1]:
                self.bound(left, intervals.without(self._of(left), other[0], left.bits))
            self._compare_quotient(left, relation, unextended(right))
            if (relation[1] == "l" or relation == "eq") and left.bits >= 32:
                self._note_below(unextended(left), unextended(right), strict=relation[-1] == "t")

    def _note_below(self, small: Symbolic, large: Symbolic, *, strict: bool) -> None:
        """Record what small <= large says about their sums and differences."""
        if small.op == "const" or large.op == "const":
            return
        if not runs_up_to(large, small):
            self._set_ceiling(small, large)
        if large.op not in ("add", "sub"):
            return
        a, b = map(unextended, large.args)
        if large.op == "sub":
            # small <= a - b bounds small + b, provided that a - b did not wrap below zero.
            most, below = self._most(large.args[0]), self.known.bound(b)
            if self._most(large.args[1]) <= self._least(large.args[0]) or (
                below and below.ceiling and below.ceiling.key == a.key
            ):
                self.known.set_limit("add", (small, b), most - strict)
        elif small.key in (a.key, b.key):
            # a <= a + b is the test that an unsigned sum did not wrap.
            if type(large) is Computed and not large.signed:
                self._stays_exact(large, signed=False)
        elif large.bits == 64:
            for term, rest in ((a, large.args[1]), (b, large.args[0])):
                self.known.set_limit("sub", (small, term), self._most(rest) - strict, rest)

    def _set_ceiling(self, small: Symbolic, large: Symbolic) -> None:
        """A 64-bit sum is taken not to wrap, so each of its terms is as small."""
        terms = map(unextended, small.args) if small.op == "add" and small.bits == 64 else ()
        for value in (small, *(term for term in terms if term.op != "const")):
            bound = self.known.bound(value) or Bound(value, intervals.full(value.bits))
            self.known.set_bound(Bound(value, bound.interval, large))

    def _most(self, value: Symbolic) -> int:
        return intervals.magnitude(self._of(value), value.bits)

    def _least(self, value: Symbolic) -> int:
        return intervals.unsigned(self._of(value), value.bits)[0]

    def _compare_quotient(self, left: Symbolic, relation: str, quotient: Symbolic) -> None:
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

    def _stays_exact(self, result: Symbolic, *, signed: bool) -> None:
        limit = (1 << result.bits - signed) - 1
        if result.op == "mul" and not self._hides_wrap(result):
            self._bound_product(result.args, limit)
        elif result.op == "add":
            self.known.set_limit("add", [unextended(arg) for arg in result.args], limit)

    def _is_exact(self, product: Symbolic) -> bool:
        """Whether an earlier test has shown that a 32-bit product does not wrap."""
        limit = self.known.limit("mul", split_product([product])[1])
        return limit is not None and not self._ranges.product(product.args, self.known) >> 32

    def _hides_wrap(self, product: Symbolic) -> bool:
        """Whether a factor is itself a product that may have wrapped."""
        inner = (term for term in map(unextended, product.args) if term.op == "mul")
        return any(
            self._ranges.product(term.args, self.known) >> 32
            if term.bits == 32
            else self._hides_wrap(term)
            for term in inner
        )

    def _bound_product(self, values: Sequence[Symbolic], limit: int) -> None:
        coefficient, variables = split_product(values)
        if not coefficient or not variables or limit < 0:
            return
        limit //= coefficient
        self.known.set_limit("mul", variables, limit)
        for variable in variables:
            # A factor can exceed its product only beside a zero, and then the array is empty.
            if limit < 1 << variable.bits - 1:
                self._at_most(variable, limit)

    def _choose(self, phi: Phi, interval: Interval) -> None:
        """Only the arms that can give such a value were taken, so what they tested holds."""
        if sum(value.op != "const" for value in phi.args) > _MAX_ARMS:
            return
        possible = [
            (value, arm)
            for value, arm in zip(phi.args, phi.merge.arms, strict=True)
            if (known := self._ranges.on_arm(value, arm, phi.merge, self.known))
            and intervals.meet(known, interval, phi.bits)
        ]
        if not (len(possible) == len(phi.args) > 1 and phi.bits > 1):
            self._take(possible, phi.merge, lambda refiner, value: refiner.bound(value, interval))

    def _take(
        self,
        arms: Sequence[tuple[Symbolic, Branch]],
        merge: Merge,
        tell: Callable[["Refiner", Symbolic], None],
    ) -> None:
        """One of `arms` was taken. `tell` adds what is known of the value that it gives."""
        if len(arms) > _MAX_ARMS:
            return
        outcomes: list[Constraints] = []
        for value, arm in arms:
            refiner = Refiner(self._ranges, self.known, self._depth + (len(arms) > 1) * 3 * _STEP)
            try:
                for step in arm.since(merge.base):
                    refiner.step(step)
                tell(refiner, value)
            except ContradictionError:
                continue
            outcomes.append(refiner.known)
        if len(outcomes) == 1:
            self.known = outcomes[0]
        else:
            self.one_of(outcomes)

    def one_of(self, outcomes: Sequence[Constraints | None]) -> None:
        possible = [outcome for outcome in outcomes if outcome is not None]
        if not possible:
            raise ContradictionError
        known, ranges = self.known, self._ranges
        # With many arms, only what the first one bounds is worth looking up in the rest.
        asked = possible if len(possible) <= _MAX_ARMS else possible[:1]
        news = {
            b.value.key: b.value
            for arm in asked
            for b in arm.bounds_beyond(known)
            if b.value.bits > 1
        }
        for value in list(news.values())[-_MAX_NEWS:]:
            hull = intervals.hull([ranges.of(value, arm) for arm in possible], value.bits)
            before = known.bound(value) or Bound(value, intervals.full(value.bits))
            after = intervals.meet(before.interval, hull, value.bits)
            if after and after != before.interval:
                known.set_bound(Bound(value, after, before.ceiling))
        for arm in asked:
            for key, relation in arm.relations.items():
                if known.relations.get(key) is not relation:
                    limits = [self._limit(key[0], relation.operands, other) for other in possible]
                    known.set_limit(key[0], relation.operands, max(limits))
        for array, interval in possible[0].arrays.items():
            if all(arm.arrays.get(array) == interval for arm in possible):
                known.set_array(array, interval)

    def _limit(self, op: str, operands: Sequence[Symbolic], known: Constraints) -> int:
        if op == "mul":
            return self._ranges.product(operands, known)
        limit = known.limit(op, operands)
        return 1 << FLOAT if limit is None else limit

    def _finish(self, cycle: Cycle) -> None:
        """A loop that tests each element, and runs to its end, has tested them all."""
        elements = [element for element in cycle.elements if _moves(element.address, cycle)]
        if not elements:
            return
        rounds = [known for path in cycle.back_edges if (known := self._ranges.at(path))]
        for element in elements:
            bounds = [bound.interval for known in rounds if (bound := known.bound(element))]
            if bounds and len(bounds) == len(rounds):
                array = (element.bits, array_of(element.address))
                self.known.set_array(array, intervals.hull(bounds, element.bits))


def _moves(address: Symbolic, cycle: Cycle) -> bool:
    root = root_of(address)
    walks = type(root) is LoopVariable and root.cycle is cycle and len(root.args) > 1
    return walks or any(map(is_variable, steps_of(address)))


def _keys(values: Sequence[Symbolic]) -> tuple[int, list[int]]:
    coefficient, variables = split_product(values)
    return coefficient, [variable.key for variable in variables]


def _is_same_but_wider(narrow: Symbolic, wide: Symbolic) -> bool:
    """As in the test `n * size != (double)n * size`."""
    are_products = narrow.op == wide.op == "mul" and narrow.bits == 32 < wide.bits
    return are_products and _keys([narrow]) == _keys([wide])


def _within(residues: Interval, window: Interval, bits: int) -> Interval | None:
    """The members of `window` whose low `bits` are in `residues`."""
    size = 1 << bits
    first = (window[0] - residues[1] + size - 1) // size * size
    last = (window[1] - residues[0]) // size * size
    low, high = max(window[0], residues[0] + first), min(window[1], residues[1] + last)
    return (low, high) if low <= high else None
