"""Decides which candidates can really lose bits, and describes them."""

import math
from collections.abc import Callable, Iterator

from opcheck.sizes.analysis import intervals
from opcheck.sizes.analysis.facts import Facts
from opcheck.sizes.analysis.flow import Flow, Route, arrivals, distinct
from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.ranges import Ranges
from opcheck.sizes.analysis.spelling import Spelling, has_fixed_width
from opcheck.sizes.analysis.traces import Arrival, Event
from opcheck.sizes.analysis.traits import traits_of
from opcheck.sizes.analysis.values import Path, Value, ancestry, plain, unextended
from opcheck.sizes.records import Operation, Sink, Site, Trait, Use

Claim = Callable[[Facts], bool]

_SIZE_SINKS = (Sink.ALLOCATION, Sink.RETURN, Sink.STORE, Sink.ARGUMENT)
_COPIES = frozenset(("mark", "zext", "sext", "udiv", "sdiv"))


def _limits(signed: bool | None) -> intervals.Interval:
    """Of a 32-bit type. One that is unknown may be either."""
    return (0 if signed is False else -(1 << 31)), (1 << 31 if signed else 1 << 32) - 1


def _as_32_bits(number: int, signed: bool | None) -> int:
    return intervals.wrap(number, number, 32)[0] if signed else number % (1 << 32)


