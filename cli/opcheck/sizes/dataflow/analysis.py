"""Everything that a check can ask about one function."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from opcheck.sizes.dataflow.allocations import Allocations
from opcheck.sizes.dataflow.buffers import Buffers
from opcheck.sizes.dataflow.checkers import Checkers
from opcheck.sizes.dataflow.constraints import Constraints
from opcheck.sizes.dataflow.executions import Activation, Executed, RiskyOperation, SinkUse
from opcheck.sizes.dataflow.executor import execute
from opcheck.sizes.dataflow.guards import unguarded_uses
from opcheck.sizes.dataflow.ranges import Ranges
from opcheck.sizes.dataflow.terms import TermBuilder
from opcheck.sizes.dataflow.traits import is_repeatable
from opcheck.sizes.dataflow.type_names import TypeNames
from opcheck.sizes.dataflow.unit import TranslationUnit
from opcheck.sizes.dataflow.uses import Route, UseExporter, distinct, reached
from opcheck.sizes.dataflow.values import Branch, Symbolic, plain
from opcheck.sizes.ir import types
from opcheck.sizes.ir.instructions import ARITHMETIC, POINTER, Instruction, IrArithmetic
from opcheck.sizes.ir.module import Function
from opcheck.sizes.summaries import Sink, Trait, Use

Reached = Sequence[tuple[SinkUse, Route]]


class FunctionAnalysis:
    def __init__(self, unit: TranslationUnit, function: Function, type_names: TypeNames) -> None:
        self.unit = unit
        self.function = function
        self.owner = unit.owner(function.symbol)
        self.type_names = type_names
        self.execution = execute(unit, function)
        self.ranges = Ranges(self.execution)
        self.exporter = UseExporter(unit, self.execution)
        self._term_builder = functools.partial(
            TermBuilder, unit, self.execution, self.ranges, Checkers(self.execution)
        )

    @functools.cached_property
    def buffers(self) -> Buffers:
        return Buffers(self.execution, self.ranges, self.owner)

    @functools.cached_property
    def allocations(self) -> Allocations:
        return Allocations(self.execution, self.ranges, self.exporter)

    @functools.cached_property
    def terms(self) -> TermBuilder:
        return self._term_builder(self.buffers)

    @functools.cached_property
    def exported_terms(self) -> TermBuilder:
        """For what other functions receive. It is no fault there if it has sized memory here."""
        return self._term_builder(self.buffers, self.allocations)

    @functools.cached_property
    def tested_terms(self) -> TermBuilder:
        """For a bounds test. The access that it guards is no proof that its operands fit."""
        return self._term_builder(None)

    @functools.cached_property
    def rejection_after(self) -> dict[Branch | None, Executed[Instruction]]:
        """The rejection that comes next on each path."""
        return {each.path.parent: each for each in reversed(self.execution.rejections)}

    @functools.cached_property
    def choices(self) -> set[int]:
        """The keys of the conditions that refuse nothing, since work is done on both sides."""
        run, seen, sides = self.execution, set[Branch](), set[tuple[int, bool]]()
        stores = (w for w in run.writes if w.frame.is_own and plain(w.value).op in ARITHMETIC)
        for path in (*(write.path for write in stores), *(cycle.entry for cycle in run.cycles)):
            while path.parent and path not in seen:
                seen.add(path)
                if isinstance(path.fact, Symbolic):
                    sides.add((path.fact.key, path.truth))
                path = path.parent
        return {key for key, truth in sides if (key, not truth) in sides}

    @functools.cached_property
    def call_times(self) -> dict[tuple[Activation, Instruction], int]:
        return {(call.frame, call.instruction): call.time for call in self.execution.calls}

    def terms_for(self, uses: Reached) -> TermBuilder:
        """A size that is only kept or returned is no second fault if it has sized memory here."""
        is_needed = any(use.sink in (Sink.ALLOCATION, Sink.ARGUMENT) for use, _ in uses)
        return self.terms if is_needed else self.exported_terms

    def candidates(self, *ops: str) -> Iterator[RiskyOperation]:
        return (event for event in self.execution.candidates if event.value.op in ops)

    def reached(self, value: Symbolic, limit: int = 200) -> Iterator[tuple[SinkUse, Route]]:
        return reached(self.execution, value, limit=limit)

    def unguarded(
        self, event: RiskyOperation, fits: Callable[[Constraints], bool]
    ) -> Reached | None:
        """The uses at which the result may be wrong, the gravest first. None if it never is."""
        return unguarded_uses(self.execution, self.ranges, event, fits)

    def export(self, uses: Iterable[tuple[SinkUse, Route]]) -> tuple[Use, ...]:
        return distinct(self.exporter.export(use, route) for use, route in uses)

    def is_on_every_target(self, event: Executed[Instruction]) -> bool:
        """Whether the reference target computes it in 32 bits too."""
        twin = self.unit.twin(event.frame, event.instruction)
        return twin is None or twin.bits == 32

    def signs(self, event: RiskyOperation) -> list[bool]:
        """Whether each operand is signed. An int that becomes a 32-bit size_t leaves no cast."""
        instruction = event.instruction
        if isinstance(instruction, IrArithmetic) and instruction.signed:
            return [True, True]
        found = (types.integer_of(event.frame.function, text, 0) for text in instruction.operands)
        return [bool(integer and integer.signed) for integer in found]

    def traits_for_fix(self, event: Executed[Instruction]) -> set[Trait]:
        """What a fix needs to know about the code around `event`."""
        frame, traits = event.frame, set()
        if frame.own_function().bits == POINTER:
            traits.add(Trait.RETURNS_POINTER)
        registers = list(event.instruction.operands)
        for register in registers:
            source = frame.function.body.definitions.get(register)
            if not is_repeatable(frame.names.get(register)) and source and source.op == "call":
                traits.add(Trait.SIDE_EFFECTS)
            elif source and source.op not in ("load", "call", "phi") and len(registers) < 16:
                registers += source.operands
        return traits

    def operand_names(self, event: Executed[Instruction]) -> tuple[str, ...]:
        function = event.frame.function
        return tuple(types.variable_name(function, text) for text in event.instruction.operands)
