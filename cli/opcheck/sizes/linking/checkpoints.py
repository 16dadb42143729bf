"""Follows a store to a field on to the test or allocation that bounds what was stored.

The functions that read the field before that checkpoint see the raw value. The rest see it bounded.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field

from opcheck.sizes.linking.functions import FunctionSummaries, Writer
from opcheck.sizes.linking.public_api import PublicApi
from opcheck.sizes.summaries import Dimension, Event, EventKind, Slot

_MAX_CALLS = 16
"""How deep to look into the functions that are called on the way."""


@dataclass(frozen=True)
class Checkpoint:
    most: int | None
    """The limit of a test; None for an allocation."""
    dimensions: frozenset[Dimension]
    early_readers: frozenset[str]


@dataclass
class _Stretch:
    """What was met from some point of a function up to a checkpoint, or else to its end."""

    readers: set[str] = field(default_factory=set)
    ends: list[Event] = field(default_factory=list)


@dataclass
class _Search:
    slot: Slot
    most: int | None
    """It stops at a test with this limit or a lower one; if None, at an allocation."""
    entered: dict[str, _Stretch] = field(default_factory=dict)


class Checkpoints:
    def __init__(self, project: FunctionSummaries, api: PublicApi) -> None:
        self._project = project
        self._api = api
        self._events: dict[Slot, list[tuple[str, int, Event]]] = {}
        for owner, function in project.functions.items():
            for index, event in enumerate(function.events):
                self._events.setdefault(event.slot, []).append((owner, index, event))
        self._resolved: dict[Slot, frozenset[Dimension]] = {}
        self._searches = functools.cache(self._plan_searches)
        self._concerned = functools.cache(self._find_concerned)

    def after(self, slot: Slot, writer: Writer) -> list[Checkpoint]:
        """Those that every successful run passes once `writer` has stored to the field `slot`."""
        found = (self._follow(search, writer) for search in self._searches(slot))
        return [checkpoint for checkpoint in found if checkpoint]

    def allocated(self, dimensions: Iterable[Dimension]) -> frozenset[Dimension]:
        """Those that do size memory, with what they become in the functions that allocate it."""
        found = set[Dimension]()
        for dimension in dimensions:
            inner = self._in_callee(dimension.callee) if dimension.callee else frozenset()
            if inner or not dimension.callee:
                found |= {dimension, *inner}
        return frozenset(found)

    def _in_callee(self, parameter: Slot) -> frozenset[Dimension]:
        if parameter not in self._resolved:
            self._resolved[parameter] = frozenset()  # A placeholder that stops recursion.
            self._resolved[parameter] = self.allocated(
                event.dimensions[0]
                for target in self._project.targets_of(parameter.owner)
                for _, _, event in self._events.get(parameter._replace(owner=target), ())
                if event.kind is EventKind.ALLOCATION and event.since < 0
            )
        return self._resolved[parameter]

    def _plan_searches(self, slot: Slot) -> list[_Search]:
        events = (event for _, _, event in self._events.get(slot, ()))
        limits = {e.most for e in events if e.kind in (EventKind.TEST, EventKind.ALLOCATION)}
        return [_Search(slot, most) for most in sorted(limits, key=lambda most: most or 0)]

    def _find_concerned(self, slot: Slot) -> set[str]:
        """The functions that use the field, and all that lead to them."""
        return self._project.leading_to(owner for owner, _, _ in self._events[slot])

    def _follow(self, search: _Search, writer: Writer) -> Checkpoint | None:
        pending = [
            (owner, index)
            for owner, index, event in self._events.get(writer.assignment.slot, ())
            if owner == writer.owner and event.kind is EventKind.STORE
        ]
        whole, left = _Stretch(), set[str]()
        for owner, index in pending:
            stretch = self._scan(search, owner, index, 0)
            whole.readers |= stretch.readers
            whole.ends += stretch.ends
            if not stretch.ends and owner not in left:
                left.add(owner)
                calls = self._calls_of(owner)
                if not calls or self._api.has_function(owner):
                    return None
                pending += calls
        dimensions = self.allocated(d for end in whole.ends for d in end.dimensions)
        return Checkpoint(search.most, dimensions, frozenset(whole.readers)) if whole.ends else None

    def _calls_of(self, callee: str) -> list[tuple[str, int]]:
        names = self._project.names_of(callee)
        return [
            (caller, index)
            for caller in self._project.callers.get(callee, ())
            if self._api.stands_alone(caller)
            for index, event in enumerate(self._project.functions[caller].events)
            if event.kind is EventKind.CALL and event.slot.owner in names
        ]

    def _scan(self, search: _Search, owner: str, start: int, depth: int) -> _Stretch:
        """From just after the event `start` of a function; -1 for its beginning."""
        events, stretch = self._project.functions[owner].events, _Stretch()
        for index in range(events[start].resumes if start >= 0 else 0, len(events)):
            event, ends = events[index], []
            if event.kind is EventKind.CALL and index != start and depth < _MAX_CALLS:
                targets = self._project.targets_of(event.slot.owner)
                inner = [self._enter(search, target, depth + 1) for target in targets]
                stretch.readers.update(*(each.readers for each in inner))
                if all(each.ends for each in inner):
                    ends = [end for each in inner for end in each.ends]
                    is_heard = event.is_heeded or all(end.is_heeded for end in ends)
                    ends = ends if is_heard or search.most is None else []
            elif event.slot == search.slot and event.kind is EventKind.READ:
                stretch.readers.add(owner)
            elif event.slot == search.slot and self._stops(search, event):
                ends = [event]
            if ends and event.since <= start < index:
                stretch.ends = list(dict.fromkeys(ends))
                break
        return stretch

    def _enter(self, search: _Search, owner: str, depth: int) -> _Stretch:
        if owner not in self._concerned(search.slot):
            return _Stretch()
        if owner not in search.entered:
            search.entered[owner] = _Stretch()  # A placeholder that stops recursion.
            search.entered[owner] = self._scan(search, owner, -1, depth)
        return search.entered[owner]

    def _stops(self, search: _Search, event: Event) -> bool:
        if search.most is None:
            return event.kind is EventKind.ALLOCATION and bool(self.allocated(event.dimensions[:1]))
        return event.most is not None and event.most <= search.most
