"""Summarises what one function puts into slots, and what it does with what it takes from them."""

import re
from collections.abc import Iterable, Iterator

from opcheck.sizes.dataflow.accesses import own_member
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.checkers import STATUS_BITS
from opcheck.sizes.dataflow.events import events_of
from opcheck.sizes.dataflow.executions import (
    CallOutput,
    Executed,
    Execution,
    OpaqueCall,
    Parameter,
    Write,
)
from opcheck.sizes.dataflow.library import CallRole
from opcheck.sizes.dataflow.pointers import Pointers
from opcheck.sizes.dataflow.tensors import counts_elements
from opcheck.sizes.dataflow.unit import TranslationUnit, record_owner
from opcheck.sizes.dataflow.uses import distinct, received
from opcheck.sizes.dataflow.values import (
    Condition,
    GlobalAddress,
    Loaded,
    Member,
    Symbolic,
    plain,
    root_of,
    unextended,
)
from opcheck.sizes.ir import types
from opcheck.sizes.ir.instructions import FLOAT, POINTER, Instruction
from opcheck.sizes.ir.module import Function
from opcheck.sizes.summaries import (
    ANY_OBJECT,
    EVERY_FIELD,
    SIGNS,
    UNBOUNDED,
    FunctionSummary,
    Linkage,
    Place,
    Sink,
    Site,
    Slot,
    SlotAssignment,
    SlotKind,
    Term,
    TermKind,
    Use,
)

_NODES = 14
"""The size of an exported term. Long chains of arithmetic rarely carry a size."""
_NOTABLE = 4096
"""A larger constant is worth a step in a trace."""
_SMALL = 1 << 24
"""A field that is tested against less than this does not carry a large value any further."""

_Put = tuple[Slot, Symbolic, Executed[Instruction]]


def summary_of(analysis: FunctionAnalysis, sites: Iterable[Site]) -> FunctionSummary:
    function, run, unit = analysis.function, analysis.execution, analysis.unit
    inlined = list(dict.fromkeys(unit.owner(frame.function.symbol) for frame in run.inlined))
    puts, pointers = list(_puts(analysis)), Pointers(unit, run)
    stores = [
        (slot, at)
        for slot, value, at in puts
        if slot.kind is SlotKind.FIELD and type(at) is Write and value.op != "const"
    ]
    return FunctionSummary(
        function.name,
        Place(function.path, function.line),
        Linkage.HIDDEN if function in unit.hooks else linkage_of(function),
        tuple(re.sub(r"\.\w+$", "", name[1:]) for name, _ in function.parameters),
        tuple(dict.fromkeys(_callees(unit, run.calls))),
        tuple(inlined),
        tuple(dict.fromkeys(sites)),
        (*_assignments(analysis, puts, pointers), *_accepted(analysis)),
        events_of(analysis, stores),
        tuple(analysis.buffers.counts),
        tuple(dict.fromkeys(_new_arrays(run))),
        tuple(dict.fromkeys(analysis.buffers.parameters)),
        counts_elements(run),
        flows=tuple(dict.fromkeys(pointers.flows())),
        returns=bool(run.results),
        handlers=tuple(dict.fromkeys(call.callee.owner for call in run.calls if _may_refuse(call))),
    )


def linkage_of(function: Function) -> Linkage:
    if function.is_hidden_member and not function.is_lambda:
        return Linkage.HIDDEN
    is_template = function.is_instantiation and not function.is_exported
    is_local = function.internal or is_template or function.is_lambda
    return Linkage.LOCAL if is_local else Linkage.EXTERNAL


def _callees(unit: TranslationUnit, calls: Iterable[OpaqueCall]) -> Iterator[str]:
    """With the functions that a library is given to call, as pthread_create and qsort are."""
    for call in calls:
        callees = [call.callee]
        if call.callee.is_library and call.frame.is_own:
            given = (a.symbol for a in call.arguments if type(a) is GlobalAddress)
            callees = [unit.callee(symbol) for symbol in given if unit.module.has_function(symbol)]
        yield from (callee.owner for callee in callees if callee.owner and not callee.is_library)


