"""Finds the values that a function uses as lengths of buffers that it did not allocate.

On a 32-bit target such a buffer has at most PTRDIFF_MAX bytes, and that bounds its length.
"""

import itertools
from collections.abc import Hashable
from typing import NamedTuple

from opcheck.sizes.dataflow.accesses import own_member
from opcheck.sizes.dataflow.constraints import Constraints
from opcheck.sizes.dataflow.counters import counter_in, rounds_of
from opcheck.sizes.dataflow.executions import CallResult, Execution, OpaqueCall, Parameter
from opcheck.sizes.dataflow.library import CallRole
from opcheck.sizes.dataflow.memory import array_of, is_variable
from opcheck.sizes.dataflow.ranges import Ranges
from opcheck.sizes.dataflow.tensors import Tensors
from opcheck.sizes.dataflow.values import (
    Branch,
    Loaded,
    LoopVariable,
    PartAddress,
    Phi,
    Symbolic,
    base_of,
    members_of,
    number_of,
    plain,
    root_of,
    split_product,
    steps_of,
    unextended,
)
from opcheck.sizes.ir import types
from opcheck.sizes.ir.instructions import POINTER, IrAddress
from opcheck.sizes.summaries import LARGEST_BUFFER, Dimension, ParameterLength, Slot, SlotKind

_ELEMENT_BYTES = {"i8": 1, "i16": 2, "half": 2, "i64": 8, "double": 8}
_TRANSFERS = (CallRole.COPIES, CallRole.READS, CallRole.WRITES)
_MAX_ACCESSES = 8
_ARGUMENT_BYTES = 4
GUARDED = 1 << 24
"""A copy that runs only for lengths below this says nothing about the large ones."""


def bare(value: Symbolic) -> Symbolic:
    """`value` before any change of width."""
    while (value := unextended(value)).op == "trunc" and value.bits >= 32:
        value = value.args[0]
    return value


def measured_object(value: Symbolic, execution: Execution) -> Symbolic | None:
    """The array that `value` is a size of, if a library gave it as one."""
    value = bare(value)
    if type(value) is CallResult and value.call.callee.role is CallRole.MEASURES:
        return next((a for a in value.call.arguments if a.bits == POINTER), value)
    if (
        type(value) is Loaded
        and value in execution.loads
        and not execution.loads[value].frame.is_own
    ):
        members = members_of(value.address)
        is_size = value.bits == execution.frame.function.module.pointer_bits
        return root_of(value.address) if is_size and members and not members[-1].is_own else None
    if value.op in ("sdiv", "udiv") and number_of(value.args[1]):
        value = bare(value.args[0])
    if value.op == "sub" and all(arg.op == "ptrtoint" for arg in value.args):
        return value.args[0].args[0]
    return None


class _Access(NamedTuple):
    """What shows a value to be a length."""

    buffer: Symbolic
    """The parameter or field that points at the buffer."""
    callee: Slot | None = None
    beside: int = 0
    """If only other functions can show it, the parameters or fields that receive the two."""


