"""Evaluates terms over the whole project: how large a value can be, and who can make it so."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from opcheck.sizes.ir import symbols
from opcheck.sizes.linking.checkpoints import Checkpoints
from opcheck.sizes.linking.estimates import (
    ANY,
    MODEST,
    UNKNOWN,
    Estimate,
    SourceKind,
    TraceStep,
    ValueSource,
    as_length,
    as_measure,
    either,
    least,
    product,
    quotient,
    strength,
    total,
)
from opcheck.sizes.linking.functions import FunctionSummaries, Writer
from opcheck.sizes.linking.limits import CheckerLimits
from opcheck.sizes.linking.objects import Objects, OwnObjects, kept_apart
from opcheck.sizes.linking.public_api import PublicApi
from opcheck.sizes.summaries import (
    LARGEST_BUFFER,
    SIGNS,
    UNBOUNDED,
    Dimension,
    Slot,
    SlotKind,
    Term,
    TermKind,
)

_MAX_DEPTH = 120
_MAX_CONTEXTS = 2
_FROM_CALLERS = (SourceKind.API_PARAMETER, SourceKind.API_FIELD)
_KEEPERS = (SlotKind.FIELD, SlotKind.GLOBAL)
_GIVEN = (*_FROM_CALLERS, SourceKind.INPUT)

_Written = list[tuple[Writer, Estimate]]
_Query = tuple[Slot, frozenset[str]]
"""A slot, with the `closed` of a context."""


class _Context(NamedTuple):
    """What narrows down the calls of the function that a term is in."""

    arguments: Mapping[Slot, Estimate] = {}
    """Those of one call."""
    closed: frozenset[str] = frozenset()
    """For these functions, only the project's own calls count."""


_EVERY_CALL = _Context()


class _Reading(NamedTuple):
    slot: Slot
    reader: str
    loader: str
    """The reader, or the function that it runs inline."""
    own: OwnObjects | None