def _may_refuse(call: OpaqueCall) -> bool:
    callee, test = call.callee, call.path.fact
    is_elsewhere = bool(callee.owner) and not (callee.function or callee.is_library)
    is_on_pointers = type(test) is Condition and test.args[0].bits == POINTER
    return is_elsewhere and call.path.turn is not None and not is_on_pointers


def _new_arrays(run: Execution) -> Iterator[Slot]:
    for write in run.writes:
        member, value = own_member(write.address), plain(write.value)
        is_pointer = value.bits == POINTER or type(value) is CallOutput
        if (
            member
            and is_pointer
            and write.frame.own_function() is run.frame.function
            and root_of(value).op not in ("const", "load")
            and type(root_of(value)) is not Parameter
        ):
            yield member.slot


def _assignments(
    analysis: FunctionAnalysis, puts: list[_Put], pointers: Pointers
) -> list[SlotAssignment]:
    found: dict[tuple[object, ...], SlotAssignment] = {}
    for slot, value, event in puts:
        if value.bits == FLOAT and unextended(value).args:
            term = Term(TermKind.UNKNOWN, UNBOUNDED)  # Numerical code would swamp the summary.
        else:
            term = analysis.exported_terms.term(value, event, nodes=_NODES)
        if term.kind not in (TermKind.CONSTANT, TermKind.UNKNOWN):
            holder = ANY_OBJECT
            if slot.kind is SlotKind.FIELD and type(event) is Write:
                field = own_member(event.address) if slot.position != EVERY_FIELD else None
                holder = pointers.holder(event.address, field)
            found.setdefault((slot, term, holder), SlotAssignment(slot, term, event.place, holder))
        elif value.bits > 0 and term.most > analysis.unit.largest.get((slot, term.kind), -1):
            # Of these, only the largest in the file matters.
            analysis.unit.largest[slot, term.kind] = term.most
            is_large = term.kind is TermKind.CONSTANT and term.most > _NOTABLE
            found[slot, term.kind] = SlotAssignment(slot, term, event.place if is_large else None)
    return list(found.values())


def _puts(analysis: FunctionAnalysis) -> Iterator[_Put]:
    run, owner = analysis.execution, analysis.owner
    for call in run.calls:
        if call.callee.owner and not call.callee.is_library:
            for index, argument in enumerate(call.arguments):
                slot = Slot(SlotKind.PARAMETER, call.callee.owner, index)
                values = call.contents.get(index, [argument])
                yield from ((slot, value, call) for value in values if value.bits != 1)
    for value, event in run.results:
        if value.bits > 1:
            yield Slot(SlotKind.RESULT, owner), value, event
    for write in run.writes:
        if write.value.bits != 1 and (written := _written_slot(analysis, write, owner)):
            is_output = written.kind is SlotKind.OUTPUT
            yield written, *(_on_success(run, write) if is_output else (write.value, write))


def _on_success(run: Execution, write: Write) -> tuple[Symbolic, Executed[Instruction]]:
    """What is handed back through a pointer, at the last test that it has to pass afterwards."""
    tests = (t for t in reversed(run.rejections) if t.time > write.time)
    last = next((t for t in tests if t.path.turn is write.path.turn), write)
    if type(write.value) is not CallOutput:
        return write.value, last
    loads = (load for load in run.loads if load.writer is write.value)
    return next((v for v in loads if v.address.key == write.address.key), write.value), last


def _written_slot(analysis: FunctionAnalysis, write: Write, owner: str) -> Slot | None:
    root, member, value = root_of(write.address), own_member(write.address), write.value
    if member and not member.holds_record:
        return member.slot
    if type(value) is CallOutput:
        function = write.frame.function
        debug = function.module.debug
        pointee = types.pointee_of(function, write.instruction.operands[value.index]) or ""
        if debug.is_record(pointee):
            name = debug.name(debug.bare(pointee)) or debug.name(pointee)
            is_read = value.call.callee.role is CallRole.READS and name
            record = record_owner(name, debug.path(debug.bare(pointee)))
            return Slot(SlotKind.FIELD, record, EVERY_FIELD) if is_read else None
    elif not 32 <= value.bits <= 64:
        return None
    if member is None and type(root) is Parameter:
        return Slot(SlotKind.OUTPUT, owner, root.index)
    if member is None and type(root) is GlobalAddress:
        return Slot(SlotKind.GLOBAL, analysis.unit.owner(root.symbol))
    return None


