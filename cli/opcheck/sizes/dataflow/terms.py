"""Describes how large a value can get, in terms of slots that other files may fill."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from opcheck.sizes.dataflow.algebra import (
    aligns,
    bytes_gathered,
    ceiling_of,
    growth_of,
    places_varint_digit,
)
from opcheck.sizes.dataflow.allocations import Allocations
from opcheck.sizes.dataflow.buffers import Buffers, measured_object
from opcheck.sizes.dataflow.checkers import Checkers
from opcheck.sizes.dataflow.constraints import Constraints
from opcheck.sizes.dataflow.counters import counter_in
from opcheck.sizes.dataflow.executions import (
    CallResult,
    Executed,
    Execution,
    Parameter,
    PassedValue,
    ReturnedValue,
)
from opcheck.sizes.dataflow.origins import Origins, choice
from opcheck.sizes.dataflow.ranges import Ranges
from opcheck.sizes.dataflow.traits import scrambles
from opcheck.sizes.dataflow.unit import TranslationUnit
from opcheck.sizes.dataflow.values import (
    Loaded,
    LoopVariable,
    Phi,
    Symbolic,
    ancestry,
    factors,
    number_of,
    unextended,
)
from opcheck.sizes.ir import types
from opcheck.sizes.ir.debug import IntegerType
from opcheck.sizes.ir.instructions import FLOAT, Instruction
from opcheck.sizes.summaries import LARGEST_BUFFER, UNBOUNDED, Slot, SlotKind, Term, TermKind

_MAX_ARMS = 8
_CHECK_NODES = 8
_OPERATIONS = {"add": TermKind.SUM, "or": TermKind.SUM, "mul": TermKind.PRODUCT}
_KEEPING = frozenset(("sub", "abs", "trunc", "fpcast", "udiv", "sdiv", "lshr", "ashr"))
"""The result is no larger than the first operand."""
_STEPS = frozenset(("phi", "mark", "zext", "sext", "trunc", "add", "or"))
_INPUTS = (TermKind.READ, TermKind.PARSED)

_Known = tuple[Constraints, ...]


class TermBuilder:
    def __init__(
        self,
        unit: TranslationUnit,
        execution: Execution,
        ranges: Ranges,
        checkers: Checkers,
        buffers: Buffers | None,
        allocations: Allocations | None = None,
    ) -> None:
        self._unit = unit
        self._execution = execution
        self._ranges = ranges
        self._buffers = buffers
        self._allocations = allocations
        self._checkers = checkers
        self._origins = Origins(unit, execution, self._build_anywhere)
        self._types: dict[Symbolic, IntegerType | None] = {}
        self._open: set[Symbolic] = set()
        self._fuel = 0
        self._events: Sequence[Executed[Instruction]] = ()
        self._known: _Known = ()
        self._nothing = Constraints()

    def term(
        self, value: Symbolic, *events: Executed[Instruction], signed: bool = False, nodes: int = 32
    ) -> Term:
        """`value`, under the conditions that lead to each of `events`, in about so many nodes."""
        self._fuel, self._events = nodes, events
        paths = [event.path for event in events] if self._depends_on_path(value) else []
        self._known = tuple(filter(None, map(self._ranges.at, paths))) or (self._nothing,)
        return self._build(value, self._known, signed)

    def accepted(
        self, parameter: Parameter, event: Executed[Instruction], known: Constraints | None
    ) -> Term:
        """The limit that the function, or one that it calls, has put on a parameter."""
        if known is None:
            return Term(TermKind.CONSTANT, 0)
        self._fuel, self._events, self._known = _CHECK_NODES, (event,), (known,)
        most = self._ranges.most(parameter, known)
        owner = self._origins.owner
        tested = (*known.factors(parameter, owner), *known.addends(parameter, owner))
        checks = (
            *self._ceilings(parameter, self._known),
            *self._checkers.limits(parameter, event, self._known),
        )
        return Term(TermKind.LEAST if checks else TermKind.CONSTANT, most, checks, factors=tested)

    def _depends_on_path(self, value: Symbolic) -> bool:
        if value.bits <= 0 or value.op == "const":
            return False
        parts = ancestry(value, _STEPS | {"mul"}, 8)
        return not self._ranges.is_free(value) or any(
            self._checkers.before(part, self._events[-1]) for part in parts
        )

    def _build_anywhere(self, value: Symbolic) -> Term:
        return self._build(value, self._known)

    def _build(self, value: Symbolic, known: _Known, signed: bool = False) -> Term:
        if (number := number_of(value)) is not None:
            return Term(TermKind.CONSTANT, max(number, 0))
        self._fuel -= 1
        if value.bits <= 0:
            has_fuel = self._fuel > 0
            return self._origins.behind(value) if has_fuel else Term(TermKind.UNKNOWN, UNBOUNDED)
        integer = self._type_of(value)
        signed = signed or bool(integer and integer.signed) or value.bits == FLOAT
        most = min(self._ranges.most(value, constraints, signed=signed) for constraints in known)
        if most <= 1:
            return Term(TermKind.CONSTANT, most)
        if self._fuel < 0 or value in self._open:
            return Term(TermKind.UNKNOWN, most)
        if value.op == "mark" or (value.op == "loop" and len(value.args) == 1):
            return self._through(value, self._build(value.args[0], known, signed))
        self._open.add(value)
        term = self._compute(value, known, most, signed)
        if integer and integer.pointer_sized:
            term = term._replace(pointer_sized=True)
        term = self._limited(value, term, known)
        self._open.discard(value)
        return term

    def _type_of(self, value: Symbolic) -> IntegerType | None:
        if value.op not in ("leaf", "load", "call") or value.bits == FLOAT:
            return None
        if value not in self._types:
            function, register = self._execution.frame.function, ""
            if type(value) is Parameter:
                register = function.parameters[value.index][0]
            at = self._execution.loads.get(value) if type(value) is Loaded else None
            if at := value.call if type(value) is CallResult else at:
                function, register = at.frame.function, at.instruction.name
            self._types[value] = types.integer_of(function, register) if register else None
        return self._types[value]

    def _through(self, mark: Symbolic, term: Term) -> Term:
        """Keeps the calls that were executed inline, for the trace."""
        if term.kind in (TermKind.CONSTANT, TermKind.UNKNOWN):
            return term
        if type(mark) is ReturnedValue and mark.frame.caller and mark.frame.call:
            slot = Slot(SlotKind.RESULT, self._unit.owner(mark.frame.function.symbol))
            place, name = mark.frame.caller.own_place(mark.frame.call), mark.frame.function.name
            # The trace goes over a call that the value merely passes through.
            term = term.args[0] if term.kind is TermKind.STEP else term
        elif type(mark) is PassedValue and mark.call.callee in self._inlined:
            callee = self._unit.callee(mark.call.callee)
            slot = Slot(SlotKind.PARAMETER, callee.owner, mark.index)
            place, name = mark.frame.place(mark.call), callee.name
        else:
            return term
        return Term(TermKind.STEP, term.most, (term,), slot, place, name)

    @functools.cached_property
    def _inlined(self) -> set[str]:
        return {frame.function.symbol for frame in self._execution.inlined}

    def _compute(self, value: Symbolic, known: _Known, most: int, signed: bool) -> Term:
        op, args = value.op, value.args
        if op not in ("zext", "sext", "trunc") and (
            array := measured_object(value, self._execution)
        ):
            return self._origins.measure(value, array, most)
        if type(value) is Loaded and self._ranges.in_table(value):
            return Term(TermKind.CONSTANT, most)
        if op in ("leaf", "load", "call"):
            return self._origins.of(value, most, self._type_of(value))
        if type(value) is Phi:
            return self._choose(value, known, most, signed)
        if type(value) is LoopVariable:
            return self._repeat(value, known, most)
        if not args or scrambles(value):
            return Term(TermKind.UNKNOWN, most)
        is_signed = op in ("sext", "sdiv", "ashr") or getattr(value, "signed", False)
        if op in ("udiv", "sdiv") and (rest := _cancelled(*args)):
            factors_left = tuple(self._build(factor, known, is_signed) for factor in rest)
            return Term(TermKind.PRODUCT, most, factors_left)
        if ceiling := ceiling_of(value):
            return self._build(ceiling, known, is_signed)
        first = self._build(args[0], known, is_signed)
        window = known[0].relation(op, [*map(unextended, args)]) if op == "sub" else None
        if window and window.ceiling:  # An offset into a range is no larger than that range.
            return _fold(TermKind.LEAST, most, (first, self._build(window.ceiling, known)))
        if op in ("udiv", "sdiv", "lshr", "ashr") and (number := number_of(args[1])):
            divisor = Term(TermKind.CONSTANT, abs(number) if "div" in op else 1 << number % 64)
            return _fold(TermKind.QUOTIENT, most, (first, divisor))
        if op in ("lshr", "ashr") and number_of(args[1]) is None:
            return Term(TermKind.UNKNOWN, most)  # A bit field, of a width that is not known here.
        if op in _KEEPING and (number_of(args[0]) or 0) < 0:
            return Term(TermKind.CONSTANT, most)  # Such as SIZE_MAX / n, where IR has -1.
        if op in _KEEPING or op in ("zext", "sext"):
            return first._replace(most=min(first.most, most))
        if op == "fptoint":
            return _fold(TermKind.ROUNDED, min(first.most, most), (first,))
        if op == "bswap" or places_varint_digit(value):
            return Term(TermKind.LOOP_PRODUCT, most, (first,))
        if len(args) < 2 or op in ("xor", "icmp"):
            return Term(TermKind.UNKNOWN, most)
        if op == "and" and (aligns(args[1]) or "const" in (args[0].op, args[1].op)):
            masked = self._build(args[1], known) if args[0].op == "const" else first
            return masked._replace(most=min(masked.most, most))
        kind = TermKind.SHIFT if op == "shl" else _OPERATIONS.get(op, TermKind.LEAST)
        return _fold(kind, most, (first, self._build(args[1], known, is_signed)))

    def _choose(self, phi: Phi, known: _Known, most: int, signed: bool) -> Term:
        if len(phi.args) > _MAX_ARMS:
            values = dict.fromkeys(arg for arg in phi.args if arg.op != "const")
            if len(values) > _MAX_ARMS:  # As in get(handle, key), where the caller chooses one.
                return Term(TermKind.UNKNOWN, most)
            terms = [self._build(arg, known, signed) for arg in values]
            largest = max((number_of(arg) or 0 for arg in phi.args), default=0)
            return choice([*terms, Term(TermKind.CONSTANT, largest)], most)
        arms = (
            (
                arg,
                known[-1]
                if arg.op == "const" or self._ranges.is_free(arg)
                else self._ranges.at(arm),
            )
            for arg, arm in zip(phi.args, phi.merge.arms, strict=True)
            if self._ranges.on_arm(arg, arm, phi.merge, known[-1])
        )
        terms = [self._build(arg, (own, *known[-2:]), signed) for arg, own in arms if own]
        return choice(terms, most)

    def _repeat(self, variable: LoopVariable, known: _Known, most: int) -> Term:
        if counter_in(variable):
            # A 32-bit process runs out of things to count before a counter wraps.
            ends = list(self._ceilings(variable, known))
            if self._unit.module.pointer_bits == 64 and ends:
                return choice(ends, most)
            start = self._build(variable.args[0], known)
            return Term(TermKind.LOOP_SUM, most, (start, Term(TermKind.UNKNOWN, most)))
        if (growth := growth_of(variable)) and (again := self._ranges.at(variable.paths[1])):
            # `while (capacity < wanted) capacity *= 2` stops within one step of its goal.
            for goal in self._ceilings(variable, (again,)):
                past = Term(TermKind.SUM, most, (goal,) * growth)
                return choice((self._build(variable.args[0], known), past), most)
        rounds = zip(variable.args, map(self._ranges.at, variable.paths), strict=True)
        terms = tuple(self._build(value, (own,)) for value, own in rounds if own)
        multiplies = any(
            step.op in ("mul", "shl") and variable in ancestry(step, _STEPS | {step.op}, 8)
            for value in variable.args[1:]
            for step in ancestry(value, _STEPS, 8)
        )
        term = Term(TermKind.LOOP_PRODUCT if multiplies else TermKind.LOOP_SUM, most, terms)
        later = zip(variable.args[1:], map(self._ranges.at, variable.paths[1:]), strict=True)
        ceilings = [next(self._ceilings(value, (own,)), None) for value, own in later if own]
        if ceilings and all(ceilings):  # Each round is tested, as in a parser that takes a limit.
            limit = choice((terms[0], *filter(None, ceilings)), most)
            return Term(TermKind.LEAST, most, (term, limit))
        if count := bytes_gathered(variable):
            eight, one = Term(TermKind.CONSTANT, 8), Term(TermKind.CONSTANT, 1)
            bits = Term(TermKind.PRODUCT, UNBOUNDED, (self._build(count, known), eight))
            return Term(TermKind.LEAST, most, (term, Term(TermKind.SHIFT, UNBOUNDED, (one, bits))))
        return term

    def _limited(self, value: Symbolic, term: Term, known: _Known) -> Term:
        """Adds the limits that only the whole project can put a number to."""
        if term.kind is TermKind.CONSTANT:
            return term
        ceilings = self._ceilings(value, known) if value.bits >= 32 else ()
        if limits := (*ceilings, *self._checkers.limits(value, self._events[-1], known)):
            term = Term(TermKind.LEAST, term.most, (term, *limits))
        if value.bits < 32:
            return term
        is_extended = value.op in ("zext", "sext")
        if not is_extended and (tested := known[0].factors(value, self._origins.owner)):
            term = Term(TermKind.FACTOR, term.most, (term,), factors=tested)
        if not self._buffers or term.kind is TermKind.UNKNOWN or is_extended:
            return term
        if type(value) is Loaded and (axis := self._buffers.tensors.dimension(value)):
            place = self._execution.loads[value].place if value in self._execution.loads else None
            term = Term(TermKind.DIMENSION, term.most, (term,), place=place, dimensions=(axis,))
        limit, dimensions = self._buffers.limit(value), self._buffers.dimensions(value)
        if limit is not None or dimensions:
            args = (term, Term(TermKind.CONSTANT, LARGEST_BUFFER if limit is None else limit))
            term = Term(TermKind.LENGTH, term.most, args, dimensions=dimensions)
        if limit is not None:
            return term
        at = self._events[-1]
        if self._allocations and (sized := self._allocations.before(value, at.time, at.path)):
            term = Term(TermKind.ALLOCATED, term.most, (term,), dimensions=sized)
        return term

    def _ceilings(self, value: Symbolic, known: _Known) -> Iterator[Term]:
        bounds = (constraints.bound(value) for constraints in known)
        for ceiling in dict.fromkeys(b.ceiling for b in bounds if b and b.ceiling):
            if ceiling not in self._open:
                yield self._build(ceiling, known)


def _cancelled(dividend: Symbolic, divisor: Symbolic) -> list[Symbolic]:
    """The other factors of a dividend that has the divisor as one, as in a * n / n."""
    found, key = list(factors(dividend)), unextended(divisor).key
    match = next((factor for factor in found if factor.key == key), None)
    return [factor for factor in found if factor is not match] if match else []


def _fold(kind: TermKind, most: int, args: tuple[Term, ...]) -> Term:
    """One leaf in place of arithmetic that no other file can affect, as on bytes being decoded."""
    kinds = {arg.kind for arg in args}
    if kinds == {TermKind.CONSTANT}:
        return Term(TermKind.CONSTANT, most)
    if kinds <= {TermKind.CONSTANT, *_INPUTS}:
        return _first(args, _INPUTS)._replace(most=most)
    return Term(kind, most, args)


def _first(terms: Iterable[Term], kinds: Sequence[TermKind]) -> Term:
    return next(term for term in terms if term.kind in kinds)
