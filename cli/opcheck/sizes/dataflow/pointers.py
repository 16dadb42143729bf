"""Names the object that a pointer leads to, and lists the ways that a function hands objects on.

A pointer whose way is not followed step by step may lead to any object.
"""

from collections.abc import Iterator, Sequence

from opcheck.sizes.dataflow.executions import CallResult, Execution, OpaqueCall, Parameter, Write
from opcheck.sizes.dataflow.library import CallRole
from opcheck.sizes.dataflow.unit import TranslationUnit
from opcheck.sizes.dataflow.values import (
    GlobalAddress,
    Loaded,
    LocalAddress,
    Member,
    Symbolic,
    ancestry,
    global_in,
    members_of,
    plain,
    root_of,
    steps_of,
)
from opcheck.sizes.ir.instructions import OTHER, POINTER
from opcheck.sizes.summaries import ANY_OBJECT, ObjectFlow, Slot, SlotKind

_JOINS = frozenset(("phi", "loop"))
_MAX_CHOICES = 8


class Pointers:
    def __init__(self, unit: TranslationUnit, execution: Execution) -> None:
        self._unit = unit
        self._execution = execution
        self._owner = unit.owner(execution.frame.function.symbol)

    def holder(self, address: Symbolic, field: Member | None) -> Slot:
        """The object whose `field` is at `address`. With no field, the object at that address."""
        members = members_of(address)
        found = self._objects(address, members[: members.index(field)] if field else members)
        return found[0] if len(found) == 1 else ANY_OBJECT

    def flows(self) -> Iterator[ObjectFlow]:
        run = self._execution
        for call in run.calls:
            yield from self._through_call(call)
        for write in run.writes:
            yield from self._through_store(write)
        for value, _ in run.results:
            yield from self._into(Slot(SlotKind.RESULT, self._owner), value)

    def _through_call(self, call: OpaqueCall) -> Iterator[ObjectFlow]:
        callee = call.callee
        pointers = {i: value for i, value in enumerate(call.arguments) if value.bits == POINTER}
        if callee.owner and not callee.is_library:
            for index, pointer in pointers.items():
                yield from self._into(Slot(SlotKind.PARAMETER, callee.owner, index), pointer)
                if (members := members_of(pointer)) and members[-1].is_pointer:
                    yield ObjectFlow(ANY_OBJECT, members[-1].slot)  # The callee may set it.
            if type(call.result) is CallResult and call.result.bits == POINTER:
                result = Slot(SlotKind.RESULT, callee.owner)
                yield ObjectFlow(result, self._object(call.result))
        elif callee.name in ("memcpy", "memmove") and len(pointers) == 2:
            for copy in self._of(pointers[0]):
                yield from (ObjectFlow(each, copy, is_copy=True) for each in self._of(pointers[1]))
        elif callee.role is None and len(pointers) > 1:
            for index in filter(callee.may_write, pointers):
                yield from self._overwritten(pointers[index])

    def _through_store(self, write: Write) -> Iterator[ObjectFlow]:
        members, root = members_of(write.address), root_of(write.address)
        is_whole = not members or (write.value.bits == OTHER and write.instruction.op == "store")
        if type(root) is LocalAddress and is_whole and write.value.bits != POINTER:
            yield from self._overwritten(root)  # A small struct is passed in registers.
        elif members:
            yield from self._into(members[-1].slot, write.value)
        elif type(root) is GlobalAddress:
            variable = self._unit.owner(global_in(root.symbol))
            yield from self._into(Slot(SlotKind.GLOBAL, variable), write.value)

    def _into(self, slot: Slot, value: Symbolic) -> Iterator[ObjectFlow]:
        if value.bits == POINTER:
            yield from (ObjectFlow(each, slot) for each in self._of(value))

    def _overwritten(self, pointer: Symbolic) -> Iterator[ObjectFlow]:
        return (ObjectFlow(ANY_OBJECT, each, is_copy=True) for each in self._of(pointer))

    def _of(self, pointer: Symbolic) -> list[Slot]:
        return self._objects(pointer, members_of(pointer))

    def _objects(self, pointer: Symbolic, members: Sequence[Member]) -> list[Slot]:
        """What `pointer` may lead to, by way of `members`."""
        is_by_bytes = any(step[0] == "i8" for step in steps_of(pointer))
        if is_by_bytes or not all(member.is_own for member in members):
            return [ANY_OBJECT]
        # A struct's first member has the struct's own address, and a cast turns one into the other.
        if inner := [member.slot for member in members if member.slot.position]:
            return [inner[-1]._replace(kind=SlotKind.OBJECT)]
        choices = ancestry(plain(root_of(pointer)), _JOINS, _MAX_CHOICES)
        if len(choices) >= _MAX_CHOICES:
            return [ANY_OBJECT]
        ends = (choice for choice in choices if choice.op not in (*_JOINS, "const"))
        return list(dict.fromkeys(map(self._object, ends)))

    def _object(self, pointer: Symbolic) -> Slot:
        if type(pointer) is Parameter:
            return Slot(SlotKind.PARAMETER, self._owner, pointer.index)
        if type(pointer) is LocalAddress and not pointer.is_scalar:
            return Slot(SlotKind.OBJECT, f"{self._owner} {pointer.name}")
        if type(pointer) is GlobalAddress and global_in(pointer.symbol) == pointer.symbol:
            return Slot(SlotKind.OBJECT, self._unit.owner(pointer.symbol))
        if type(pointer) is CallResult and _is_followed(call := pointer.call):
            return Slot(SlotKind.OBJECT, f"{self._owner} {call.place.line}", call.place.column)
        if type(pointer) is Loaded:
            members, root = members_of(pointer.address), root_of(pointer.address)
            if members and members[-1].is_pointer:
                return members[-1].slot
            if not members and type(root) is GlobalAddress:
                return Slot(SlotKind.GLOBAL, self._unit.owner(global_in(root.symbol)))
        return ANY_OBJECT


def _is_followed(call: OpaqueCall) -> bool:
    """Whether its result is new memory, or is what one of the project's functions returns."""
    callee = call.callee
    if callee.is_library:
        return callee.role is CallRole.ALLOCATES and POINTER not in call.instruction.widths
    return bool(callee.owner)
