"""Executes a call: as an intrinsic, inline, or by what is known about the callee."""

import re
from collections.abc import Callable, Sequence
from typing import TypeGuard

from opcheck.sizes.dataflow import indirect
from opcheck.sizes.dataflow.accesses import own_member
from opcheck.sizes.dataflow.address_space import assume_allocated
from opcheck.sizes.dataflow.executions import (
    Activation,
    Callee,
    CallOutput,
    CallResult,
    OpaqueCall,
    Parameter,
    PassedValue,
    ReturnedValue,
    RiskyOperation,
)
from opcheck.sizes.dataflow.library import CallRole, library_call
from opcheck.sizes.dataflow.state import ExecutionState
from opcheck.sizes.dataflow.values import (
    Branch,
    GlobalAddress,
    Loaded,
    LocalAddress,
    Symbolic,
    ValueOp,
    plain,
    root_of,
    steps_of,
    unknown,
)
from opcheck.sizes.ir import symbols, types
from opcheck.sizes.ir.instructions import FLOAT, OTHER, POINTER, IrCall
from opcheck.sizes.ir.module import Function
from opcheck.sizes.summaries import Sink, SlotKind

_OVERFLOW = re.compile(r"@llvm\.([su])(add|sub|mul)\.with\.overflow")
_OVERFLOWING: dict[str, ValueOp] = {"add": "add", "sub": "sub", "mul": "mul"}
_UNARY: dict[str, ValueOp] = {"abs": "abs", "fabs": "abs", "bswap": "bswap"}
_UNARY |= dict.fromkeys(("ctlz", "cttz", "ctpop"), "count")
_ROUNDING = re.compile(r"(?:std::(?:__math::)?)?(?:ceil|floor|round|rint|nearbyint|trunc)f?")
_TO_LONG = re.compile(r"(?:std::(?:__math::)?|__math::)?l?l(?:round|rint)f?")
_NUMPY_TABLE = re.compile(r"(?i)array_api")
_SINKS = {
    CallRole.ALLOCATES: Sink.ALLOCATION,
    CallRole.ALLOCATES_SHAPE: Sink.ALLOCATION,
    CallRole.READS: Sink.COPY,
    CallRole.WRITES: Sink.COPY,
    CallRole.COPIES: Sink.COPY,
    CallRole.MEASURES: Sink.INDEX,
    CallRole.SELECTS: Sink.INDEX,
}
_READERS = (CallRole.READS, CallRole.PARSES)
_INLINED_ROLES = (None, CallRole.SELECTS)
_MAX_DEPTH = 24
_LIBRARY_FUEL = 20_000
"""Instructions to spend on one call into a library, in search of a conversion."""