def _accepted(analysis: FunctionAnalysis) -> Iterator[SlotAssignment]:
    """The limits that a range check puts on its parameters, for callers in other files."""
    function, run, ranges = analysis.function, analysis.execution, analysis.ranges
    if len(run.results) != 1 or function.bits not in STATUS_BITS:
        return
    tested = [parameter for parameter in run.parameters if _may_be_tested(analysis, parameter)]
    result, event = run.results[0]
    if not tested or (known := ranges.at(event.path)) is None:
        return
    signs = ranges.by_sign(result, known)
    if function.parameters[0][0] == "%agg.result":
        # A status object counts as positive when no early return was taken.
        passed = [each.path for each in run.rejections if each.path.turn is None]
        signs[-1] = ranges.at(passed[-1]) if passed else known
    for parameter in tested:
        limits = [analysis.tested_terms.accepted(parameter, event, given) for given in signs]
        largest = (1 << parameter.bits - 1) - 1
        possible = (limit for limit, given in zip(limits, signs, strict=True) if given)
        if any(limit.most < largest or limit.factors or limit.args for limit in possible):
            for kind, limit in zip(SIGNS, limits, strict=True):
                yield SlotAssignment(Slot(kind, analysis.owner, parameter.index), limit)


def _may_be_tested(analysis: FunctionAnalysis, parameter: Parameter) -> bool:
    if parameter.bits < 32:
        return False
    uses = analysis.reached(parameter, limit=8)
    is_divisor = any(user.op in ("udiv", "sdiv") for user in parameter.users)
    return is_divisor or any(use.sink in (Sink.COMPARISON, Sink.ARGUMENT) for use, _ in uses)


def slot_uses(analysis: FunctionAnalysis) -> Iterator[tuple[Slot, tuple[Use, ...]]]:
    """What becomes of the parameters; and of results and fields, if they can size memory."""
    run, owner = analysis.execution, analysis.owner
    for index in range(len(run.parameters)):
        if values := [value for value in received(run, index) if 32 <= value.bits <= 64]:
            uses = {(u.sink, u.slot): u for v in values[:8] for u, _ in analysis.reached(v)}
            exported = distinct(map(analysis.exporter.export, uses.values()))
            yield Slot(SlotKind.PARAMETER, owner, index), exported
    for call in run.calls:
        slot = None if call.callee.is_library else call.callee.slot(SlotKind.RESULT)
        if slot and call.result and (onward := _towards_allocation(analysis, call.result)):
            yield slot, onward
    for load in run.loads:
        member = own_member(load.address) or _capture(load.address)
        if member and (onward := _towards_allocation(analysis, load, member.is_capture)):
            yield member.slot, onward


def _capture(address: Symbolic) -> Member | None:
    """The capture that holds the reference `address`, if one does."""
    reference = plain(address)
    member = own_member(reference.address) if type(reference) is Loaded else None
    return member if member and member.is_capture else None


def _towards_allocation(
    analysis: FunctionAnalysis, value: Symbolic, everything: bool = False
) -> tuple[Use, ...]:
    if not 32 <= value.bits <= 64:
        return ()
    found = []
    for use, _ in analysis.reached(value, limit=24):
        if everything or use.sink is Sink.ALLOCATION or (use.sink is Sink.ARGUMENT and use.slot):
            known = analysis.ranges.at(use.path)
            if known and analysis.ranges.most(value, known) >= _SMALL:
                found.append(analysis.exporter.export(use))
    return distinct(u for u in found if u and (everything or u.sink is Sink.ALLOCATION or u.slot))
