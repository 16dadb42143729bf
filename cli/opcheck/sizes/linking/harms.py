"""Follows a site's uses into the functions and fields that receive its value."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from opcheck.report import Key
from opcheck.sizes.linking.functions import FunctionSummaries, closure
from opcheck.sizes.summaries import SIZE_SINKS, Sink, Slot, Use

_MAX_HOPS = 8
_GRAVITY = list(Sink)


@dataclass(frozen=True, slots=True)
class Harm:
    use: Use
    via: tuple[Use, ...] = ()
    """The calls, returns and stores on the way."""
    units: tuple[Key, ...] = ()
    """The units that they are in."""

    @property
    def is_through_field(self) -> bool:
        """Then it may be another object of the same type that does the harm."""
        return any(use.sink is Sink.STORE for use in self.via)


class Harms:
    def __init__(self, project: FunctionSummaries) -> None:
        self._uses = project.uses
        self._definers = project.definers
        self._allocators = project.allocators
        self._ends: dict[Slot, list[Harm]] = {}

    def of(self, uses: Iterable[Use]) -> list[Harm]:
        """What the uses come to, the gravest and nearest first."""
        harms = dict.fromkeys(harm for use in uses for harm in self._follow(self._resolved(use)))
        return sorted(harms, key=lambda harm: (_GRAVITY.index(harm.use.sink), len(harm.via)))

    def units_behind(self, uses: Iterable[Use]) -> tuple[Key, ...]:
        """The units that define the functions that a value is passed to, however indirectly."""
        slots = closure(self._callees(uses), lambda slot: self._callees(self._uses[slot]))
        return tuple(sorted({self._definers[slot] for slot in slots}))

    def leaves_project(self, use: Use) -> bool:
        """Whether it is a call that leaves the checked files, at once or further on."""
        slots = self._callees([use])
        return use.sink is Sink.ARGUMENT and (
            not slots or any(end.use.sink is Sink.ARGUMENT for end in self._reached(slots[0]))
        )

    def _resolved(self, use: Use) -> Use:
        is_allocated = use.slot is not None and use.slot.owner in self._allocators
        return use._replace(sink=Sink.ALLOCATION, slot=None) if is_allocated else use

    def _callees(self, uses: Iterable[Use]) -> list[Slot]:
        return [u.slot for u in uses if u.sink is Sink.ARGUMENT and u.slot and u.slot in self._uses]

    def _follow(self, use: Use) -> Iterator[Harm]:
        """Passing a value to a function whose body is known is no harm in itself."""
        is_passed = bool(self._callees([use]))
        if not is_passed:
            yield Harm(use)
        for end in self._reached(use.slot) if use.slot else ():
            if is_passed and end.use.sink in SIZE_SINKS[1:]:
                yield Harm(use)
            elif is_passed or end.use.sink is Sink.ALLOCATION:
                final = use._replace(sink=end.use.sink, name=end.use.name, place=end.use.place)
                yield Harm(final, (use, *end.via), end.units)

    def _reached(self, start: Slot) -> list[Harm]:
        """The nearest use of each kind."""
        if start not in self._ends:
            ends: dict[Sink, Harm] = {}
            pending = [Harm(use, (), (unit,)) for use, unit in self._uses.get(start, {}).items()]
            seen = {start}
            for harm in pending:
                use = self._resolved(harm.use)
                if not (slots := self._callees([use])):
                    ends.setdefault(use.sink, Harm(use, harm.via, harm.units))
                elif slots[0] not in seen and len(harm.via) < _MAX_HOPS:
                    seen.add(slots[0])
                    pending += [
                        Harm(use, (*harm.via, harm.use), (*harm.units, unit))
                        for use, unit in self._uses[slots[0]].items()
                    ]
            self._ends[start] = list(ends.values())
        return self._ends[start]
