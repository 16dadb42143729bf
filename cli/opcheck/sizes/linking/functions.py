"""The functions, fields and assignments of every checked file, for one target."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from opcheck.report import Key
from opcheck.sizes.summaries import (
    EVERY_FIELD,
    Dimension,
    FieldSummary,
    FunctionSummary,
    ObjectFlow,
    Sink,
    Site,
    Slot,
    SlotAssignment,
    SlotKind,
    Summary,
    Use,
)

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True, eq=False)
class Writer:
    """An assignment, with the function and the unit that it is in."""

    assignment: SlotAssignment
    owner: str
    unit: Key


class FunctionSummaries:
    def __init__(self, summaries: Iterable[tuple[Key, Summary]]) -> None:
        """Each summary comes with the name of its unit."""
        self.functions: dict[str, FunctionSummary] = {}
        self.units: dict[str, Key] = {}
        self.fields: dict[Slot, FieldSummary] = {}
        self.uses: dict[Slot, dict[Use, Key]] = {}
        self.definers: dict[Slot, Key] = {}
        self.sites: list[tuple[Site, str, Key]] = []
        """Each with its function and its unit."""
        self.flows: set[tuple[str, ObjectFlow]] = set()
        """Each with its function."""
        self._writers: dict[Slot, list[Writer]] = {}
        self._lengths: dict[tuple[Slot, int], bool] = {}
        self._makers = functools.cache(self._find_makers)
        self._borrowers = functools.cache(self._find_borrowers)
        links: list[tuple[str, str]] = []
        allocators: set[str] = set()
        for unit, summary in summaries:
            allocators.update(summary.allocators)
            self._add(unit, summary)
            links += summary.targets
        self._targets = _final_targets(links)
        self.pointers: dict[str, list[str]] = {}
        """The function pointers that lead to each function."""
        for pointer, targets in self._targets.items():
            for target in targets:
                self.pointers.setdefault(target, []).append(pointer)
        self.allocators = {pointer for f in allocators for pointer in self.pointers[f]}
        """The function pointers that can lead to malloc and its kin."""
        for slot, uses in list(self.uses.items()):
            for pointer in (
                self.pointers.get(slot.owner, ()) if slot.kind is SlotKind.PARAMETER else ()
            ):
                self._add_uses(slot._replace(owner=pointer), uses, self.definers[slot])

    def _add_uses(self, slot: Slot, uses: Iterable[Use], unit: Key) -> None:
        self.definers.setdefault(slot, unit)
        known = self.uses.setdefault(slot, {})
        known.update((use, known.get(use, unit)) for use in uses)

    def targets_of(self, callee: str) -> list[str]:
        """The functions that a call can lead to."""
        return self._targets.get(callee) or [callee]

    def definition_for(self, owner: str, reader: str) -> str:
        """`reader`, if it is another program's function of the same name; otherwise `owner`."""
        return reader if reader.startswith(f"{owner} ") else owner

    def names_of(self, owner: str) -> list[str]:
        """The names under which a function can be called."""
        return [owner, *self.pointers.get(owner, ())]

    def _add(self, unit: Key, summary: Summary) -> None:
        for slot, field in summary.fields.items():
            if field.path or slot not in self.fields:
                self.fields[slot] = field
        for slot, uses in summary.uses.items():
            self._add_uses(slot, uses, unit)
        for owner, function in summary.functions.items():
            other, arity = self.functions.get(owner, function), len(function.parameters)
            if (other.place, len(other.parameters)) != (function.place, arity):
                owner += f" {function.place.path} {arity}"  # Such as the main() of each program.
            # A header's function comes again from each unit, and macros may make it differ.
            first = self.functions.setdefault(owner, function)
            self.units.setdefault(owner, unit)
            self.sites += [(site, owner, unit) for site in function.sites]
            self.flows.update((owner, flow) for flow in function.flows)
            for assignment in function.assignments:
                if first is function or assignment not in first.assignments:
                    writer = Writer(assignment, owner, unit)
                    self._writers.setdefault(assignment.slot, []).append(writer)

    @functools.cached_property
    def callers(self) -> dict[str, list[str]]:
        callers: dict[str, list[str]] = {}
        for owner in self.functions:
            for callee in dict.fromkeys(self._callees(owner)):
                if callee != owner:
                    callers.setdefault(callee, []).append(owner)
        return callers

    def is_only_inlined(self, owner: str) -> bool:
        """Whether every call of it was analysed as a part of the caller."""
        return owner in self.callers and owner not in self._called and owner not in self.pointers

    @functools.cached_property
    def _called(self) -> set[str]:
        return {callee for function in self.functions.values() for callee in function.calls}

    def writers(self, slot: Slot) -> list[Writer]:
        if slot.kind is SlotKind.FIELD:
            whole = slot.record.rpartition("::")[2] + slot.owner.removeprefix(slot.record)
            slots = [slot, Slot(slot.kind, whole, EVERY_FIELD)]
        else:
            slots = self.aliases(slot)
        return [writer for each in slots for writer in self._writers.get(each, ())]

    def aliases(self, slot: Slot) -> list[Slot]:
        """The slots whose values a function's slot takes, given the calls through pointers."""
        owners = self.names_of if slot.kind is SlotKind.PARAMETER else self.targets_of
        return [slot._replace(owner=owner) for owner in owners(slot.owner)]

    @functools.cached_property
    def arrays(self) -> dict[Slot, list[str]]:
        """The functions that set each pointer field to what may be new memory."""
        arrays: dict[Slot, list[str]] = {}
        for owner, function in self.functions.items():
            for array in function.arrays:
                arrays.setdefault(array, []).append(owner)
        return arrays

    def is_length(self, slot: Slot | None, buffer: int) -> bool:
        """Whether a function, or one that it calls, uses the parameter as a length of `buffer`.

        For a field, whether any function does. For a result, whether it is the size of the tensor
        that the function is handed.
        """
        if slot is None:
            return True
        if slot.kind is SlotKind.FIELD:
            return slot._replace(position=buffer) in self._counts.get(slot, ())
        if (slot, buffer) not in self._lengths:
            self._lengths[slot, buffer] = False  # A placeholder that stops recursion.
            targets = {slot._replace(owner=owner) for owner in self.targets_of(slot.owner)}
            shown = {target for target in sorted(targets) if self._shows_length(target, buffer)}
            # Of the functions behind a pointer, one may read memory and another seek in a file.
            others = (use for target in targets - shown for use in self.uses.get(target, ()))
            leaves = any(u.sink is Sink.ARGUMENT and u.slot not in self.uses for u in others)
            self._lengths[slot, buffer] = bool(shown) and not leaves
        return self._lengths[slot, buffer]

    def _shows_length(self, slot: Slot, buffer: int) -> bool:
        if (function := self.functions.get(slot.owner)) is None:
            return False
        if slot.kind is SlotKind.RESULT:
            return function.counts_elements
        own = (use for use in function.lengths if use[:2] == (slot.position, buffer))
        return any(self.is_length(use.callee, use.beside) for use in own)

    def counted_by(self, slot: Slot, reader: str, writer: str = "") -> frozenset[Dimension]:
        """The arrays that a field is the length of, if they exist when `reader` runs.

        They always do if the `writer` of the field was handed one of them, as for a view.
        """
        arrays = self._counts.get(slot, ())
        is_view = any(writer in self._borrowers(array) for array in arrays if array != slot)
        if not is_view and any(reader in self._makers(array) for array in arrays):
            return frozenset()
        return frozenset(Dimension.numbered(str(array), slot.position) for array in arrays)

    @functools.cached_property
    def _counts(self) -> dict[Slot, set[Slot]]:
        counts: dict[Slot, set[Slot]] = {}
        for function in self.functions.values():
            for count, array in function.counts:
                counts.setdefault(count, set()).add(array)
        return counts

    def _find_makers(self, array: Slot) -> set[str]:
        """The functions that run while the array in a field is being made."""
        return self.reached_from(self.arrays.get(array, ()))

    def _find_borrowers(self, array: Slot) -> set[str]:
        """The functions that set the array in a field to one of their parameters."""
        given = ((w.owner, w.assignment.term.slot) for w in self._writers.get(array, ()))
        found = {owner for owner, slot in given if slot and slot.kind is SlotKind.PARAMETER}
        return found.difference(self.arrays.get(array, ()))

    def leading_to(self, owners: Iterable[str]) -> set[str]:
        """`owners`, and the functions that call them, however indirectly."""
        return closure(owners, lambda owner: self.callers.get(owner, ()))

    def reached_from(self, owners: Iterable[str]) -> set[str]:
        return closure(owners, self._callees)

    def _callees(self, owner: str) -> list[str]:
        function = self.functions.get(owner)
        called = (*function.calls, *function.inlined) if function else ()
        return [target for callee in called for target in self.targets_of(callee)]


def never_returning(summaries: Sequence[Summary]) -> set[str]:
    """The functions that end the program or jump away, and the pointers that lead only to such."""
    verdicts = {(owner, f.returns) for each in summaries for owner, f in each.functions.items()}
    found = {owner for owner, _ in verdicts if (owner, True) not in verdicts}
    pointers = _final_targets(link for each in summaries for link in each.targets)
    return found | {name for name, targets in pointers.items() if targets and found >= {*targets}}


def _final_targets(links: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The functions that each pointer can lead to."""
    onward: dict[str, set[str]] = {}
    for pointer, target in links:
        onward.setdefault(pointer, set()).add(target)
    return {
        pointer: sorted(closure([pointer], lambda name: onward.get(name, ())) - onward.keys())
        for pointer in onward
    }


def closure(starts: Iterable[_T], neighbours: Callable[[_T], Iterable[_T]]) -> set[_T]:
    """`starts`, and all that can be reached from them."""
    found = set(starts)
    pending = list(found)
    for name in pending:
        new = set(neighbours(name)) - found
        found |= new
        pending += new
    return found