class Sites:
    def __init__(self, program: Program, spelling: Spelling, *, subtract: bool) -> None:
        """`subtract` is false for a target that has no baseline."""
        self._program = program
        self._spelling = spelling
        self._subtract = subtract
        self.ranges = Ranges(program)
        self.flow = Flow(program)

    def judge(self, event: Event) -> Iterator[Site | None]:
        op = event.instruction.op
        if op == "trunc":
            yield self._cut(event)
        elif op == "ptrtoint":
            yield self._from_pointer(event)
        elif op == "mul":
            yield self._product(event)
        else:
            yield self._shift(event)
            if op == "shl" and event.value.args[1].op == "const":
                yield self._product(event)

    def _cut(self, event: Event) -> Site | None:
        frame, cut, operand = event.frame, event.instruction, event.value.args[0]
        operation = self._operation(event)
        facts = self.ranges.facts(event.path)
        if operation is None or facts is None:
            return None
        low, high = intervals.signed(self.ranges.of(operand, facts), 64)
        if low >= 0 and high < 1 << 31:
            return None
        if operation is Operation.SUBSCRIPT:
            return self._subscript(event, low, high)
        traits = traits_of(self._program, operand)
        if not frame.is_own:
            if not any(unextended(v).key == unextended(operand).key for v in frame.entry().handed):
                traits.add(Trait.INTERNAL)
            if frame.entry().caller is None or (Trait.INTERNAL in traits and not cut.detail):
                return None
        if self._program.twin(frame, cut):
            traits.add(Trait.EVERY_TARGET)
            if frame.is_own and not any(
                a.sink is Sink.ALLOCATION or a.link or r.handed for a, r in arrivals(event.value)
            ):
                return None
        source, destination = self._spelling.conversion(event)
        # Code that the baseline leaves out has no twin to ask.
        is_literal = frame.is_own and not frame.function.is_instantiation
        if self._subtract and is_literal and has_fixed_width(destination):
            traits.add(Trait.EVERY_TARGET)
        least, most = _limits(None if operation is Operation.TO_POINTER else destination.signed)

        def bounds(facts: Facts) -> intervals.Interval:
            return intervals.signed(self.ranges.of(operand, facts), 64)

        def fits(facts: Facts) -> bool:
            return bounds(facts)[1] <= most

        uses = self._unprotected(event, fits)
        if uses is None or high <= most:
            # Sizes are not negative, so a missing lower bound is worth a note at most.
            later = [a.path for a, _ in arrivals(event.value) if a.sink is not Sink.COMPARISON]
            reached = filter(None, map(self.ranges.facts, later or [event.path]))
            unbounded = all(bounds(f)[0] >= -(1 << 31) for f in reached)
            if unbounded or not frame.is_own or source.signed is False:
                return None
            traits.add(Trait.ONLY_NEGATIVE)
            uses, breaking = (), max(low, min(high, -(1 << 32) if least else -1))
        else:
            breaking = max(low, 1 << 32 if high >= 1 << 32 else most + 1)
        origin = next((v.origin for v in ancestry(operand, frozenset(("mark",))) if v.origin), None)
        on_target = self._subtract and Trait.EVERY_TARGET not in traits
        return Site(
            operation=operation,
            place=frame.own_place(cut),
            function=frame.own_function(),
            source=self._spelling.restore(source.name, event),
            destination=self._spelling.restore(destination.name, event, pointer_sized=on_target),
            operands=(breaking,),
            result=_as_32_bits(breaking, destination.signed),
            uses=uses,
            traits=tuple(sorted(traits)),
            inside=None if frame.is_own else frame.place(cut),
            origin=origin[0] if origin else "",
            origin_link=origin[1] if origin else "",
        )

    def _operation(self, event: Event) -> Operation | None:
        cut = event.instruction
        if cut.detail:
            return Operation.CONVERSION
        if cut.name.startswith("%idx"):
            return Operation.SUBSCRIPT if event.frame.is_own else None
        if cut.name.startswith("%conv"):
            if event.frame.function.mentions(f"inttoptr i32 {cut.name} "):
                return Operation.TO_POINTER
            return Operation.CAST
        is_array_length = any(a.sink is Sink.ALLOCATION for a, _ in arrivals(event.value))
        return Operation.CONVERSION if cut.name[1].isdigit() and is_array_length else None

    def _subscript(self, event: Event, low: int, high: int) -> Site | None:
        if high < 1 << 32:
            return None
        source = self._spelling.type_of(event.frame, event.instruction.operands[0])
        place, breaking = event.frame.place(event.instruction), max(low, 1 << 32)
        return Site(
            operation=Operation.SUBSCRIPT,
            place=place,
            function=event.frame.function.name,
            source=self._spelling.restore(source.name, event) if source else "a 64-bit integer",
            destination="ptrdiff_t",
            operands=(breaking,),
            result=_as_32_bits(breaking, signed=True),
            uses=(Use(Sink.INDEX, "", place),),
        )

    def _unprotected(self, event: Event, fits: Claim) -> tuple[Use, ...] | None:
        """The uses at which the result may be wrong. None if it is checked before all of them."""
        known: dict[tuple[Path, bool], bool] = {}

        def is_cleared(path: Path, thorough: bool = False) -> bool:
            if (path, thorough) not in known:
                facts = self.ranges.facts(path)
                quick = facts is None or fits(facts)
                known[path, thorough] = quick or (thorough and self.ranges.holds(path, fits))
            return known[path, thorough]

        if is_cleared(event.path):
            return None
        reached = list(arrivals(event.value, is_cleared))
        verified = any(self._verifies(arrival, event.value) for arrival, _ in reached)
        found: dict[object, tuple[Arrival, Route]] = {}
        cleared = False
        for arrival, route in reached:
            kind = (arrival.sink, arrival.link, route)
            if kind in found:
                continue
            # A result may be stored first and compared with the original afterwards.
            if (verified and arrival.sink in (Sink.STORE, Sink.COMPARISON)) or is_cleared(
                arrival.path, thorough=arrival.sink in _SIZE_SINKS
            ):
                cleared = True
            else:
                found[kind] = arrival, route
        only_compared = all(arrival.sink is Sink.COMPARISON for arrival, _ in found.values())
        if only_compared and (cleared or len(reached) < sum(1 for _ in arrivals(event.value))):
            return None
        return distinct(self.flow.use(*use) for use in found.values())

    def _verifies(self, arrival: Arrival, result: Value) -> bool:
        if arrival.other is None or arrival.instruction.detail not in ("eq", "ne"):
            return False
        originals = {unextended(arg).key for arg in result.args}
        compared = (arrival.frame.names.get(name) for name in arrival.instruction.operands)
        return unextended(arrival.other).key in originals and any(
            value and result in ancestry(value, _COPIES, 8) for value in compared
        )

    def _product(self, event: Event) -> Site | None:
        frame, product, value = event.frame, event.instruction, event.value
        if not product.name.startswith(("%mul", "%shl")) or not any(
            arrival.sink in (Sink.ALLOCATION, Sink.RETURN)
            or arrival.link
            or route.widened
            or route.returned
            for arrival, route in arrivals(value)
        ):
            return None
        operands = list(value.args)
        if product.op == "shl":
            if not 0 < operands[1].detail < 31:
                return None
            operands[1] = self._program.numbering.constant(1 << operands[1].detail, 32)
        is_signed = bool(product.detail)
        twin, twin_function = self._program.twin(frame, product), self._program.twin_function(frame)
        signs = [is_signed, is_signed]
        if twin and twin_function and twin.bits == 64:
            # An int that is converted to size_t leaves no trace on a 32-bit target.
            sources = map(twin_function.body.definitions.get, twin.operands)
            signs = [is_signed or (s is not None and s.op == "sext") for s in sources]
        most = _limits(is_signed)[1]
        uses = self._unprotected(event, lambda f: self.ranges.product(operands, f, signs) <= most)
        facts = self.ranges.facts(event.path)
        if not uses or facts is None:
            return None
        traits = traits_of(self._program, value)
        if product.op == "shl":
            uses = tuple(use for use in uses if use.sink is Sink.ALLOCATION or use.widened)
            if any(user.op == "or" for v in (value, *value.users) for user in v.users):
                traits.add(Trait.SCRAMBLED)
        if twin is None or twin.bits == 32:
            traits.add(Trait.EVERY_TARGET)
        limits = [
            self.ranges.product([v], facts, [s]) for v, s in zip(operands, signs, strict=True)
        ]
        example = _breaking_factors(limits, [plain(v).op == "const" for v in operands], most)
        named = self._spelling.type_of(frame, product.name)
        fallback = "int" if is_signed else "unsigned int"
        name = named.name if named and named.signed == is_signed else fallback
        pointer_sized = Trait.EVERY_TARGET not in traits
        name = self._spelling.restore(name, event, pointer_sized=pointer_sized)
        return Site(
            operation=Operation.PRODUCT,
            place=frame.own_place(product),
            function=frame.own_function(),
            source=name,
            destination=name,
            operands=example,
            result=_as_32_bits(math.prod(example), is_signed),
            uses=uses,
            traits=tuple(sorted(traits)),
        )

    def _shift(self, event: Event) -> Site | None:
        count, facts = event.value.args[1], self.ranges.facts(event.path)
        if facts is None or (most := intervals.magnitude(self.ranges.of(count, facts), 32)) < 32:
            return None
        twin = self._program.twin(event.frame, event.instruction)
        # Without a bound on the count, only a 64-bit destination shows that 32 or more is meant.
        is_meant = most <= 64 or any(
            user.op in ("zext", "sext") for value in _masks(event.value) for user in value.users
        )
        if twin is None or twin.bits != 64 or not is_meant:
            return None
        named = self._spelling.type_of(event.frame, event.instruction.operands[0])
        name = named.name if named else "long or size_t"
        return self._plain(event, Operation.SHIFT, name, name, min(most, 63))

    def _from_pointer(self, event: Event) -> Site | None:
        if self._program.module.pointer_bits == 32:
            return None
        twin = self._program.twin(event.frame, event.instruction)
        if twin and twin.bits == 32:
            return None
        if not any(arrival.sink in _SIZE_SINKS for arrival, _ in arrivals(event.value)) and not (
            event.frame.function.mentions("inttoptr")
            and any(u.op != "and" for u in event.value.users)
        ):
            return None
        destination = self._spelling.conversion(event)[1].name
        return self._plain(event, Operation.FROM_POINTER, "a pointer", destination, 1 << 32)

    def _plain(
        self, event: Event, operation: Operation, source: str, destination: str, operand: int
    ) -> Site:
        return Site(
            operation=operation,
            place=event.frame.place(event.instruction),
            function=event.frame.function.name,
            source=source,
            destination=destination,
            operands=(operand,),
            result=0,
        )


def _masks(shift: Value) -> list[Value]:
    """`shift`, and the masks made from it, such as (1 << k) - 1 and ~(1 << k)."""
    if shift.op != "shl":
        return []
    return [shift, *(user for user in shift.users if user.op in ("sub", "add", "xor"))]


def _breaking_factors(limits: list[int], fixed: list[bool], most: int) -> tuple[int, int]:
    """Two factors within their limits whose product is over `most`, as round as can be."""
    goal = 1 << 32 if math.prod(limits) >= 1 << 32 else most + 1
    small = int(fixed[1] or (not fixed[0] and limits[1] < limits[0]))
    first = limits[small] if fixed[small] else max(min(limits[small], 1 << 16), 1)
    second = limits[1 - small] if fixed[1 - small] else min(-(-goal // first), limits[1 - small])
    if first * second <= most:
        first, second = limits[small], limits[1 - small]
    return (second, first) if small else (first, second)