class Evidence:
    def __init__(self, project: FunctionSummaries, api: PublicApi) -> None:
        self._project = project
        self._api = api
        self._checkpoints = Checkpoints(project, api)
        self._after = functools.cache(self._checkpoints.after)
        self._on_entry = functools.cache(self._checkpoints.on_entry)
        self._objects = Objects(project, api)
        self._slots: dict[_Query, _Written] = {}
        self._readings: dict[Slot, dict[_Reading, Estimate]] = {}
        """What each function finds in a field."""
        self._limits = CheckerLimits(
            project, lambda term, reader, given: self.of(term, reader, _Context(given))
        )
        self._unsettled: set[_Query] = set()
        self._in_cycles: list[_Query] = []
        self._guesses = 0
        self._depth = 0
        self._contexts = 0

    def of(self, term: Term, reader: str, context: _Context = _EVERY_CALL) -> Estimate:
        """`term` is in the function `reader`."""
        if term.kind is TermKind.CONSTANT:
            return Estimate(term.most, term.most)
        if self._depth > _MAX_DEPTH:
            return UNKNOWN.capped(term.most)
        self._depth += 1
        args = [self.of(arg, reader, context) for arg in term.args]
        if term.kind is TermKind.MEMBER:
            estimate = self._member(term, args, reader)
        elif term.kind is TermKind.SLOT:
            estimate = self._slot_term(term, args, reader, context)
        else:
            estimate = self._evaluate(term, args)
        self._depth -= 1
        if term.kind is TermKind.PRODUCT and estimate.source and term.most < estimate.driven:
            # It wraps, which is a finding of its own. Adding to it afterwards is not another.
            estimate = replace(estimate, source=replace(estimate.source, is_size=True))
        return estimate.capped(term.most)

    def _evaluate(self, term: Term, args: list[Estimate]) -> Estimate:
        match term.kind:
            case TermKind.READ:
                return _source(SourceKind.INPUT, term, f"read by {term.name}")
            case TermKind.PARSED:
                text = f"parsed by {term.name}" if term.name else "decoded from bytes"
                return _source(SourceKind.INPUT, term, text)
            case TermKind.STEP:
                assert term.slot is not None
                step = TraceStep(term.place, self._describe(term.slot, term.name))
                return args[0].via(step, term.name * (term.slot.kind is SlotKind.RESULT))
            case TermKind.MEASURE:
                call = TraceStep(term.place, f"measured by {term.name}") if term.name else None
                whole = Estimate(ANY, ANY if args[0].source else MODEST, args[0].source)
                return as_measure(whole.via(call))
            case TermKind.LENGTH:
                shown = [d for d in term.dimensions if self._project.is_length(d.callee, d.beside)]
                if term.dimensions and not shown:
                    return args[0]
                held = replace(args[0], driven=min(args[0].driven, args[1].bound))
                return as_length(held, frozenset(Dimension(d.array, d.position) for d in shown))
            case TermKind.ALLOCATED if sized := self._checkpoints.allocated(term.dimensions):
                return as_length(args[0], sized)
            case TermKind.ALLOCATED:
                return args[0]
            case TermKind.DIMENSION:
                axis = args[0]
                if axis.source is None and axis.bound >= LARGEST_BUFFER:
                    steps = (TraceStep(term.place, "a dimension of a tensor"),)
                    axis = Estimate(
                        ANY, ANY, ValueSource(SourceKind.MEASURE, steps, is_presumed=True)
                    )
                return as_length(axis, frozenset(term.dimensions))
            case TermKind.FACTOR:
                return args[0].tested(term.factors)
            case TermKind.ROUNDED:
                source = args[0].source
                return replace(args[0], source=source and replace(source, is_rounded=True))
            case TermKind.SUM:
                return total([*map(_as_addend, args, term.args)])
            case TermKind.PRODUCT:
                return product(kept_apart(term.args, args))
            case TermKind.QUOTIENT:
                return quotient(args[0], max(args[1].bound, 1))
            case TermKind.SHIFT:
                count = args[1]
                scale = Estimate(
                    1 << min(count.bound, 64), 1 << min(count.driven, 64), count.source
                )
                is_guess = count.source is None and count.bound != count.driven
                return product((args[0], replace(scale, driven=MODEST) if is_guess else scale))
            case TermKind.LEAST:
                return least(args)
            case TermKind.CHOICE:
                return either(args)
            case TermKind.LOOP_SUM:
                return replace(either(args), bound=ANY)
            case TermKind.LOOP_PRODUCT:
                source = either(args).source
                is_input = source is not None and source.kind > SourceKind.CONSTANT
                return Estimate(ANY, ANY, source) if is_input else UNKNOWN
        return UNKNOWN

    def _slot_term(
        self, term: Term, args: list[Estimate], reader: str, context: _Context
    ) -> Estimate:
        slot, functions = term.slot, self._project.functions
        assert slot is not None
        if slot in context.arguments:
            return context.arguments[slot]
        if slot.kind in SIGNS:
            return self._limits.of(slot, args)
        if slot.kind in (SlotKind.RESULT, SlotKind.OUTPUT) and slot.owner not in functions:
            if term.name:
                verb = "returned" if slot.kind is SlotKind.RESULT else "set"
                text = f"{verb} by {term.name}, which is outside the checked files"
                return _source(SourceKind.EXTERNAL, term, text)
        elif args and self._contexts < _MAX_CONTEXTS:
            given = {
                Slot(SlotKind.PARAMETER, slot.owner, index): estimate
                for index, estimate in enumerate(args)
                if term.args[index].most < UNBOUNDED
                or term.args[index].kind is not TermKind.UNKNOWN
            }
            self._contexts += 1
            estimate = self._assigned(slot, self._written(slot, _Context(given)))
            self._contexts -= 1
            return estimate
        if slot.kind is not SlotKind.PARAMETER:
            return self._assigned(slot, self._slot(slot))
        estimate = self._assigned(slot, self._slot(slot, context.closed))
        if self._api.has_function(slot.owner) and slot.owner not in context.closed:
            owner = self._project.definition_for(slot.owner, reader)
            function = functions[owner]
            name = function.parameters[slot.position]
            spelt = "the object" if name == "this" else "an argument" if name.isdigit() else name
            text = f"the caller of {function.name} supplies {spelt}"
            units = (self._project.units[owner],)
            steps = (TraceStep(function.place, text),)
            source = ValueSource(SourceKind.API_PARAMETER, steps, "", units, term.pointer_sized)
            return either((estimate.capped(term.most), Estimate(term.most, term.most, source)))
        return estimate

    def _member(self, term: Term, base: list[Estimate], reader: str) -> Estimate:
        slot = term.slot
        assert slot is not None
        own = self._objects.own(term.holder) if self._project.writers(slot) else None
        reading = _Reading(slot, reader, term.name or reader, own)
        closed = self._objects.closed_to_users(own, slot, reader) if own else frozenset()
        written = self._slot(slot, closed)
        stored = self._stored(reading, written).capped(term.most)
        source = base[0].source if base else None
        field = self._project.fields.get(slot)
        if source is None or field is None or source.kind is SourceKind.CONSTANT:
            return stored
        if source.kind is not SourceKind.INPUT and not self._api.has_field(slot):
            return stored
        kind = SourceKind.API_FIELD if source.kind is SourceKind.API_PARAMETER else source.kind
        source = replace(source, kind=kind, is_size=term.pointer_sized, dimensions=frozenset())
        handed = Estimate(term.most, term.most, source)
        if kind is SourceKind.INPUT:
            # The read that filled the struct is among the field's writers, and may be tested.
            reads = [w for w, e in written if e.source and e.source.kind is SourceKind.INPUT]
            reads = [w for w in reads if not own or self._objects.is_stored_to(own, w)]
            handed = either([self._as_read(reading, w, handed) for w in reads] or [handed])
        else:
            for test in self._on_entry(slot, reader):
                handed = test.passed_by(handed)
            if dimensions := self._project.counted_by(slot, reading.loader):
                handed = as_length(handed, dimensions)
        return either((stored, handed.via(TraceStep(None, f"as {field.name}"), field.name)))

    def _stored(self, reading: _Reading, written: _Written) -> Estimate:
        known = self._readings.setdefault(reading.slot, {})
        if reading not in known:
            bounded = [(w, self._as_read(reading, w, estimate)) for w, estimate in written]
            # Of equal sources the first is shown, and one in the reader's file is the likeliest.
            unit = self._project.units.get(reading.reader)
            bounded.sort(key=lambda pair: pair[0].unit != unit)
            known[reading] = self._assigned(reading.slot, bounded)
        return known[reading]

    def _as_read(self, reading: _Reading, writer: Writer, estimate: Estimate) -> Estimate:
        """What `writer` stores in a field, within the bounds that hold when it is read."""
        slot, reader, loader, own = reading
        if estimate.bound <= MODEST:
            return estimate
        if own and not self._objects.is_stored_to(own, writer):
            # It is no source here. Its bound stays, so that a slip in following pointers is a note.
            estimate = UNKNOWN.capped(estimate.bound)
        may_count = estimate.source is not None and estimate.source.kind in _GIVEN
        for checkpoint in self._after(slot, writer):
            if reader in checkpoint.early_readers:
                may_count &= checkpoint.most is not None  # It runs before the arrays are made.
            else:
                estimate = checkpoint.passed_by(estimate)
        dimensions = self._project.counted_by(slot, loader, writer.owner) if may_count else None
        return as_length(estimate, dimensions) if dimensions else estimate

    def _slot(self, slot: Slot, closed: frozenset[str] = frozenset()) -> _Written:
        query = slot, closed
        if query not in self._slots:
            # A placeholder that stops recursion. With 0, `n *= k` would never grow.
            self._slots[query] = [(writer, Estimate(1, 1)) for writer in self._writers(slot)[:1]]
            self._unsettled.add(query)
            contexts, self._contexts, guesses = self._contexts, 0, self._guesses
            self._update(query)
            if self._guesses == guesses:
                self._unsettled.remove(query)
            else:
                self._in_cycles.append(query)
            if len(self._in_cycles) == len(self._unsettled):
                self._settle()
            self._contexts = contexts
        self._guesses += query in self._unsettled
        return self._slots[query]

    def _settle(self) -> None:
        """Evaluates once more the slots that saw a placeholder, each after those that it needs."""
        queries, self._in_cycles, self._unsettled = self._in_cycles, [], set()
        for query in queries:
            self._update(query)

    def _update(self, query: _Query) -> None:
        slot, closed = query
        self._slots[query] = self._written(slot, _Context(closed=closed))
        self._readings.pop(slot, None)

    def _writers(self, slot: Slot) -> list[Writer]:
        return [w for w in self._project.writers(slot) if self._api.stands_alone(w.owner)]

    def _written(self, slot: Slot, context: _Context) -> _Written:
        found = []
        for writer in self._writers(slot):
            term, place = writer.assignment.term, writer.assignment.place
            estimate = self.of(term, writer.owner, context)
            if term.kind is TermKind.CONSTANT and place and not _is_sentinel(term.most):
                step = TraceStep(place, f"the constant {term.most}")
                estimate = replace(estimate, source=ValueSource(SourceKind.CONSTANT, (step,)))
            found.append((writer, estimate))
        return found

    def _assigned(self, slot: Slot, written: _Written) -> Estimate:
        """The strongest of the values that are put in a slot."""
        if not written:
            return UNKNOWN
        writer, best = max(written, key=lambda pair: strength(pair[1]))
        bound = max(estimate.bound for _, estimate in written)
        is_open = slot.kind is SlotKind.PARAMETER and slot.owner in self._project.pointers
        if slot.kind is SlotKind.GLOBAL or is_open:
            bound = ANY  # It has an initial value, or callers, that are not in sight.
        joined = either([estimate for _, estimate in written])
        place, name = (
            writer.assignment.place,
            self._name(slot) or self._name(writer.assignment.slot),
        )
        step = TraceStep(place, self._describe(slot, name)) if place else None
        estimate = replace(joined, bound=bound, driven=best.driven)
        estimate = estimate.via(step, name * (slot.kind is SlotKind.RESULT), writer.unit)
        return estimate.held_in(name) if slot.kind in _KEEPERS else estimate

    def _name(self, slot: Slot) -> str:
        if field := self._project.fields.get(slot):
            return field.name
        if slot.kind is SlotKind.GLOBAL:
            return symbols.qualified_name(slot.owner.partition(" ")[0])
        function = self._project.functions.get(slot.owner)
        return function.name if function else ""

    def _describe(self, slot: Slot, name: str) -> str:
        match slot.kind:
            case SlotKind.PARAMETER:
                return f"passed to {name or 'a function pointer'}"
            case SlotKind.RESULT:
                return f"returned by {name}"
            case SlotKind.OUTPUT:
                return f"handed back by {name}"
        return f"stored in {name or 'a field'}"


def _as_addend(estimate: Estimate, term: Term) -> Estimate:
    """A size_t describes something that can exist, so in 32 bits it is at most PTRDIFF_MAX."""
    source = estimate.source
    is_size = source and (source.is_size or (term.pointer_sized and source.kind in _FROM_CALLERS))
    if is_size and term.most < 1 << 32:
        return replace(estimate, driven=min(estimate.driven, LARGEST_BUFFER))
    return estimate


def _is_sentinel(number: int) -> bool:
    """Such as INT_MAX, which stands for no limit and is not meant as a size."""
    return number >= 1 << 48 or number in ((1 << 31) - 1, (1 << 32) - 1)


def _source(kind: SourceKind, term: Term, text: str) -> Estimate:
    is_size = term.pointer_sized and kind is not SourceKind.INPUT
    name = term.name * (kind is SourceKind.EXTERNAL)
    return Estimate(ANY, ANY, ValueSource(kind, (TraceStep(term.place, text),), name, (), is_size))
