"""Bounds on one function's values, worked out on demand under the conditions that lead to them."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence

from opcheck.sizes.dataflow import intervals
from opcheck.sizes.dataflow.algebra import ceiling_of, division_by, remainder_divisor
from opcheck.sizes.dataflow.constraints import Constraints, Revision
from opcheck.sizes.dataflow.counters import steps
from opcheck.sizes.dataflow.executions import CallResult, Execution
from opcheck.sizes.dataflow.intervals import Interval
from opcheck.sizes.dataflow.library import CallRole
from opcheck.sizes.dataflow.memory import array_of
from opcheck.sizes.dataflow.refiner import ContradictionError, Refiner
from opcheck.sizes.dataflow.values import (
    ARM_STEPS,
    Branch,
    Computed,
    Condition,
    Constant,
    GlobalAddress,
    Loaded,
    LoopVariable,
    Merge,
    Phi,
    Symbolic,
    ancestry,
    global_in,
    number_of,
    plain,
    root_of,
    split_product,
    unextended,
)
from opcheck.sizes.ir.instructions import ARITHMETIC, FLOAT, POINTER

_MAX_DEPTH = 48
_MAX_CASES = 6
_FUEL = 20_000
"""After so many ranges in one function, later conditions are no longer applied through merges."""
_MAX_MERGES = 2
"""How many merges back a later condition is applied. Each one more multiplies the work."""
_INVERTIBLE = ARITHMETIC | {"zext", "sext", "trunc", "fpcast", "abs", "mark", "phi"}


def _tested_keys(conditions: Sequence[Condition]) -> set[int]:
    """The keys of all that the conditions can bound. A test of an error code bounds no size."""
    keys: set[int] = set()
    for condition in conditions:
        first, second = condition.args
        is_status = condition.predicate in ("eq", "ne") and number_of(second) == 0
        if not is_status or plain(first).op in ARITHMETIC:
            for side in condition.args:
                keys.update(v.key for v in ancestry(side, _INVERTIBLE, 24) if v.op != "const")
    return keys


class Ranges:
    def __init__(self, execution: Execution) -> None:
        self._module = execution.frame.function.module
        self._tested = _tested_keys(execution.conditions)
        self._tested_arrays = {
            array_of(load.address) for load in execution.loads if load.key in self._tested
        }
        self._free: dict[Symbolic, bool] = {}
        self._constraints: dict[Branch, Constraints | None] = {}
        self._loops: dict[LoopVariable, Interval] = {}
        self._intervals: dict[tuple[Symbolic, Revision | None, bool, bool], Interval] = {}
        self._open_loops = 0
        """While a loop's range is being worked out, the ranges that use it are provisional."""
        self._depth = 0
        self._merges = 0
        self._fuel = _FUEL
        self._refining = False
        """A loop's bounds rest on the conditions in it, so those must not wait for its bounds."""

    def is_free(self, value: Symbolic, depth: int = 0) -> bool:
        """Whether no condition bears on `value`, so that its range is the same on every path."""
        if value not in self._free:
            # An element of a local array stands for the values in it.
            writer = value.writer if type(value) is Loaded else None
            args = writer.args if writer and writer.op == "phi" else value.args
            self._free[value] = (
                value.key not in self._tested
                and not (type(value) is Loaded and array_of(value.address) in self._tested_arrays)
                and value.op != "loop"
                and value.bits > 1
                and depth < _MAX_DEPTH
                and all(arg.op == "const" or self.is_free(arg, depth + 1) for arg in args)
            )
        return self._free[value]

    def at(self, path: Branch) -> Constraints | None:
        """None if the path cannot be taken."""
        chain = []
        step: Branch | None = path
        while step is not None and step not in self._constraints:
            chain.append(step)
            step = step.parent
        known = self._constraints[step] if step else Constraints()
        for step in reversed(chain):
            if step not in self._constraints:
                self._constraints[step] = known  # A placeholder that stops recursion.
                outer, self._refining = self._refining, True
                self._constraints[step] = known and self._extend(known, [step])
                self._refining = outer
            known = self._constraints[step]
        return known

    def _extend(self, known: Constraints, chain: Sequence[Branch]) -> Constraints | None:
        refiner = Refiner(self, known)
        try:
            for step in chain:
                refiner.step(step)
        except ContradictionError:
            return None
        return refiner.known

    def by_sign(self, value: Symbolic, known: Constraints) -> list[Constraints | None]:
        """What follows if `value` is negative, zero or positive. None where it cannot be.

        No value at all counts as zero, and a pointer that is not null as positive.
        """
        if value.bits == POINTER:
            ways = (Refiner.null, Refiner.not_null)
            return [None, *(self._given(known, functools.partial(w, pointer=value)) for w in ways)]
        low, high = intervals.full(max(value.bits, 1))
        signs = ((low, -1) if low else None, (0, 0), (1, high) if value.bits else None)
        tells = (s and functools.partial(Refiner.bound, value=value, interval=s) for s in signs)
        return [self._given(known, tell) if tell else None for tell in tells]

    def _given(self, known: Constraints, tell: Callable[[Refiner], None]) -> Constraints | None:
        refiner = Refiner(self, known)
        try:
            tell(refiner)
        except ContradictionError:
            return None
        return refiner.known

    def holds(self, path: Branch, claim: Callable[[Constraints], bool]) -> bool:
        """Tries harder than `at`: the last conditions once more, and then case by case."""
        known = self.at(path)
        if known is None or claim(known):
            return True
        chain = path.since(None, limit=4 * _MAX_CASES)
        known = self._extend(known, [step for step in chain if isinstance(step.fact, Symbolic)])
        if known is None or claim(known):
            return True
        for merge in [step.fact for step in chain if isinstance(step.fact, Merge)][-_MAX_CASES:]:
            cases = (self._extend(known, arm.since(merge.base)) for arm in merge.arms)
            if len(merge.arms) <= _MAX_CASES and all(c is None or claim(c) for c in cases):
                return True
        return False

    def of(self, value: Symbolic, known: Constraints) -> Interval:
        if type(value) is Constant:
            return value.number, value.number
        key = (value, known.revision(value), self._refining, self._open_loops > 0)
        interval = self._intervals.get(key)
        if interval is not None:
            return interval
        if self._depth > _MAX_DEPTH:
            return intervals.full(value.bits)
        self._depth += 1
        self._fuel -= 1
        interval = self._compute(value, known)
        self._depth -= 1
        if bound := known.bound(value):
            interval = intervals.meet(interval, bound.interval, value.bits) or bound.interval
        self._intervals[key] = interval
        return interval

    def most(self, value: Symbolic, known: Constraints, *, signed: bool = False) -> int:
        return intervals.highest(self.of(value, known), value.bits, signed)

    def sum(self, values: Sequence[Symbolic], known: Constraints, signed: Sequence[bool]) -> int:
        """The most that the exact sum of `values` can be."""
        most = 0
        for value, is_signed in zip(values, signed, strict=True):
            # A limit on the wrapped n + 4 leaves n from -4 up, and unsigned those are huge.
            low, high = self.of(value, known)
            may_wrap = not is_signed and value.op != "sub" and -(1 << 16) < low < 0 <= high
            most += (1 << value.bits) - 1 if may_wrap else self.most(value, known, signed=is_signed)
        limit = known.limit("add", [unextended(value) for value in values])
        return most if limit is None else min(most, limit)

    def product(
        self, values: Sequence[Symbolic], known: Constraints, signed: Sequence[bool] = ()
    ) -> int:
        """The most that the exact product of `values` can be, taking them as sizes."""
        most = math.prod(
            self.most(value, known, signed=index < len(signed) and signed[index])
            for index, value in enumerate(values)
        )
        for quotient, divisor in (values, values[::-1]) if len(values) == 2 else ():
            # Rounding down to a multiple, as in n / block * block, gives no more than n.
            if found := division_by(quotient, divisor):
                division, scale = found
                whole = self.most(division.args[0], known, signed=division.op == "sdiv")
                most = min(most, whole // scale)
        if known.relations:
            coefficient, variables = split_product(values)
            keys = Counter(variable.key for variable in variables)
            by_key = {variable.key: variable for variable in variables}
            for (op, checked), (_, limit, _) in known.relations.items():
                if op == "mul" and not keys.keys().isdisjoint(checked):
                    rest = (by_key[key] for key in (keys - Counter(checked)).elements())
                    others = math.prod(self.most(value, known) for value in rest)
                    most = min(most, coefficient * limit * others)
        return most

    def on_arm(
        self, value: Symbolic, arm: Branch, merge: Merge, known: Constraints
    ) -> Interval | None:
        """The range of `value` if `arm` was taken; None if `known` rules that out."""
        for step in arm.since(merge.base, ARM_STEPS):
            bound = known.bound(step.fact) if isinstance(step.fact, Symbolic) else None
            if bound and bound.interval == (not step.truth, not step.truth):
                return None
        if value.op == "const" or self.is_free(value):
            return self.of(value, known)
        if (own := self.at(arm)) is None:
            return None
        before = self.of(value, own)
        if self._merges >= (_MAX_MERGES if self._fuel > 0 else 0):
            return before
        self._merges += 1
        now = self.of(value, known)
        self._merges -= 1
        return intervals.meet(before, now, value.bits)

    def _compute(self, value: Symbolic, known: Constraints) -> Interval:
        op, bits, args = value.op, value.bits, value.args
        if type(value) is Loaded:
            checked = known.arrays.get((bits, array_of(value.address))) if known.arrays else None
            return checked or self.in_table(value) or intervals.full(bits)
        if op in ARITHMETIC and type(value) is Computed:
            return self._arithmetic(value, known)
        if op in ("zext", "sext", "trunc", "fptoint"):
            inner = self.of(args[0], known)
            if op == "sext" and args[0].bits == 1:
                return -inner[1], -inner[0]
            if op in ("zext", "sext"):
                reading = intervals.unsigned if op == "zext" else intervals.signed
                inner = reading(inner, args[0].bits)
            elif op == "fptoint" and 0 <= inner[1] < 1 << bits - 1:
                return intervals.full(bits)[0], inner[1]
            return intervals.wrap(*inner, bits)
        if op in ("mark", "fpcast") or (op == "loop" and len(args) == 1):
            return self.of(args[0], known)
        if type(value) is Phi:
            arms = zip(args, value.merge.arms, strict=True)
            parts = [self.on_arm(arg, arm, value.merge, known) for arg, arm in arms]
            return intervals.hull([part for part in parts if part], bits)
        if type(value) is Condition and args[0].bits > 0:
            return self._comparison(value, known)
        if type(value) is LoopVariable:
            return self._loop(value)
        if type(value) is CallResult and value.call.callee.role is CallRole.MEASURES:
            return 0, intervals.full(min(bits, self._module.pointer_bits))[1]
        if type(value) is CallResult and value.call.callee.role is CallRole.GETS_BYTE:
            return 0, 255  # EOF is negative, and so is no size.
        if op == "count":
            return 0, bits
        if op == "abs":
            low, high = intervals.signed(self.of(args[0], known), bits)
            return 0, min(max(high, -low), intervals.full(bits)[1])
        if op == "ptrtoint" and bits > self._module.pointer_bits:
            return 0, (1 << self._module.pointer_bits) - 1
        return intervals.full(bits)

    def in_table(self, load: Loaded) -> Interval | None:
        """What is read from a constant table is one of the numbers in it."""
        root = root_of(load.address)
        symbol = global_in(root.symbol) if type(root) is GlobalAddress else ""
        return self._module.table_range(symbol, load.bits) if symbol else None

    def _arithmetic(self, value: Computed, known: Constraints) -> Interval:
        (a, b), op, bits = value.args, value.op, value.bits
        if op == "sub" and a.op == b.op == "ptrtoint":
            return 0, intervals.full(bits)[1]
        if op == "sub" and a.key == b.key:
            return 0, 0
        if bits != FLOAT and (divisor := remainder_divisor(value)):
            return 0, divisor - 1
        if bits != FLOAT and (ceiling := ceiling_of(value)):
            return intervals.join(self.of(ceiling, known), (0, 0), bits)
        left, right = self.of(a, known), self.of(b, known)
        if bits == FLOAT and op == "sdiv" and right[0] <= 1:
            # The divisor was rounded up, so it may be a small fraction.
            return intervals.full(bits)
        interval = intervals.arithmetic(op, left, right, bits, value.signed)
        most = None
        if op == "mul":
            most = self.product(value.args, known)
        elif op in ("add", "sub") and known.relations:
            most = known.limit(op, (unextended(a), unextended(b)))
        if most is None or most >= min(
            1 << bits - value.signed, intervals.magnitude(interval, bits)
        ):
            return interval
        nonnegative = op == "sub" or min(left[0], right[0]) >= 0 or most >= 1 << bits - 1
        return (0 if nonnegative else intervals.full(bits)[0]), max(most, 0)

    def _comparison(self, value: Condition, known: Constraints) -> Interval:
        if value.args[0].bits == FLOAT:
            return 0, 1  # The intervals of floats are rounded.
        a, b = (self.of(arg, known) for arg in value.args)
        if value.predicate in ("eq", "ne") and (
            a[0] == a[1] == b[0] == b[1] or intervals.meet(a, b, value.args[0].bits) is None
        ):
            truth = int((a == b) == (value.predicate == "eq"))
            return truth, truth
        return 0, 1

    def _loop(self, variable: LoopVariable) -> Interval:
        if variable in self._loops:
            return self._loops[variable]
        if self._refining:
            return self._one_way(variable)
        self._loops[variable] = intervals.full(variable.bits)  # Stops recursion.
        guess = self._loops[variable] = self._one_way(variable)
        rounds = zip(variable.args, map(self.at, variable.paths), strict=True)
        self._open_loops += 1
        parts = [self.of(value, known) for value, known in rounds if known]
        self._open_loops -= 1
        found = intervals.hull(parts, variable.bits)
        self._loops[variable] = intervals.meet(guess, found, variable.bits) or guess
        return self._loops[variable]

    def _one_way(self, variable: LoopVariable) -> Interval:
        """A variable that only moves one way keeps its first value as a bound."""
        first, *later = variable.args
        directions = {direction for value in later for direction in steps(value, variable)}
        least, most = intervals.full(variable.bits)
        if None in directions or {1, -1} <= directions:
            return least, most
        known = self.at(variable.cycle.entry) or Constraints()
        low, high = intervals.signed(self.of(first, known), variable.bits)
        return (least, high) if -1 in directions else (low, most)
