"""What loads, stores and address arithmetic do to a trace."""

import re
from typing import TYPE_CHECKING

from opcheck.sizes.analysis.memory import Step, root_of, steps_of
from opcheck.sizes.analysis.traces import CAPTURE, Frame, field_at
from opcheck.sizes.analysis.twins import instructions
from opcheck.sizes.analysis.values import Value
from opcheck.sizes.ir.instructions import EXACT, OTHER, POINTER, Instruction
from opcheck.sizes.records import Sink

if TYPE_CHECKING:
    from opcheck.sizes.analysis.tracing import Tracer

_ARRAY = re.compile(r"\[\d+ x (.*)\]")


class Accesses:
    def __init__(self, tracer: "Tracer") -> None:
        self._tracer = tracer
        self.references: dict[int, str] = {}
        """The link of each pointer parameter and captured reference, by its key."""

    def load(self, frame: Frame, instruction: Instruction) -> Value:
        tracer, bits = self._tracer, instruction.bits
        address = tracer.operand(frame, instruction.operands[0], POINTER)
        value = tracer.cells.get(address.key)
        if value is not None and (value.bits == bits or (value.bits, bits) == (EXACT, OTHER)):
            return value
        value = tracer.memory.load(tracer.cells, address, bits)
        if value.op != "load" or 0 <= bits < 32:
            return value
        field = field_at(frame.function, instruction.operands[0]) if frame.is_own else None
        if bits == POINTER:
            if field and field[1].startswith(CAPTURE):
                self.references[value.key] = field[1]
            return value
        if tracer.cycle:
            tracer.cycle.elements.append(value)
        if link := self.references.get(address.key):
            tracer.source(link, value)
            value.origin = ("", link) if link.startswith(CAPTURE) else None
        if field:
            value.origin = field
            tracer.source(field[1], value)
        return value

    def store(self, frame: Frame, instruction: Instruction) -> None:
        tracer = self._tracer
        value, address = tracer.operands(frame, instruction)
        tracer.memory.store(tracer.cells, address, value)
        if (address.op == "local" and address.detail) or 0 <= value.bits < 32:
            return
        if not frame.is_own:
            tracer.arrive(value, Sink.ARGUMENT, frame, instruction)
            return
        name, link = field_at(frame.function, instruction.operands[1]) or ("", "")
        if link.startswith(CAPTURE):
            self._capture(frame, instruction, value, link)
        elif value.bits != POINTER:
            tracer.program.stores.setdefault(link, []).append((name, value, frame))
            tracer.arrive(value, Sink.STORE, frame, instruction, name, link)

    def _capture(self, frame: Frame, store: Instruction, value: Value, link: str) -> None:
        """What is known where a lambda is made holds inside it, whoever calls it."""
        tracer = self._tracer
        held = tracer.cells.get(value.key) if value.bits == POINTER else value
        if held is None or held.bits < 32:
            held = Value("unknown", OTHER)
        tracer.arrive(held, Sink.ARGUMENT, frame, store, "a lambda", link)
        if value.bits == POINTER:
            stores = (i for i in instructions(frame.function) if i.op == "store")
            if held.op == "const" or sum(i.operands[1] == store.operands[0] for i in stores) != 1:
                held = Value("unknown", held.bits)
        tracer.program.captures.setdefault(link, []).append((held, tracer.path))

    def address(self, frame: Frame, instruction: Instruction) -> Value:
        tracer = self._tracer
        base, *indexes = tracer.operands(frame, instruction)
        kind = instruction.detail
        steps: list[Step] = []
        for position, index in enumerate(indexes):
            array = _ARRAY.fullmatch(kind) if position else None
            kind = array[1] if array else kind
            if index.op != "const":
                tracer.arrive(index, Sink.INDEX, frame, instruction)
                steps.append((kind, str(index.key)))
            elif index.detail:
                is_field = position and not array
                steps.append((kind, position, index.detail) if is_field else (kind, index.detail))
        if len(steps_of(base)) > 12:
            base = Value("unknown", POINTER, key=tracer.numbering.key(base.key, root_of(base).key))
        return tracer.memory.offset(base, tuple(steps))
