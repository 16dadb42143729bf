"""Where a value enters a function: as a parameter, from memory, or from a call."""

from collections.abc import Callable, Iterable

from opcheck.sizes.dataflow.accesses import own_member
from opcheck.sizes.dataflow.executions import (
    CallOutput,
    CallResult,
    Execution,
    OpaqueCall,
    Parameter,
)
from opcheck.sizes.dataflow.library import CallRole
from opcheck.sizes.dataflow.pointers import Pointers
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
    number_of,
    plain,
    root_of,
)
from opcheck.sizes.ir import types
from opcheck.sizes.ir.debug import IntegerType
from opcheck.sizes.ir.instructions import FLOAT, POINTER
from opcheck.sizes.summaries import UNBOUNDED, Slot, SlotKind, Term, TermKind

UNTRACED = Term(TermKind.UNKNOWN, UNBOUNDED)
_POINTER_STEPS = frozenset(("getelementptr", "phi", "loop"))


def choice(terms: Iterable[Term], most: int) -> Term:
    """One of `terms`, and no more than `most`."""
    flat = dict.fromkeys(
        part
        for term in terms
        for part in (term.args if term.kind is TermKind.CHOICE and term.most >= most else (term,))
    )
    constants = [term for term in flat if term.kind is TermKind.CONSTANT]
    parts = [term for term in flat if term.kind is not TermKind.CONSTANT]
    parts += sorted(constants, key=lambda term: term.most)[-1:]
    if len(parts) == 1:
        return parts[0]._replace(most=min(parts[0].most, most))
    return Term(TermKind.CHOICE if parts else TermKind.UNKNOWN, most, tuple(parts))


class Origins:
    def __init__(
        self, unit: TranslationUnit, execution: Execution, build: Callable[[Symbolic], Term]
    ) -> None:
        """`build` gives the term of any value, and of the numbers behind a pointer."""
        self._unit = unit
        self._execution = execution
        self._build = build
        self._pointers = Pointers(unit, execution)
        self.owner = unit.owner(execution.frame.function.symbol)

    def of(self, value: Symbolic, most: int, integer: IntegerType | None) -> Term:
        if type(value) is CallResult:
            term = self._result(value.call, integer)
        elif type(value) is Loaded and self._is_raw_byte(value):
            term = Term(TermKind.PARSED, most, place=self._execution.loads[value].place)
        else:
            term = self.behind(value)
            if value.bits == FLOAT and term.slot and term.slot.kind is SlotKind.OUTPUT:
                term = term._replace(name="")  # No source: it is data.
        return term._replace(most=min(term.most, most))

    def measure(self, value: Symbolic, array: Symbolic, most: int) -> Term:
        term = Term(TermKind.MEASURE, most, (self._build(array),))
        if type(value) is CallResult:
            return term._replace(place=value.call.place, name=value.call.callee.name)
        return term

    def _is_raw_byte(self, load: Loaded) -> bool:
        """A number that is put together from the bytes of a buffer is being parsed."""
        if load.bits != 8 or members_of(load.address) or load not in self._execution.loads:
            return False
        bases = ancestry(load.address, _POINTER_STEPS, 12)
        is_table = any(type(base) is GlobalAddress for base in bases)
        return not is_table and type(root_of(load.address)) is not LocalAddress

    def behind(self, value: Symbolic) -> Term:
        """For a pointer, the numbers that it leads to."""
        value = plain(value)
        if type(value) is Parameter and self.owner != "@main":  # argc counts what exists.
            slot = Slot(SlotKind.PARAMETER, self.owner, value.index)
            return Term(TermKind.SLOT, UNBOUNDED, slot=slot)
        if type(value) is Loaded:
            return self._loaded(value)
        if type(value) is CallOutput:
            return self._output(value)
        if type(value) is CallResult:
            if _maps_file(value.call):
                return _input(TermKind.READ, value.call)
            holder = _holder(value)
            return self._build(holder) if holder else UNTRACED
        if type(value) is GlobalAddress and global_in(value.symbol) in self._unit.module.globals:
            slot = Slot(SlotKind.GLOBAL, self._unit.owner(value.symbol))
            return Term(TermKind.SLOT, UNBOUNDED, slot=slot)
        if value.op == "getelementptr":
            return self._in_memory(value, None)
        if value.op in ("phi", "loop"):
            return choice(map(self._build, value.args[: 4 if value.op == "phi" else 1]), UNBOUNDED)
        return UNTRACED

    def _loaded(self, load: Loaded) -> Term:
        if _is_copied_pointer(load):
            return UNTRACED
        term = self._in_memory(load.address, load.writer)
        at = self._execution.loads.get(load)
        if term.kind is TermKind.MEMBER and at and at.frame.caller:
            return term._replace(name=self._unit.owner(at.frame.own_function().symbol))
        return term

    def _in_memory(self, address: Symbolic, writer: Symbolic | None) -> Term:
        member = own_member(address)
        if type(writer) is CallOutput and member:
            written = own_member(writer.call.arguments[writer.index])
            if written is member:
                return choice((self._build(writer), self._field(address, member)), UNBOUNDED)
            # A call that was handed one field has not set the others.
            writer = writer if written is None or written.holds_record else None
        elif member:
            writer = None
        term = self._build(writer or root_of(address))
        for part in members_of(address):
            if part.is_own:
                term = self._field(address, part, term)
        return term

    def _field(self, address: Symbolic, member: Member, base: Term = UNTRACED) -> Term:
        args = () if base.kind is TermKind.UNKNOWN else (base,)
        holder = self._pointers.holder(address, member)
        return Term(TermKind.MEMBER, UNBOUNDED, args, member.slot, holder=holder)

    def _output(self, output: CallOutput) -> Term:
        call, callee = output.call, output.call.callee
        if callee.role in (CallRole.READS, CallRole.TELLS, CallRole.GETS_BYTE):
            return _input(TermKind.READ, call)
        if callee.role is CallRole.INFORMS:
            return UNTRACED
        if callee.role is CallRole.PARSES or (not callee.role and _is_scanned(output)):
            return _input(TermKind.PARSED, call)
        if callee.role is CallRole.COPIES and _copies_from_bytes(call):
            return _input(TermKind.PARSED, call)
        if callee.is_library and (callee.function or callee.role or "::" in callee.name):
            # A container holds what was put in it.
            others = (i for i in range(len(call.arguments)) if i != output.index)
            values = [v for i in others for v in call.contents.get(i, [call.arguments[i]])]
            return Term(TermKind.LOOP_SUM, UNBOUNDED, tuple(map(self._build, values[:4])))
        term = self._from_callee(call, SlotKind.OUTPUT, output.index)
        return term._replace(name="") if _asks_for_workspace(call) else term

    def _result(self, call: OpaqueCall, integer: IntegerType | None) -> Term:
        callee, arguments = call.callee, call.arguments
        if callee.role is CallRole.PARSES:
            return _input(TermKind.PARSED, call)
        if callee.role in (CallRole.TELLS, CallRole.GETS_BYTE):
            return _input(TermKind.READ, call)
        if callee.role is CallRole.GROWS:
            return Term(TermKind.LOOP_PRODUCT, UNBOUNDED, tuple(map(self._build, arguments)))
        if callee.role or (callee.is_library and integer and integer.pointer_sized):
            # It counts what exists: the bytes that were read, say, or the keys of a map.
            return UNTRACED
        return self._from_callee(call, SlotKind.RESULT, 0)

    def _from_callee(self, call: OpaqueCall, kind: SlotKind, index: int) -> Term:
        """Has a name, which makes it a source if the project does not define the function."""
        callee, arguments = call.callee, call.arguments
        if (slot := callee.slot(kind, index)) is None:
            return UNTRACED
        name = "" if callee.is_indirect else callee.name
        term = Term(TermKind.SLOT, UNBOUNDED, (), slot, call.place, name)
        if callee.is_library or not any(argument.bits > 1 for argument in arguments):
            return term
        args = (self._build(a) if a.bits > 0 else UNTRACED for a in arguments[:6])
        return term._replace(args=tuple(args))


