"""Bounds on values, worked out on demand under the conditions that lead to them."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence

from opcheck.sizes.analysis import intervals
from opcheck.sizes.analysis.callees import source_name
from opcheck.sizes.analysis.counters import steps
from opcheck.sizes.analysis.facts import ContradictionError, Facts, Learner, split_product
from opcheck.sizes.analysis.fields import Fields
from opcheck.sizes.analysis.intervals import Interval
from opcheck.sizes.analysis.memory import array_of
from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.values import Merge, Path, Value, plain
from opcheck.sizes.ir.instructions import ARITHMETIC
from opcheck.sizes.ir.module import Function

_MAX_DEPTH = 80
_MAX_CASES = 6
_LENGTHS = ("strlen", "strnlen", "wcslen", "strspn", "strcspn")


class Ranges:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._facts: dict[Path, Facts | None] = {}
        self._settled: dict[object, Interval] = {}
        """Loop variables, parameters and results, which do not depend on who asks."""
        self._depth = 0
        self._learning = False
        """A loop's bounds rest on the conditions in it, so those must not wait for its bounds."""
        self._fields = Fields(program)

    def facts(self, path: Path) -> Facts | None:
        """None if the path cannot be taken."""
        chain = []
        known: Path | None = path
        while known is not None and known not in self._facts:
            chain.append(known)
            known = known.parent
        facts = self._facts[known] if known else Facts()
        for step in reversed(chain):
            if step not in self._facts:
                self._facts[step] = facts  # Stands in, should recursion lead back here.
                outer, self._learning = self._learning, True
                self._facts[step] = facts and self._extend(facts, [step])
                self._learning = outer
            facts = self._facts[step]
        return facts

    def _extend(self, facts: Facts, chain: Sequence[Path]) -> Facts | None:
        learner = Learner(self, facts)
        try:
            for step in chain:
                learner.step(step)
        except ContradictionError:
            return None
        return learner.facts

    def holds(self, path: Path, claim: Callable[[Facts], bool]) -> bool:
        """Tries harder than `facts`: every condition once more, then case by case."""
        facts = self.facts(path)
        if facts is None or claim(facts):
            return True
        chain = path.since(None)
        tests = [step for step in chain if isinstance(step.fact, Value)]
        facts = self._extend(facts, tests[-4 * _MAX_CASES :])
        if facts is None or claim(facts):
            return True
        for merge in [step.fact for step in chain if isinstance(step.fact, Merge)][-_MAX_CASES:]:
            cases = (self._extend(facts, arm.since(merge.base)) for arm in merge.arms)
            if len(merge.arms) <= _MAX_CASES and all(c is None or claim(c) for c in cases):
                return True
        return False

    def of(self, value: Value, facts: Facts) -> Interval:
        if value.op == "const":
            return value.detail, value.detail
        interval = facts.cache.get((value, self._learning))
        if interval is not None:
            return interval
        if self._depth > _MAX_DEPTH:
            return intervals.full(value.bits)
        self._depth += 1
        interval = self._compute(value, facts)
        self._depth -= 1
        if known := facts.bounds.get(value.key):
            interval = intervals.meet(interval, known[1], value.bits) or known[1]
        facts.cache[value, self._learning] = interval
        return interval

    def hull(self, parts: Sequence[Interval], bits: int) -> Interval:
        if not parts:
            return intervals.full(bits)
        return functools.reduce(lambda a, b: intervals.join(a, b, bits), parts)

    def product(self, values: Sequence[Value], facts: Facts, signed: Sequence[bool] = ()) -> int:
        """The most that the exact product of `values` can be, taking them as sizes."""
        limits = [self._most(v, facts, i < len(signed) and signed[i]) for i, v in enumerate(values)]
        most = math.prod(limits)
        for quotient, divisor in (values, values[::-1]) if len(values) == 2 else ():
            # Rounding down to a multiple, as in n / block * block, gives no more than n.
            quotient = plain(quotient)
            if (
                quotient.op in ("udiv", "sdiv")
                and plain(quotient.args[1]).key == plain(divisor).key
            ):
                most = min(most, self._most(quotient.args[0], facts, quotient.op == "sdiv"))
        if facts.products:
            coefficient, variables = split_product(values)
            keys = Counter(variable.key for variable in variables)
            by_key = {variable.key: variable for variable in variables}
            for checked, (_, limit) in facts.products.items():
                if not keys.keys().isdisjoint(checked):
                    rest = [by_key[key] for key in (keys - Counter(checked)).elements()]
                    others = (intervals.magnitude(self.of(v, facts), v.bits) for v in rest)
                    most = min(most, coefficient * limit * math.prod(others))
        return most

    def _most(self, value: Value, facts: Facts, is_signed: bool) -> int:
        interval = self.of(value, facts)
        if is_signed:
            return max(intervals.signed(interval, value.bits)[1], 0)
        return intervals.magnitude(interval, value.bits)

    def on_arm(self, value: Value, arm: Path, merge: Merge, facts: Facts) -> Interval | None:
        """The range of `value` if `arm` was taken; None if `facts` rule that out."""
        own = self.facts(arm)
        if own is None:
            return None
        for step in arm.since(merge.base):
            known = facts.bounds.get(step.fact.key) if isinstance(step.fact, Value) else None
            if known and known[1] == (not step.truth, not step.truth):
                return None
        return intervals.meet(self.of(value, own), self.of(value, facts), value.bits)

    def _compute(self, value: Value, facts: Facts) -> Interval:
        op, bits, args = value.op, value.bits, value.args
        if op in ARITHMETIC:
            return self._arithmetic(value, facts)
        if op in ("zext", "sext", "trunc"):
            inner = self.of(args[0], facts)
            if op == "sext" and args[0].bits == 1:
                return -inner[1], -inner[0]
            if op != "trunc":
                inner = (intervals.unsigned if op == "zext" else intervals.signed)(
                    inner, args[0].bits
                )
            return intervals.wrap(*inner, bits)
        if op == "mark" or (op == "loop" and len(args) == 1):
            return self.of(args[0], facts)
        if op == "phi":
            arms = zip(args, value.detail.arms, strict=True)
            parts = [self.on_arm(arg, arm, value.detail, facts) for arg, arm in arms]
            return self.hull([part for part in parts if part], bits)
        if op == "icmp" and args[0].bits > 0:
            return self._comparison(value, facts)
        if op == "load":
            known = facts.arrays.get((bits, array_of(value.detail))) if facts.arrays else None
            return known or self._field(value) or self._fields.table(value)
        if op == "loop" and self._learning:
            return self._settled.get(value) or self._one_way(value)
        if op == "loop":
            return self._settle(value, bits, lambda: self._loop(value))
        if op == "param":
            return self._settle(value, bits, lambda: self._parameter(value))
        if op == "call":
            return self._result(value)
        if op in ("ctlz", "cttz", "ctpop"):
            return 0, bits
        if op == "abs":
            low, high = intervals.signed(self.of(args[0], facts), bits)
            return 0, min(max(high, -low), intervals.full(bits)[1])
        if op == "ptrtoint" and bits > self._program.module.pointer_bits:
            return 0, (1 << self._program.module.pointer_bits) - 1
        return intervals.full(bits)

    def _arithmetic(self, value: Value, facts: Facts) -> Interval:
        a, b = value.args
        op, bits = value.op, value.bits
        if op == "sub" and a.op == b.op == "ptrtoint":
            return 0, intervals.full(bits)[1]
        if op == "sub" and a.key == b.key:
            return 0, 0
        left, right = self.of(a, facts), self.of(b, facts)
        interval = intervals.arithmetic(op, left, right, bits, bool(value.detail))
        if op == "mul":
            most = self.product(value.args, facts)
            if most < (1 << bits - bool(value.detail)) and most < intervals.magnitude(
                interval, bits
            ):
                nonnegative = min(left[0], right[0]) >= 0 or most >= 1 << bits - 1
                return (0 if nonnegative else intervals.full(bits)[0]), most
        return interval

    def _comparison(self, value: Value, facts: Facts) -> Interval:
        bits = value.args[0].bits
        a, b = (self.of(arg, facts) for arg in value.args)
        is_decided = a[0] == a[1] == b[0] == b[1] or intervals.meet(a, b, bits) is None
        if value.detail in ("eq", "ne") and is_decided:
            truth = int((a == b) == (value.detail == "eq"))
            return truth, truth
        return 0, 1

    def _settle(self, key: object, bits: int, compute: Callable[[], Interval]) -> Interval:
        if key not in self._settled:
            self._settled[key] = intervals.full(bits)
            outer, self._learning = self._learning, False
            self._settled[key] = compute()
            self._learning = outer
        return self._settled[key]

    def _at(self, value: Value, path: Path) -> list[Interval]:
        facts = self.facts(path)
        return [self.of(value, Facts(facts))] if facts else []

    def _one_way(self, variable: Value) -> Interval:
        """A variable that only moves one way keeps its first value as a bound."""
        first, *later = variable.args
        directions = {direction for value in later for direction in steps(value, variable)}
        least, most = intervals.full(variable.bits)
        if None in directions or {1, -1} <= directions:
            return least, most
        facts = self.facts(variable.detail.entry) or Facts()
        low, high = intervals.signed(self.of(first, facts), variable.bits)
        return (least, high) if -1 in directions else (low, most)

    def _loop(self, variable: Value) -> Interval:
        guess = self._settled[variable] = self._one_way(variable)
        rounds = zip(
            variable.args, [variable.detail.entry, *variable.detail.back_edges], strict=True
        )
        found = self.hull(
            [r for value, path in rounds for r in self._at(value, path)], variable.bits
        )
        return intervals.meet(guess, found, variable.bits) or guess

    def _field(self, load: Value) -> Interval | None:
        """A private field holds only what its class stored, and checked before returning."""
        if not load.origin or not (stores := self._fields.stores(load.origin[1])):
            return None
        if any(value.bits != load.bits for value, _ in stores):
            return None

        def compute() -> Interval:
            return self.hull(
                [r for value, path in stores for r in self._at(value, path)], load.bits
            )

        return self._settle((load.origin[1], load.bits), load.bits, compute)

    def _parameter(self, value: Value) -> Interval:
        function, index = value.detail
        calls = self._program.calls.get(function, [])
        if not self._program.is_private(function) or not calls:
            return intervals.full(value.bits)
        if any(index >= len(args) or args[index].bits != value.bits for args, _ in calls):
            return intervals.full(value.bits)
        return self.hull(
            [r for args, path in calls for r in self._at(args[index], path)], value.bits
        )

    def _result(self, call: Value) -> Interval:
        symbol, function, _ = call.detail
        if function is None:
            is_length = source_name(symbol) in _LENGTHS
            return (0, intervals.full(call.bits)[1]) if is_length else intervals.full(call.bits)
        if function.bits != call.bits or call.bits < 32 or not self._program.is_own(function.path):
            return intervals.full(call.bits)
        return self.result_of(function)

    def result_of(self, function: Function) -> Interval:
        def compute() -> Interval:
            trace = self._program.trace(function)
            results = trace.results if trace else []
            return self.hull([r for v, path in results for r in self._at(v, path)], function.bits)

        return self._settle(function, function.bits, compute)