class Buffers:
    def __init__(self, execution: Execution, ranges: Ranges, owner: str) -> None:
        self.tensors = Tensors(execution, owner)
        self._execution = execution
        self._ranges = ranges
        self._owner = owner
        self._limits: dict[int, int] = {}
        self._tables: dict[Hashable, int] = {}
        """The same for every element of an array, such as the row starts of a sparse matrix."""
        self._accesses: dict[int, dict[tuple[object, ...], _Access]] = {}
        self._axes: dict[int, tuple[int, dict[int, int]]] = {}
        """For each buffer, its own number and one for each of its lengths."""
        self._squares: set[tuple[int, int]] = set()
        """Each value that counts both the rows and the columns of a buffer, with that buffer."""
        self.parameters: list[ParameterLength] = []
        self.counts: dict[tuple[Slot, Slot], None] = {}
        """Each field that is a length, with the field of the same object that holds the array."""
        if execution.frame.function.module.pointer_bits == 32:
            self._find()

    def limit(self, value: Symbolic) -> int | None:
        """The most that `value` can be, if this function shows it to be the length of a buffer."""
        value = bare(value)
        if value.key in self._limits or value.op != "mul":
            return self._limits.get(value.key) or self._tables.get(_table_of(value))
        variables = split_product([value])[1]
        if len({bare(variable).key for variable in variables}) < max(len(variables), 2):
            return None
        # Different sizes of one array, such as its rows and columns, multiply to a size of it.
        arrays = (measured_object(variable, self._execution) for variable in variables)
        objects = {array and _outermost(array).key for array in arrays}
        return LARGEST_BUFFER if len(objects) == 1 and None not in objects else None

    def dimensions(self, value: Symbolic) -> tuple[Dimension, ...]:
        """The buffers that `value` is a length of. Any two lengths of one are taken to multiply."""
        value = bare(value)
        if type(value) is CallResult and any(a in self.tensors for a in value.call.arguments[:1]):
            result = value.call.callee.slot(SlotKind.RESULT)
            return (Dimension("", "", result),) if result else ()
        found = []
        for access in self._accesses.get(value.key, {}).values() if value.op != "mul" else ():
            number, axes = self._axes.setdefault(_rows_of(access.buffer).key, (len(self._axes), {}))
            is_square = (value.key, access.buffer.key) in self._squares
            for key in (value.key, ~value.key)[: 1 + is_square]:
                axis = axes.setdefault(key, len(axes))
                dimension = Dimension.numbered(f"{self._owner} buffer {number}", axis)
                found.append(dimension._replace(callee=access.callee, beside=access.beside))
        return tuple(found)

    def _find(self) -> None:
        execution = self._execution
        for call in execution.calls:
            if call.frame.is_own:
                self._find_in_call(call)
        self._find_in_views()
        for cycle in execution.cycles:
            if cycle.takes_arguments and (count := rounds_of(cycle)):
                self._hold(count, LARGEST_BUFFER // _ARGUMENT_BYTES, cycle.entry, _Access(count))
        for index, use in execution.indexes:
            assert use.other is not None and isinstance(use.instruction, IrAddress)
            if origin := self._origin(use.other):
                size = _ELEMENT_BYTES.get(use.instruction.type_name, 4)
                self._hold(index, LARGEST_BUFFER // size, use.path, _Access(origin))
        accessed = [(load.address, at) for load, at in execution.loads.items()]
        for address, at in (*accessed, *((write.address, write) for write in execution.writes)):
            walker = root_of(address)
            while type(walker) is LoopVariable and at.frame.is_own:
                rounds = rounds_of(walker.cycle) if len(walker.args) > 1 else None
                if rounds and (origin := self._origin(walker)):
                    self._hold(rounds, LARGEST_BUFFER, walker.cycle.entry, _Access(origin))
                walker = root_of(walker.args[0])

    def _find_in_views(self) -> None:
        """A parameter that is kept beside the caller's array may be its length elsewhere."""
        kept: dict[int, list[tuple[Slot, Parameter, Branch]]] = {}
        for write in self._execution.writes:
            member, value = own_member(write.address), bare(write.value)
            if member and type(value) is Parameter and not member.holds_record:
                holder = root_of(write.address).key
                kept.setdefault(holder, []).append((member.slot, value, write.path))
        for fields in kept.values():
            arrays = [(slot, value) for slot, value, _ in fields if value.bits == POINTER]
            for (count, value, path), (array, buffer) in itertools.product(fields, arrays[:8]):
                if value.bits in (32, 64) and count.owner == array.owner:
                    self._hold(value, LARGEST_BUFFER, path, _Access(buffer, count, array.position))

    def _find_in_call(self, call: OpaqueCall) -> None:
        callee = call.callee
        lengths = {
            index: value
            for index, value in enumerate(call.arguments)
            if value.bits >= 32 and value.op != "const" and not callee.takes_position(index)
        }
        if not lengths or (callee.role and callee.role not in _TRANSFERS):
            return
        function, operands = call.frame.function, call.instruction.operands
        pointers = [(i, a) for i, a in enumerate(call.arguments) if a.bits == POINTER]
        beside = [pointer for _, pointer in pointers]
        if callee.role in (CallRole.READS, CallRole.WRITES):
            pointers = [(i, a) for i, a in pointers if i == callee.buffer]
        elif not callee.role or "::" in callee.name:
            # The arrays of a struct that may be changed could be ones that this length has sized.
            pointers = [
                (i, a)
                for i, a in pointers
                if types.points_at_data(function, operands[i])
                or (not callee.role and types.points_at_constant(function, operands[i]))
            ]
        origins = {i: origin for i, pointer in pointers if (origin := self._origin(pointer))}
        for index, length in lengths.items():
            if callee.role:
                accesses = [_Access(origin) for origin in origins.values()]
            elif callee.is_library and "::" in callee.name:
                continue  # A length that is truncated into a library's view is still a fault.
            elif any(_are_siblings(length, pointer) for pointer in beside):
                accesses = [_Access(length)]
            elif (slot := callee.slot(SlotKind.PARAMETER, index)) and not callee.is_library:
                accesses = [_Access(origin, slot, i) for i, origin in origins.items()]
            else:
                continue
            for access in accesses:
                self._hold(length, LARGEST_BUFFER, call.path, access)

    def _origin(self, pointer: Symbolic) -> Symbolic | None:
        """The parameter or field that `pointer` comes from. None if its memory may be new."""
        if type(pointer := base_of(pointer)) is Loaded:
            holder = root_of(pointer.address)
            is_unchanged = holder.key not in self._execution.escaped
            return pointer if is_unchanged and self._origin(holder) else None
        if type(pointer) is CallResult and pointer.is_repeatable:
            given = (self._origin(a) for a in pointer.call.arguments if a.bits == POINTER)
            return pointer if any(given) else None
        return pointer if type(pointer) is Parameter else None

    def _hold(self, value: Symbolic, most: int, path: Branch, access: _Access) -> None:
        """Record that `value` is at most `most`, and so are the terms and factors in it."""
        value = bare(value)
        if value.op == "const" or not self._is_news(value, most, access):
            return
        counter = counter_in(value)
        if type(counter) is LoopVariable:
            if rounds := rounds_of(counter.cycle):
                self._record(value, most, access)
                # Where it starts may be the count of an outer loop.
                for part in (rounds, counter.args[0]):
                    self._hold(part, most, counter.cycle.entry, access)
            return
        if value.op != "mul" and self._most(value, path) < GUARDED:
            return
        self._record(value, most, access)
        # Counting back from the end, as in n - 1 - i, shows as much as n does.
        is_back = value.op == "sub" and (value.args[1].op == "const" or counter_in(value.args[1]))
        if value.op == "add" or is_back:
            for term in value.args:
                self._hold(term, most, path, access)
        elif type(value) is Phi and len(value.args) == 2:
            for arg, arm in zip(value.args, value.merge.arms, strict=True):
                # The smaller of two values, as in min(n, room), is no length when it is large.
                known = self._ranges.at(arm)
                if not (known and (bound := known.bound(bare(arg))) and bound.ceiling):
                    self._hold(arg, most, arm, access)
        elif type(value) is LoopVariable:
            for each_round in value.args:
                self._hold(each_round, most, value.cycle.entry, access)
        elif value.op in ("udiv", "sdiv") and (divisor := number_of(value.args[1])):
            self._hold(value.args[0], min(most * divisor, LARGEST_BUFFER), path, access)
        elif value.op == "mul":
            coefficient, variables = split_product([value])
            keys = {bare(variable).key for variable in variables}
            for variable in variables:
                self._hold(variable, most // max(coefficient, 1), path, access)
                counter = counter_in(variable)
                rounds = rounds_of(counter.cycle) if type(counter) is LoopVariable else None
                if rounds and bare(rounds).key in keys:
                    self._squares.add((bare(rounds).key, access.buffer.key))

    def _most(self, value: Symbolic, path: Branch) -> int:
        known = Constraints() if self._ranges.is_free(value) else self._ranges.at(path)
        return self._ranges.most(value, known) if known else 0

    def _is_news(self, value: Symbolic, most: int, access: _Access) -> bool:
        if access.callee is None and most < self._limits.get(value.key, most + 1):
            return True
        known = self._accesses.get(value.key, ())
        return len(known) < _MAX_ACCESSES and (access.buffer.key, *access[1:]) not in known

    def _record(self, value: Symbolic, most: int, access: _Access) -> None:
        buffer, known = access.buffer, self._accesses.setdefault(value.key, {})
        known[buffer.key, *access[1:]] = access
        if type(value) is Parameter and type(holder := _outermost(buffer)) is Parameter:
            self.parameters.append(ParameterLength(value.index, holder.index, *access[1:]))
        if access.callee:
            return
        self._limits[value.key] = min(most, self._limits.get(value.key, most))
        if table := _table_of(value):
            self._tables[table] = self._limits[value.key]
        if type(value) is Loaded and type(buffer) is Loaded:
            field = value.address
            if not members_of(field) and type(offsets := base_of(field)) is Loaded:
                field = offsets.address  # As the row starts of a sparse matrix count its values.
            count, array = own_member(field), own_member(buffer.address)
            is_beside = root_of(field).key == root_of(buffer.address).key
            if count and array and is_beside and not count.is_array:
                self.counts[count.slot, array.slot] = None


def _table_of(value: Symbolic) -> Hashable:
    """The array that `value` is read from at a variable index; or else None."""
    if type(value) is Loaded and any(map(is_variable, steps_of(value.address))):
        return array_of(value.address)
    return None


def _outermost(pointer: Symbolic) -> Symbolic:
    """The object that leads to `pointer`, as an array does to the shape that it points at."""
    while type(pointer := root_of(plain(pointer))) is Loaded:
        pointer = pointer.address
    return pointer


def _rows_of(buffer: Symbolic) -> Symbolic:
    """The table that `buffer` is a row of, as in rows[i][j]; or else itself."""
    while type(buffer) is Loaded and type(address := buffer.address) is PartAddress:
        if address.members or not is_variable(address.steps[-1]):
            break
        buffer = plain(root_of(address))
    return buffer


def _are_siblings(length: Symbolic, pointer: Symbolic) -> bool:
    """Whether both are read from one struct, as are `view.data` and `view.bytes / 4`."""
    length, pointer = bare(length), plain(pointer)
    if length.op in ("udiv", "sdiv"):
        length = bare(length.args[0])
    if type(length) is not Loaded or type(pointer) is not Loaded:
        return False
    a, b = length.address, pointer.address
    if type(a) is not PartAddress or type(b) is not PartAddress or not b.members:
        return False
    return a.parent.key == b.parent.key and not b.members[-1].holds_record