def _holder(pointer: CallResult) -> Symbolic | None:
    """The object that a getter is given, and returns a pointer into."""
    call = pointer.call
    function, result = call.frame.function, call.instruction.name
    index = next((i for i, a in enumerate(call.arguments) if a.bits == POINTER), None)
    if index is None or not (pointer.is_repeatable or call.callee.is_library):
        return None
    # A struct that can be changed does not lie in the constant text or numbers that it came from.
    is_new = types.points_at_data(function, call.instruction.operands[index]) and not (
        types.points_at_data(function, result) or types.points_at_constant(function, result)
    )
    return None if is_new and not call.callee.is_library else call.arguments[index]


def _asks_for_workspace(call: OpaqueCall) -> bool:
    """Given a length of -1 by reference, a LAPACK routine gives sizes that suit the arrays."""
    given = (value for values in call.contents.values() for value in values)
    is_fortran = len(call.arguments) > 6 and all(a.bits == POINTER for a in call.arguments)
    return is_fortran and -1 in map(number_of, given)


def _maps_file(call: OpaqueCall) -> bool:
    """Memory that belongs to no file is mapped with a descriptor of -1."""
    is_mmap = call.callee.is_library and call.callee.name in ("mmap", "mmap64")
    return is_mmap and len(call.arguments) == 6 and number_of(call.arguments[4]) is None


def _is_scanned(output: CallOutput) -> bool:
    """Whether the address of a number follows a format, as for scanf and not for printf."""
    call, ellipsis = output.call, output.call.instruction.ellipsis
    if ellipsis is None or output.index < ellipsis:
        return False
    function = call.frame.function
    debug = function.module.debug
    pointee = types.pointee_of(function, call.instruction.operands[output.index])
    is_other = pointee and (debug.bare(pointee) == "null" or debug.is_record(pointee))
    return not is_other and GlobalAddress in map(type, call.arguments[:ellipsis])


def _copies_from_bytes(call: OpaqueCall) -> bool:
    """A struct with pointers is no file format. It may be a thread's argument, in a void *."""
    if call.callee.name not in ("memcpy", "memmove"):
        return False
    function = call.frame.function
    debug = function.module.debug
    copy, source = (
        types.pointee_of(function, text) or "" for text in call.instruction.operands[:2]
    )
    is_bytes = debug.bare(source) == "null" or debug.bytes(debug.bare(source)) == 1
    return is_bytes and not types.has_pointers(debug, copy)


def _is_copied_pointer(load: Loaded) -> bool:
    """A generic container hands its pointers out with memcpy, and that parses nothing."""
    writer = load.writer
    is_copied = type(writer) is CallOutput and writer.call.callee.role is CallRole.COPIES
    return is_copied and load.bits == POINTER and not members_of(load.address)


def _input(kind: TermKind, call: OpaqueCall) -> Term:
    return Term(kind, UNBOUNDED, place=call.place, name=call.callee.name)
