"""The state of a symbolic execution, which every kind of instruction reads and changes."""

import math
from collections.abc import Sequence
from typing import TypeVar

from opcheck.sizes.dataflow.executions import Activation, Execution, SinkUse, Write
from opcheck.sizes.dataflow.memory import Cells, Memory
from opcheck.sizes.dataflow.unit import TranslationUnit
from opcheck.sizes.dataflow.values import (
    Branch,
    Condition,
    Cycle,
    GlobalAddress,
    Numbering,
    Symbolic,
    unknown,
)
from opcheck.sizes.ir.instructions import FLOAT, OTHER, Instruction
from opcheck.sizes.ir.parser import float_in
from opcheck.sizes.summaries import Sink, Slot

_I = TypeVar("_I", bound=Instruction)
_LITERALS = {"true": 1, "false": 0, "null": 0}


class ExecutionState:
    def __init__(self, unit: TranslationUnit, frame: Activation) -> None:
        self.unit = unit
        self.numbering = Numbering()
        self.memory = Memory(self.numbering)
        self.execution = Execution(frame, self.memory.written, self.memory.escaped)
        self.path = Branch(None, None)
        self.cells: Cells = {}
        self.time = 0
        self.cycle: Cycle | None = None
        """The innermost loop whose body is running."""

    def operand(self, frame: Activation, text: str, bits: int) -> Symbolic:
        value = frame.names.get(text)
        if value is not None:
            if value.bits == bits or bits == OTHER:
                return value
            return Symbolic("unknown", bits, key=self.numbering.key(value.key, bits))
        if text in _LITERALS:
            return self.numbering.constant(_LITERALS[text], bits)
        if text.lstrip("-").isdigit():
            return self.numbering.constant(int(text), bits)
        if "@" in text:
            return GlobalAddress(text, bits, self.numbering.key(text))
        number = float_in(text) if bits == FLOAT else None
        # Rounding up keeps upper bounds true.
        return unknown(bits) if number is None else self.numbering.constant(math.ceil(number), bits)

    def operands(self, frame: Activation, instruction: Instruction) -> list[Symbolic]:
        pairs = zip(instruction.operands, instruction.widths, strict=False)
        return [self.operand(frame, text, bits) for text, bits in pairs]

    def float_product(self, factors: Sequence[Symbolic], texts: Sequence[str]) -> Symbolic:
        """A fraction would be rounded up to 1, so `rate * 0.01` is taken as `rate / 100`."""
        for other, fraction in zip(factors[::-1], map(float_in, texts), strict=False):
            if fraction and 2.0**-60 < fraction <= 0.5:
                divisor = self.numbering.constant(int(1 / fraction), FLOAT)
                return self.numbering.apply("sdiv", FLOAT, (other, divisor), signed=True)
        return self.numbering.apply("mul", FLOAT, factors, signed=True)

    def now(self, frame: Activation, at: _I) -> tuple[Activation, _I, Branch, int]:
        """The fields of an `Executed`."""
        self.time += 1
        return frame, at, self.path, self.time

    def use(
        self,
        value: Symbolic,
        sink: Sink,
        frame: Activation,
        at: Instruction,
        name: str = "",
        slot: Slot | None = None,
        other: Symbolic | None = None,
    ) -> SinkUse | None:
        """Record that `value` reaches a sink, if it can be a size."""
        if not 32 <= value.bits <= 64 or value.op == "const":
            return None
        use = SinkUse(*self.now(frame, at), sink, name, slot, other)
        self.execution.uses.setdefault(value, []).append(use)
        return use

    def compare(self, predicate: str, a: Symbolic, b: Symbolic) -> Symbolic:
        condition = Condition(predicate, (a, b), self.numbering.key(predicate, a.key, b.key))
        if a.bits > 0:
            self.execution.conditions.append(condition)
        return condition

    def assume(self, flag: Symbolic) -> None:
        self.path = Branch(self.path, flag)

    def write(self, frame: Activation, at: Instruction, address: Symbolic, value: Symbolic) -> None:
        self.execution.writes.append(Write(*self.now(frame, at), address, value))
