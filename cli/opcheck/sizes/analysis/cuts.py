"""Conversions from 64 bits to 32 that are not shown to fit."""

from opcheck.sizes.analysis import intervals
from opcheck.sizes.analysis.facts import Facts
from opcheck.sizes.analysis.flow import Flow, arrivals
from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.protection import Protection
from opcheck.sizes.analysis.ranges import Ranges
from opcheck.sizes.analysis.spelling import Spelling, has_fixed_width
from opcheck.sizes.analysis.traces import Event
from opcheck.sizes.analysis.traits import traits_of
from opcheck.sizes.analysis.values import ancestry, unextended
from opcheck.sizes.records import SIZE_SINKS, Operation, Sink, Site, Trait, Use


class Cuts:
    def __init__(
        self, program: Program, ranges: Ranges, spelling: Spelling, *, subtract: bool
    ) -> None:
        """`subtract` is false for a target that has no baseline."""
        self._program = program
        self._ranges = ranges
        self._spelling = spelling
        self._protection = Protection(ranges, Flow(program))
        self._subtract = subtract

    def cut(self, event: Event) -> Site | None:
        frame, cut, operand = event.frame, event.instruction, event.value.args[0]
        operation = self._operation(event)
        facts = self._ranges.facts(event.path)
        if operation is None or facts is None:
            return None
        low, high = intervals.signed(self._ranges.of(operand, facts), 64)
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
        least, most = intervals.limits_32(
            None if operation is Operation.TO_POINTER else destination.signed
        )

        def bounds(facts: Facts) -> intervals.Interval:
            return intervals.signed(self._ranges.of(operand, facts), 64)

        def fits(facts: Facts) -> bool:
            return bounds(facts)[1] <= most

        uses = self._protection.unprotected(event, fits)
        if uses is None or high <= most:
            # Sizes are not negative, so a missing lower bound is worth a note at most.
            later = [a.path for a, _ in arrivals(event.value) if a.sink is not Sink.COMPARISON]
            reached = filter(None, map(self._ranges.facts, later or [event.path]))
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
            signed=bool(destination.signed),
            operands=(breaking,),
            result=intervals.as_32_bits(breaking, destination.signed),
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
            result=intervals.as_32_bits(breaking, signed=True),
            uses=(Use(Sink.INDEX, "", place),),
        )

    def from_pointer(self, event: Event) -> Site | None:
        if self._program.module.pointer_bits == 32:
            return None
        twin = self._program.twin(event.frame, event.instruction)
        if twin and twin.bits == 32:
            return None
        if not any(arrival.sink in SIZE_SINKS for arrival, _ in arrivals(event.value)) and not (
            event.frame.function.mentions("inttoptr")
            and any(u.op != "and" for u in event.value.users)
        ):
            return None
        destination = self._spelling.conversion(event)[1].name
        return Site(
            operation=Operation.FROM_POINTER,
            place=event.frame.place(event.instruction),
            function=event.frame.function.name,
            source="a pointer",
            destination=destination,
            operands=(1 << 32,),
            result=0,
        )
