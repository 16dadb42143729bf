"""What a call does to a trace: an intrinsic, a body to follow, or a function to take on trust."""

import re
from typing import TYPE_CHECKING

from opcheck.sizes.analysis import callees
from opcheck.sizes.analysis.traces import Frame
from opcheck.sizes.analysis.values import Value
from opcheck.sizes.ir.instructions import OTHER, POINTER, Instruction
from opcheck.sizes.ir.module import Function
from opcheck.sizes.records import Sink

if TYPE_CHECKING:
    from opcheck.sizes.analysis.tracing import Tracer

_OVERFLOW = re.compile(r"@llvm\.([su])(add|sub|mul)\.with\.overflow")
_MAX_DEPTH = 24
_LIBRARY_FUEL = 20_000
"""Instructions to spend on one call into a library, in search of a conversion."""


class Caller:
    def __init__(self, tracer: "Tracer") -> None:
        self._tracer = tracer
        self._program = tracer.program
        self._fuel = 0

    def call(self, frame: Frame, call: Instruction) -> Value | None:
        """The result, or None if the call does not return."""
        tracer = self._tracer
        arguments = tracer.operands(frame, call)
        if call.detail.startswith("@llvm."):
            return self._intrinsic(frame, call, arguments)
        referred = (tracer.cells.get(a.key) if a.bits == POINTER else a for a in arguments)
        integers = {i: value for i, value in enumerate(referred) if value and value.bits >= 32}
        if frame.is_own:
            self._fuel = _LIBRARY_FUEL
            for index, value in integers.items():
                if value is arguments[index] and value.op != "const":
                    detail = ("as_size", frame, call, index)
                    marked = Value("mark", value.bits, (value,), detail, value.key)
                    integers[index] = arguments[index] = marked
        callee = self._program.module.functions.get(call.detail)
        is_own = callee is not None and self._program.is_own(callee.path)
        sink = (
            None
            if is_own
            else callees.known_sink(self._symbol(frame, call), call.widths.count(POINTER))
        )
        if (callee and not callee.can_return and not is_own) or callees.never_returns(call.detail):
            return None
        if callee and self._should_follow(frame, callee, integers, sink):
            inner = Frame(callee, is_own, frame, call, tuple(integers.values()), frame.depth + 1)
            return self._follow(inner, arguments)
        if callee and is_own:
            self._program.note_call(callee, arguments, tracer.path)
        self._hand_over(frame, call, arguments, integers, sink)
        if not frame.is_own:
            self._hand_over_closures(frame, call, arguments)
        self._clobber(call, callee, arguments)
        if callee and not callee.can_return:
            return None
        return self._opaque_result(frame, call, callee, arguments)

    def _symbol(self, frame: Frame, call: Instruction) -> str:
        """A call through a pointer goes by the name of the field or variable that holds it."""
        load = frame.function.body.definitions.get(call.detail)
        if load and load.op == "load":
            return "@" + load.operands[0][1:].removesuffix(".addr").rstrip("0123456789")
        return call.detail or "@asm"

    def _should_follow(
        self, frame: Frame, callee: Function, integers: dict[int, Value], sink: Sink | None
    ) -> bool:
        if frame.depth >= _MAX_DEPTH or not callee.can_return:
            return False
        outer: Frame | None = frame
        while outer:
            if outer.function is callee:
                return False
            outer = outer.caller
        known = self._program.callees
        if (frame.is_own or frame.caller) and self._fuel > 0 and known.narrows(callee):
            self._fuel -= len(callee.body.definitions)
            return True
        if (
            frame.caller
            and self._fuel > 0
            and "unwrap" in callee.symbol
            and known.narrows(frame.entry().function)
        ):
            # libc++ turns iterators into pointers here: lose that, and the range has no identity.
            return True
        wide = any(value.bits == 64 or value.op != "const" for value in integers.values())
        return sink is None and known.is_worth_following(
            callee, has_integers=wide and frame.depth < 6
        )

    def _follow(self, frame: Frame, arguments: list[Value]) -> Value | None:
        self._program.followed.add(frame.function)
        result = self._tracer.run(frame, arguments)
        if result is None or result.bits < 32 or result.op == "const" or not frame.is_own:
            return result
        marked = Value("mark", result.bits, (result,), ("returned", frame), result.key)
        marked.origin = frame.function.name, self._program.result_link(frame.function.symbol)
        self._tracer.source(marked.origin[1], marked)
        return marked

    def _hand_over(
        self,
        frame: Frame,
        call: Instruction,
        arguments: list[Value],
        integers: dict[int, Value],
        sink: Sink | None,
    ) -> None:
        if not integers or callees.ignores_integers(call.detail):
            return
        callee = self._program.module.functions.get(call.detail)
        name = callee.name if callee else callees.source_name(self._symbol(frame, call))
        for index, value in integers.items():
            by_value = value is arguments[index]
            if sink and by_value:
                self._tracer.arrive(value, sink, frame, call, name)
            elif by_value or callee or call.detail.startswith("@_Z"):
                link = self._program.parameter_link(call.detail, index)
                self._tracer.arrive(value, Sink.ARGUMENT, frame, call, name, link)

    def _hand_over_closures(self, frame: Frame, call: Instruction, arguments: list[Value]) -> None:
        """A library may wrap the reference that it was given in a lambda."""
        cells = self._tracer.cells
        for closure in (a for a in arguments if a.op == "local" and not a.detail):
            for key in self._tracer.memory.held(cells, closure):
                if cells[key].op == "local" and (captured := cells.get(cells[key].key)):
                    self._tracer.arrive(captured, Sink.ARGUMENT, frame, call)

    def _clobber(self, call: Instruction, callee: Function | None, arguments: list[Value]) -> None:
        cells = self._tracer.cells
        for index, pointer in enumerate(arguments):
            if pointer.bits != POINTER or (index == 0 and call.detail.startswith("@_ZNK")):
                continue
            content = cells.get(pointer.key)
            is_scalar = pointer.op == "local" and pointer.detail
            if is_scalar and content and content.bits >= 32 and content.op != "const":
                # A checked integer is often passed by reference only to be read.
                if callee and not self._program.may_write(callee, index):
                    continue
                if not callee and not callees.may_write_integers(call.detail):
                    continue
            self._tracer.memory.forget(cells, pointer)

    def _opaque_result(
        self, frame: Frame, call: Instruction, callee: Function | None, arguments: list[Value]
    ) -> Value:
        if call.bits == OTHER:
            return Value("unknown", OTHER)
        key = None
        if call.detail.startswith("@") and callees.is_getter(call.detail):
            key = self._tracer.numbering.key(call.detail, *[value.key for value in arguments])
        result = Value("call", call.bits, (), (self._symbol(frame, call), callee, arguments), key)
        if call.bits >= 32 and call.detail.startswith("@"):
            name = callee.name if callee else callees.source_name(call.detail)
            result.origin = name, self._program.result_link(call.detail)
            self._tracer.source(result.origin[1], result)
        return result

    def _intrinsic(self, frame: Frame, call: Instruction, arguments: list[Value]) -> Value:
        tracer, name = self._tracer, call.detail.split(".")[1]
        if name in ("memcpy", "memmove", "memset"):
            tracer.arrive(arguments[2], Sink.COPY, frame, call, name)
            if name == "memset":
                tracer.memory.forget(tracer.cells, arguments[0])
            else:
                length = arguments[2]
                self._program.copied.add((length.args[0] if length.op == "trunc" else length).key)
                tracer.memory.copy(tracer.cells, arguments[0], arguments[1])
        elif name == "expect":
            return arguments[0]
        elif name == "assume":
            tracer.assume(arguments[0])
        elif name == "is":
            return tracer.numbering.constant(0, call.bits)
        elif name in ("ctlz", "cttz", "ctpop", "abs") and call.bits > 0:
            return tracer.numbering.apply(name, call.bits, arguments[:1])
        elif overflow := _OVERFLOW.match(call.detail):
            op, signed = overflow[2], overflow[1] == "s"
            result = tracer.numbering.apply(op, arguments[0].bits, arguments, "")
            flag = tracer.numbering.apply("overflow", 1, [result], signed)
            return Value("pair", OTHER, (result, flag))
        return Value("unknown", call.bits)
