"""Products and shifts in 32 bits that are not shown to stay within them."""

import math

from opcheck.sizes.analysis import intervals
from opcheck.sizes.analysis.flow import Flow, arrivals
from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.protection import Protection
from opcheck.sizes.analysis.ranges import Ranges
from opcheck.sizes.analysis.spelling import Spelling
from opcheck.sizes.analysis.traces import Event
from opcheck.sizes.analysis.traits import traits_of
from opcheck.sizes.analysis.values import Value, plain
from opcheck.sizes.records import Operation, Sink, Site, Trait


class Products:
    def __init__(self, program: Program, ranges: Ranges, spelling: Spelling) -> None:
        self._program = program
        self._ranges = ranges
        self._spelling = spelling
        self._protection = Protection(ranges, Flow(program))

    def product(self, event: Event) -> Site | None:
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
        most = intervals.limits_32(is_signed)[1]
        uses = self._protection.unprotected(
            event, lambda f: self._ranges.product(operands, f, signs) <= most
        )
        facts = self._ranges.facts(event.path)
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
            self._ranges.product([v], facts, [s]) for v, s in zip(operands, signs, strict=True)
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
            result=intervals.as_32_bits(math.prod(example), is_signed),
            uses=uses,
            traits=tuple(sorted(traits)),
        )

    def shift(self, event: Event) -> Site | None:
        count, facts = event.value.args[1], self._ranges.facts(event.path)
        if facts is None or (most := intervals.magnitude(self._ranges.of(count, facts), 32)) < 32:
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
        return Site(
            operation=Operation.SHIFT,
            place=event.frame.place(event.instruction),
            function=event.frame.function.name,
            source=name,
            destination=name,
            operands=(min(most, 63),),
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