class CallExecutor:
    def __init__(
        self,
        state: ExecutionState,
        run: Callable[[Activation, list[Symbolic]], Symbolic | None],
        written_parameters: Callable[[Function], frozenset[int] | None],
    ) -> None:
        self._state = state
        self._unit = state.unit
        self._run = run
        self._written_parameters = written_parameters
        self._fuel = 0
        self._folds: dict[tuple[object, ...], tuple[Symbolic, Branch]] = {}

    def call(self, frame: Activation, call: IrCall) -> Symbolic | None:
        """The result, or None if the call does not return."""
        state = self._state
        arguments = state.operands(frame, call)
        if call.callee.startswith("@llvm."):
            return self._intrinsic(frame, call, arguments)
        callee = self._callee(frame, call)
        if call.bits == FLOAT and len(arguments) == 1 and _ROUNDING.fullmatch(callee.name):
            return state.numbering.apply("fpcast", FLOAT, arguments)
        if call.bits > 0 and list(call.widths) == [FLOAT] and _TO_LONG.fullmatch(callee.name):
            rounded = state.numbering.apply("fptoint", call.bits, arguments, signed=True)
            if call.bits == 32 and frame.is_own:
                state.execution.candidates.append(RiskyOperation(*state.now(frame, call), rounded))
            return rounded
        referred = (state.cells.get(a.key) if a.bits == POINTER else a for a in arguments)
        integers = {i: value for i, value in enumerate(referred) if value and value.bits >= 32}
        if frame.is_own:
            self._fuel = _LIBRARY_FUEL
            for index, value in integers.items():
                if value is arguments[index] and value.op != "const":
                    integers[index] = arguments[index] = PassedValue(value, frame, call, index)
        function = callee.function
        if callee.is_library and self._unit.module.never_returns(call.callee):
            return None
        if function and self._should_inline(frame, callee, function, integers):
            inner = Activation(
                function, not callee.is_library, frame, call, integers, frame.depth + 1
            )
            result = self._inline(inner, callee, arguments)
        else:
            opaque = self._record(frame, call, callee, arguments)
            self._use_arguments(opaque, integers)
            self._clobber(opaque)
            result = opaque.result = self._result(opaque)
        if frame.is_own:
            assume_allocated(state, callee, arguments)
        return result

    def _callee(self, frame: Activation, call: IrCall) -> Callee:
        if call.callee.startswith("@"):
            return self._unit.callee(call.callee)
        pointer = frame.names.get(call.callee)
        if type(pointer) is GlobalAddress:
            return self._unit.callee(pointer.symbol)
        if pointer and type(parameter := plain(pointer)) is Parameter:
            caller = self._unit.owner(self._state.execution.frame.function.symbol)
            owner = symbols.pointer_name(caller, parameter.index)
            return Callee(owner, "a function pointer", is_indirect=True)
        if (member := frame.members.get(call.callee)) and not indirect.is_in_table(pointer, member):
            role = CallRole.ALLOCATES if self._unit.is_allocator(member.name) else None
            owner = symbols.pointer_name(member.slot.record, member.slot.position)
            return Callee(owner, member.name, role=role, is_indirect=True)
        if type(pointer) is Loaded and type(table := root_of(pointer.address)) is Loaded:
            steps, holder = steps_of(pointer.address), table.address
            if steps and type(holder) is GlobalAddress and _NUMPY_TABLE.search(holder.symbol):
                known = library_call(f"PyArray_API[{steps[0][-1]}]")
                return Callee("", "numpy", role=known.role if known else None, is_library=True)
        if type(pointer) is Loaded and type(table := root_of(pointer.address)) is GlobalAddress:
            name = symbols.qualified_name(table.symbol)
            role = CallRole.ALLOCATES if self._unit.is_allocator(name) else None
            return Callee(self._unit.owner(table.symbol), name, role=role, is_indirect=True)
        if owner := indirect.virtual_name(frame, call):
            return Callee(owner, f"a virtual method of {owner.split()[1]}", is_indirect=True)
        return Callee("", "a function pointer", is_indirect=True)

    def _should_inline(
        self, frame: Activation, callee: Callee, function: Function, integers: dict[int, Symbolic]
    ) -> bool:
        if frame.depth >= _MAX_DEPTH or not function.can_return:
            return False
        outer: Activation | None = frame
        while outer:
            if outer.function is function:
                return False
            outer = outer.caller
        inlining = self._unit.inlining
        is_size = callee.role not in (CallRole.IGNORES, CallRole.MEASURES)
        if is_size and self._fuel > 0 and inlining.narrows(function):
            self._fuel -= len(function.body.definitions)
            return True
        if (
            frame.caller
            and self._fuel > 0
            and "unwrap" in function.symbol
            and inlining.narrows(frame.entry().function)
        ):
            # libc++ turns iterators into pointers here. Skipping it loses which range they span.
            return True
        wide = any(value.bits == 64 or value.op != "const" for value in integers.values())
        return callee.role in _INLINED_ROLES and inlining.is_worthwhile(
            function, has_integers=wide and frame.depth < 6
        )

    def _inline(
        self, frame: Activation, callee: Callee, arguments: list[Symbolic]
    ) -> Symbolic | None:
        if frame.is_own:
            self._state.execution.inlined.append(frame)
        path, result = self._state.path, self._run(frame, arguments)
        if result and result.op == "loop" and callee.read_only is None:
            # Each run of a loop has values of its own, but numel(t) gives the same count again.
            call = (callee.owner, *(argument.key for argument in arguments))
            if call not in self._folds or not path.has_taken(self._folds[call][1].turn):
                self._folds[call] = result, path
            result = self._folds[call][0]
        if result is None or result.bits < 32 or result.op == "const" or not frame.is_own:
            return result
        return ReturnedValue(result, frame)

    def _record(
        self, frame: Activation, call: IrCall, callee: Callee, arguments: list[Symbolic]
    ) -> OpaqueCall:
        cells, contents = self._state.cells, {}
        for index, (argument, operand) in enumerate(zip(arguments, call.operands, strict=False)):
            if type(root := root_of(argument)) is LocalAddress:
                # The fields of a struct have slots of their own.
                keys = self._state.memory.held(cells, root) if root.is_array else []
                is_part = argument is not root and not types.points_at_record(
                    frame.function, operand
                )
                keys = keys or [argument.key] * (root.is_scalar or is_part)
                if known := [cells[key] for key in keys[:8] if key in cells]:
                    contents[index] = known
                elif writer := cells.get(~root.key):
                    contents[index] = [writer]
            elif (
                type(argument) is Parameter
                and _is_number(content := cells.get(argument.key))
                and not types.points_at_record(frame.function, operand)
            ):
                contents[index] = [content]
        opaque = OpaqueCall(*self._state.now(frame, call), callee, arguments, contents)
        self._state.execution.calls.append(opaque)
        return opaque

    def _use_arguments(self, opaque: OpaqueCall, integers: dict[int, Symbolic]) -> None:
        state, frame, call, callee = self._state, opaque.frame, opaque.instruction, opaque.callee
        if callee.role in (CallRole.IGNORES, CallRole.GROWS):
            return
        sink = _SINKS.get(callee.role) if callee.role else None
        if callee.name.startswith("basic_string::") and callee.role is CallRole.WRITES:
            # With no pointer but `this`, as in append(n, ' '), the string grows by n.
            sink = Sink.ALLOCATION if call.widths.count(POINTER) == 1 else sink
        for index, value in integers.items():
            by_value = value is opaque.arguments[index]
            if sink and by_value and not callee.takes_position(index):
                state.use(value, sink, frame, call, callee.name)
            elif by_value or callee.function or call.callee.startswith("@_Z"):
                slot = callee.slot(SlotKind.PARAMETER, index)
                state.use(value, Sink.ARGUMENT, frame, call, callee.name, slot)
        if callee.role is CallRole.ALLOCATES_SHAPE:
            for value in self._behind(opaque.arguments, depth=3):
                state.use(value, Sink.ALLOCATION, frame, call, callee.name)
        elif not frame.is_own:
            # A library may wrap the reference that it was given in a lambda.
            closures = [a for a in opaque.arguments if type(a) is LocalAddress and not a.is_scalar]
            for value in self._behind(self._behind(closures, depth=1), depth=1):
                state.use(value, Sink.ARGUMENT, frame, call)

    def _behind(self, pointers: Sequence[Symbolic], depth: int) -> list[Symbolic]:
        """The known contents of the locals that `pointers` lead to, through `depth` levels."""
        cells, memory = self._state.cells, self._state.memory
        locals_ = (p for p in pointers if type(root_of(p)) is LocalAddress)
        found = [cells[key] for pointer in locals_ for key in memory.held(cells, pointer)]
        return found + self._behind(found, depth - 1) if found and depth > 1 else found

    def _clobber(self, opaque: OpaqueCall) -> None:
        state, callee = self._state, opaque.callee
        for index, pointer in enumerate(opaque.arguments):
            if pointer.bits != POINTER or pointer.op == "const":
                continue
            if not self._may_write(opaque, index):
                continue
            output = CallOutput(opaque, index)
            state.memory.forget(state.cells, pointer, output)
            if callee.role in _READERS and root_of(pointer).op == "call":
                state.cells[~root_of(pointer).key] = output  # It fills new memory.
            member = own_member(pointer)
            is_field = member is not None and not member.holds_record
            is_result = type(pointer) is Parameter and self._sets_integer(opaque, index)
            if is_result or (is_field and type(root_of(pointer)) is not LocalAddress):
                state.memory.store(state.cells, pointer, output)
            is_seen = is_field or isinstance(pointer, Parameter | GlobalAddress)
            if is_seen or callee.role is CallRole.READS:
                state.write(opaque.frame, opaque.instruction, pointer, output)

    def _sets_integer(self, opaque: OpaqueCall, index: int) -> bool:
        """Whether the argument is how a reader, or one of the project's, hands back a number."""
        function, callee = opaque.frame.function, opaque.callee
        debug = function.module.debug
        pointee = types.pointee_of(function, opaque.instruction.operands[index]) or ""
        if debug.bytes(debug.bare(pointee)) < 4 or not debug.integer(pointee):
            return False
        if callee.is_library:
            return callee.role in _READERS
        written = self._written_parameters(callee.function) if callee.function else None
        return written is None or index in written

    def _may_write(self, opaque: OpaqueCall, index: int) -> bool:
        callee, pointer = opaque.callee, opaque.arguments[index]
        if type(pointer) is GlobalAddress and callee.role not in _READERS:
            return False
        if callee.role in (CallRole.WRITES, CallRole.READS) and index >= callee.buffer:
            return callee.role is CallRole.READS and index == callee.buffer
        if callee.role in (CallRole.MEASURES, CallRole.IGNORES):
            return False
        # A hidden result pointer shifts the arguments, so it must count as written.
        is_result = index == 0 and type(pointer) is LocalAddress and not pointer.is_scalar
        if not callee.may_write(index):
            is_unset = (
                index not in opaque.contents and pointer.key not in self._state.memory.written
            )
            return is_result and is_unset and opaque.instruction.bits == OTHER
        if callee.function is None and type(root_of(pointer)) is not LocalAddress:
            # C++ has no debug information for a function that is only declared.
            operand = opaque.instruction.operands[index]
            return not types.points_at_constant(opaque.frame.function, operand)
        content = self._state.cells.get(pointer.key)
        is_scalar = type(pointer) is LocalAddress and pointer.is_scalar
        if is_scalar and content and content.bits >= 32 and callee.function and not callee.role:
            # Templates take a checked integer by non-const reference, only to read it.
            written = self._written_parameters(callee.function)
            return written is None or index in written
        return True

    def _result(self, opaque: OpaqueCall) -> Symbolic:
        call, callee = opaque.instruction, opaque.callee
        if call.bits == OTHER:
            return unknown()
        # A function that cannot change its arguments is taken to give the same result each time.
        pointers = [i for i, bits in enumerate(call.widths) if bits == POINTER]
        is_pure = callee.role is CallRole.MEASURES or (
            callee.role is None
            and not callee.is_indirect
            and (bool(pointers) or call.bits != POINTER)
            and not any(map(callee.may_write, pointers))
        )
        keys = [value.key for value in opaque.arguments]
        return CallResult(
            opaque, self._state.numbering.key(call.callee, *keys) if is_pure else None
        )

    def _intrinsic(self, frame: Activation, call: IrCall, arguments: list[Symbolic]) -> Symbolic:
        state, name = self._state, call.callee.split(".")[1]
        numbering = state.numbering
        if name in ("memcpy", "memmove", "memset"):
            self._copy(frame, call, name, arguments)
        elif name == "expect":
            return arguments[0]
        elif name == "assume":
            state.assume(arguments[0])
        elif call.callee.startswith("@llvm.is.constant"):
            return numbering.constant(0, call.bits)
        elif name in _UNARY and call.bits > 0:
            return numbering.apply(_UNARY[name], call.bits, arguments[:1])
        elif call.bits == FLOAT and _ROUNDING.fullmatch(name):
            return numbering.apply("fpcast", FLOAT, arguments[:1])
        elif call.bits == FLOAT and name == "fmuladd":
            product = state.float_product(arguments[:2], call.operands)
            return numbering.apply("add", FLOAT, (product, arguments[2]), signed=True)
        elif overflow := _OVERFLOW.match(call.callee):
            result = numbering.apply(_OVERFLOWING[overflow[2]], arguments[0].bits, arguments)
            state.compare("ule", result, result)  # Its flag can bound the operands.
            flag = numbering.apply("overflow", 1, [result], signed=overflow[1] == "s")
            return Symbolic("extractvalue", OTHER, (result, flag))
        return unknown(call.bits)

    def _copy(self, frame: Activation, call: IrCall, name: str, arguments: list[Symbolic]) -> None:
        state = self._state
        callee = Callee("", name, role=CallRole.COPIES, is_library=True)
        opaque = self._record(frame, call, callee, arguments[:3])
        state.use(arguments[2], Sink.COPY, frame, call, name)
        if name == "memset":
            state.memory.forget(state.cells, arguments[0])
            return
        output = CallOutput(opaque, 0)
        state.memory.copy(state.cells, arguments[0], arguments[1], output)
        member = own_member(arguments[0])
        if (member and not member.holds_record) or type(arguments[0]) is Parameter:
            state.write(frame, call, arguments[0], output)


def _is_number(content: Symbolic | None) -> TypeGuard[Symbolic]:
    """Whether it was worked out or read. A constant may be only the first element of an array."""
    return content is not None and content.bits != POINTER and content.op != "const"
