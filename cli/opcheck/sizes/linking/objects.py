"""Tells the objects of one type apart, so that a read of a field sees only the stores to its own.

An object is a variable, a struct inside another, or what one call of a constructor returns. All
that the project's users make or hold count as one more.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from opcheck.sizes.linking.estimates import Estimate
from opcheck.sizes.linking.functions import FunctionSummaries, Writer, closure
from opcheck.sizes.linking.public_api import PublicApi
from opcheck.sizes.summaries import ANY_OBJECT, Slot, SlotKind, Term, TermKind

_USERS = Slot(SlotKind.OBJECT, "users")
_OPEN = frozenset((ANY_OBJECT, _USERS))


@dataclass(frozen=True, eq=False)
class OwnObjects:
    """What a pointer can lead to, if the project made all of it."""

    objects: frozenset[Slot]
    """With those that they were copied from."""
    is_exposed: bool
    """Users can get hold of one, and hand it to a public function."""


class Objects:
    def __init__(self, project: FunctionSummaries, api: PublicApi) -> None:
        self._project = project
        self._api = api
        self._sources: dict[Slot, set[Slot]] = {}
        self._copies: dict[Slot, set[Slot]] = {}
        """For each pointer, those whose objects are copied to where it leads."""
        for owner, flow in project.flows:
            if api.stands_alone(owner):
                links = self._copies if flow.is_copy else self._sources
                links.setdefault(flow.destination, set()).add(flow.source)
        stored = (slot for slot in self._sources if slot.kind in (SlotKind.FIELD, SlotKind.GLOBAL))
        self._kept = closure(
            stored, lambda p: () if p.kind is SlotKind.OBJECT else self._assigned_to(p)
        )
        """The pointers that end up in a field or a global, other than by being returned."""
        self._is_constructor: dict[str, bool] = {}
        self._inflow = functools.cache(self._find_inflow)
        self._objects = functools.cache(self._find_objects)
        self._own = functools.cache(self._find_own)
        self._setters = functools.cache(self._find_setters)

    def own(self, holder: Slot) -> OwnObjects | None:
        """None if the pointer may lead to an object of the users', or was not followed."""
        return self._own(self._objects(holder))

    def is_stored_to(self, own: OwnObjects, writer: Writer) -> bool:
        written = self._objects(writer.assignment.holder)
        if own.is_exposed and _USERS in written:
            return True
        return not (written.isdisjoint(own.objects) and written.isdisjoint(self._strays))

    def closed_to_users(self, own: OwnObjects, field: Slot, reader: str) -> frozenset[str]:
        """The public constructors and setters of a field, if users never call them for `own`."""
        setters, running = self._setters(field)
        return frozenset() if own.is_exposed or reader in running else setters

    def _find_own(self, direct: frozenset[Slot]) -> OwnObjects | None:
        seen = closure(direct, lambda made: self._copied.get(made, set()) | self._unfinished(made))
        if not seen or not seen.isdisjoint(_OPEN):
            return None
        return OwnObjects(frozenset(seen), any(map(self._is_exposed, seen)))

    def _find_setters(self, field: Slot) -> tuple[frozenset[str], set[str]]:
        """The public functions that set it in an object they get or give, and their callees."""
        holders = {writer.assignment.holder for writer in self._project.writers(field)}
        passed = closure(holders, lambda p: self._inflow(p) if p.kind is SlotKind.PARAMETER else ())
        found = {pointer.owner for pointer in passed if pointer.kind is SlotKind.PARAMETER}
        found.update(*(self._constructors.get(pointer, ()) for pointer in passed))
        setters = frozenset(filter(self._api.has_function, found))
        return setters, self._project.reached_from(setters)

    @functools.cached_property
    def _constructors(self) -> dict[Slot, set[str]]:
        """The functions that return each object as a new one."""
        constructors: dict[Slot, set[str]] = {}
        for function in filter(self._makes_new, self._returners):
            for made in closure(self._returned_by(function), self._unfinished):
                constructors.setdefault(made, set()).add(function)
        return constructors

    @functools.cached_property
    def _copied(self) -> dict[Slot, set[Slot]]:
        """The objects that are copied into each one."""
        copied: dict[Slot, set[Slot]] = {}
        for destination, sources in self._copies.items():
            originals = set[Slot]().union(*map(self._objects, sources))
            for copy in self._objects(destination):
                copied.setdefault(copy, set()).update(originals)
        return copied

    @functools.cached_property
    def _strays(self) -> set[Slot]:
        """What goes through a pointer that was not followed may arrive in any object."""
        return closure([ANY_OBJECT], lambda made: self._copied.get(made, set()) - {_USERS})

    def _is_exposed(self, made: Slot) -> bool:
        return made in self._given or self._api.is_visible(made._replace(kind=SlotKind.FIELD))

    @functools.cached_property
    def _given(self) -> set[Slot]:
        """What users can get from a getter, or from a field that they can see."""
        getters = (f for f in self._returners if not self._makes_new(f))
        results = [Slot(SlotKind.RESULT, f) for f in getters if self._api.has_function(f)]
        return closure([*results, *filter(self._api.is_visible, self._sources)], self._inflow)

    def _find_objects(self, pointer: Slot) -> frozenset[Slot]:
        return frozenset(s for s in closure([pointer], self._inflow) if not self._inflow(s))

    def _find_inflow(self, pointer: Slot) -> set[Slot]:
        """The pointers that it gets its value from. An object has none."""
        sources = set(self._assigned_to(pointer))
        if pointer.kind is SlotKind.OBJECT:
            return {result for result in sources if not self._makes_new(result.owner)}
        is_public = pointer.kind is SlotKind.PARAMETER and self._api.has_function(pointer.owner)
        if is_public or (pointer.kind is SlotKind.FIELD and self._api.has_field(pointer)):
            sources.add(_USERS)
        return sources or {ANY_OBJECT}

    def _assigned_to(self, pointer: Slot) -> Iterable[Slot]:
        is_call = pointer.kind in (SlotKind.PARAMETER, SlotKind.RESULT)
        aliases = self._project.aliases(pointer) if is_call else [pointer]
        return (source for alias in aliases for source in self._sources.get(alias, ()))

    def _unfinished(self, made: Slot) -> set[Slot]:
        """What the result of a call was, while its constructor ran."""
        callees = (result.owner for result in self._sources.get(made, ()))
        targets = (target for callee in callees for target in self._project.targets_of(callee))
        return set[Slot]().union(*map(self._returned_by, filter(self._makes_new, targets)))

    @functools.cached_property
    def _returners(self) -> list[str]:
        return sorted(slot.owner for slot in self._sources if slot.kind is SlotKind.RESULT)

    def _returned_by(self, function: str) -> set[Slot]:
        return self._sources.get(Slot(SlotKind.RESULT, function), set())

    def _makes_new(self, callee: str) -> bool:
        """Whether each call gives an object that nothing else points at."""
        project = self._project
        if callee not in self._is_constructor:
            self._is_constructor[callee] = False  # A placeholder that stops recursion.
            if (targets := project.targets_of(callee)) != [callee]:
                # The functions behind one pointer keep one contract.
                is_new = callee in project.allocators or any(map(self._makes_new, targets))
            else:
                made = sorted(self._returned_by(callee))
                is_new = bool(made) and all(self._is_new(each, callee) for each in made)
            self._is_constructor[callee] = is_new
        return self._is_constructor[callee]

    def _is_new(self, made: Slot, function: str) -> bool:
        is_local = made.kind is SlotKind.OBJECT and made.owner.startswith(f"{function} ")
        results = self._sources.get(made, ())
        is_unshared = is_local and made not in self._kept
        return is_unshared and all(self._makes_new(result.owner) for result in results)


def kept_apart(factors: Sequence[Term], estimates: list[Estimate]) -> list[Estimate]:
    """In `a->rows * b->cols`, the two are not dimensions of one array, though their fields are."""
    holders: dict[str, set[Slot]] = {}
    for factor in factors:
        while factor.kind is TermKind.STEP:
            factor = factor.args[0]
        if factor.slot and factor.holder.kind is SlotKind.PARAMETER:
            holders.setdefault(factor.slot.owner, set()).add(factor.holder)
    if all(len(each) == 1 for each in holders.values()):
        return estimates
    return [
        replace(each, source=each.source and replace(each.source, dimensions=frozenset()))
        for each in estimates
    ]
