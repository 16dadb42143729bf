"""Follows a store to a field on to the test or allocation that bounds what was stored.

The functions that read the field before that checkpoint see the raw value. The rest see it bounded.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field

from opcheck.sizes.linking.estimates import Estimate, as_length
from opcheck.sizes.linking.functions import FunctionSummaries, Writer
from opcheck.sizes.linking.public_api import PublicApi
from opcheck.sizes.summaries import Dimension, Event, EventKind, Factor, Slot, TermKind

_MAX_CALLS = 16
"""How deep to look into the functions that are called on the way."""


@dataclass(frozen=True)
class Checkpoint:
    most: int | None
    """The limit of a test; None for an allocation."""
    dimensions: frozenset[Dimension]
    factors: frozenset[Factor]
    early_readers: frozenset[str]

    def passed_by(self, estimate: Estimate) -> Estimate:
        """What is known about a value once it has come through."""
        if self.most is None:
            return as_length(estimate, self.dimensions)
        return estimate.capped(self.most).tested(self.factors)


@dataclass
class _Stretch:
    """What was met from some point of a function up to a checkpoint, or else to its end."""

    readers: set[str] = field(default_factory=set)
    ends: list[Event] = field(default_factory=list)


@dataclass(eq=False)
class _Search:
    slot: Slot
    most: int | None
    """It stops at a test with this limit or a lower one; if None, at an allocation."""
    needs_product: bool
    """The test must be of a product."""
    scanned: dict[tuple[str, int], _Stretch] = field(default_factory=dict)


class Checkpoints:
    def __init__(self, project: FunctionSummaries, api: PublicApi) -> None:
        self._project = project
        self._api = api
        self._events: dict[Slot, list[tuple[str, int, Event]]] = {}
        for owner, function in project.functions.items():
            for index, event in enumerate(function.events):
                self._events.setdefault(event.slot, []).append((owner, index, event))
        self._makers = {owner for owner, function in project.functions.items() if function.arrays}
        self._resolved: dict[Slot, frozenset[Dimension]] = {}
        self._searches = functools.cache(self._plan_searches)
        self._concerned = functools.cache(self._find_concerned)
        self._opening = functools.cache(self._find_opening)
        self._entries = functools.cache(self._find_entries)
        self._calls_of = functools.cache(self._find_calls)
        self._bearing_on = functools.cache(self._find_events)

    def after(self, slot: Slot, writer: Writer) -> list[Checkpoint]:
        """Those that every successful run passes once `writer` has stored to the field `slot`."""
        found = (self._follow(search, writer) for search in self._searches(slot))
        return [checkpoint for checkpoint in found if checkpoint]

    def on_entry(self, slot: Slot, reader: str) -> list[Checkpoint]:
        """The tests that each public function makes of what it is handed, before `reader` reads."""
        found = []
        for search in (search for search in self._searches(slot) if search.most is not None):
            stretches = [self._scan(search, entry, -1, 0) for entry in self._entries(reader)]
            if stretches and all(each.ends and reader not in each.readers for each in stretches):
                factors = (f for each in stretches for end in each.ends for f in end.factors)
                found.append(Checkpoint(search.most, frozenset(), frozenset(factors), frozenset()))
        return found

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
        ends = (event for event in events if event.kind in (EventKind.TEST, EventKind.ALLOCATION))
        goals = dict.fromkeys((end.most, bool(end.factors)) for end in ends)
        return [_Search(slot, *goal) for goal in goals]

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
                    if not search.most or stretch.readers or not self._opening(search).ends:
                        return None
                    whole.readers |= self._opening(search).readers
                    whole.ends += self._opening(search).ends
                pending += calls
        dimensions = self.allocated(d for end in whole.ends for d in end.dimensions)
        factors = frozenset(factor for end in whole.ends for factor in end.factors)
        found = Checkpoint(search.most, dimensions, factors, frozenset(whole.readers))
        return found if whole.ends else None

    def _find_opening(self, search: _Search) -> _Stretch:
        """The way on from a public setter: through the functions that ready its object for use.

        Such a function tests what it finds in the field, and makes arrays that others will need.
        """
        project, whole, opened = self._project, _Stretch(), set[str]()
        writers, events = project.writers(search.slot), self._events[search.slot]
        setters = {w.owner for w in writers if w.assignment.term.kind is not TermKind.CONSTANT}
        testers = (owner for owner, _, event in events if event.kind is EventKind.TEST)
        for owner in filter(self._api.has_function, project.leading_to(testers)):
            stretch = self._scan(search, owner, -1, 0)
            reached = project.reached_from([owner]) if stretch.ends else set()
            if reached.isdisjoint(setters) and not reached.isdisjoint(self._makers):
                whole.readers |= stretch.readers
                whole.ends += stretch.ends
                opened |= reached
        # Another function that sizes the object's arrays by the field may be called instead.
        sizers = {owner for owner, _, event in events if self._allocates(event)}
        whole.readers |= (sizers & self._makers) - opened
        return whole

    def _find_entries(self, owner: str) -> list[str]:
        """The public functions that lead to it."""
        return list(filter(self._api.has_function, self._project.leading_to([owner])))

    def _find_calls(self, callee: str) -> list[tuple[str, int]]:
        names = self._project.names_of(callee)
        return [
            (caller, index)
            for caller in self._project.callers.get(callee, ())
            if self._api.stands_alone(caller)
            for index, event in enumerate(self._project.functions[caller].events)
            if event.kind is EventKind.CALL and event.slot.owner in names
        ]

    def _find_events(self, slot: Slot, owner: str) -> list[tuple[int, Event]]:
        """Those of a function that are about the field, or are calls that may lead to it."""
        concerned, targets_of = self._concerned(slot), self._project.targets_of
        return [
            (index, event)
            for index, event in enumerate(self._project.functions[owner].events)
            if event.slot == slot
            or (
                event.kind is EventKind.CALL
                and not concerned.isdisjoint(targets_of(event.slot.owner))
            )
        ]

    def _scan(self, search: _Search, owner: str, start: int, depth: int) -> _Stretch:
        """From just after the event `start` of a function; -1 for its beginning."""
        if owner not in self._project.functions:
            return _Stretch()
        if (owner, start) in search.scanned:
            return search.scanned[owner, start]
        stretch = search.scanned[owner, start] = _Stretch()  # Stored first, to stop recursion.
        first = self._project.functions[owner].events[start].resumes if start >= 0 else 0
        for index, event in self._bearing_on(search.slot, owner):
            if index < first or index == start:
                continue
            ends = [event] if self._stops(search, event) else []
            if event.kind is EventKind.READ:
                stretch.readers.add(owner)
            elif event.kind is EventKind.CALL and depth < _MAX_CALLS:
                targets = self._project.targets_of(event.slot.owner)
                inner = [self._scan(search, target, -1, depth + 1) for target in targets]
                stretch.readers.update(*(each.readers for each in inner))
                ends = [end for each in inner for end in each.ends]
                is_heard = all(_is_heard(end, event) for end in ends)
                ends = [end._replace(is_predicate=False) for end in ends]
                if not all(each.ends for each in inner) or not (is_heard or search.most is None):
                    continue
            if ends and event.since <= start < index:
                stretch.ends = list(dict.fromkeys(ends))
                break
        return stretch

    def _stops(self, search: _Search, event: Event) -> bool:
        if search.most is None:
            return self._allocates(event)
        is_low_enough = event.most is not None and event.most <= search.most
        return is_low_enough and (bool(event.factors) or not search.needs_product)

    def _allocates(self, event: Event) -> bool:
        return event.kind is EventKind.ALLOCATION and bool(self.allocated(event.dimensions[:1]))


def _is_heard(test: Event, call: Event) -> bool:
    """Whether a caller gives up when a test in its callee fails."""
    return test.is_heeded or (call.is_predicate if test.is_predicate else call.is_heeded)
