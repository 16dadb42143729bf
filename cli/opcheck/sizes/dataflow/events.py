"""Lists in order what one function does with fields, and which functions it calls in between."""

from collections.abc import Iterator
from typing import NamedTuple

from opcheck.sizes.dataflow.accesses import own_member
from opcheck.sizes.dataflow.allocations import turn_for
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.executions import Executed, Write
from opcheck.sizes.dataflow.values import Branch, Symbolic, members_of, unextended
from opcheck.sizes.ir.instructions import FLOAT, OTHER, POINTER, Instruction, IrCast, IrCompare
from opcheck.sizes.summaries import Event, EventKind, Sink, Slot, SlotKind

_ORDER = {kind: rank for rank, kind in enumerate(EventKind)}


class _Timed(NamedTuple):
    time: int
    turn: Branch | None
    event: Event


def events_of(analysis: FunctionAnalysis, stores: list[tuple[Slot, Write]]) -> tuple[Event, ...]:
    """`stores` are the function's writes of anything but a constant to a field."""
    timed = [
        *_calls(analysis),
        *_stores(analysis, stores),
        *_loads(analysis),
        *_tests(analysis, stores),
    ]
    timed.sort(key=lambda entry: (entry.time, _ORDER[entry.event.kind]))
    events: list[Event] = []
    firsts: dict[Branch, int] = {}
    """The index of the first event after each optional turn."""
    read = set[Slot]()
    loops = sorted((cycle.opened, cycle.closed) for cycle in analysis.execution.cycles)[::-1]
    loop_start, loop_end = 0, -1
    for time, turn, event in timed:
        while loops and loops[-1][0] < time:
            loop_start = len(events) if loops[-1][0] >= loop_end else loop_start
            loop_end = max(loop_end, loops.pop()[1])
            read.clear()
        if event.kind is not EventKind.READ:
            read.clear()
        elif event.slot in read:
            continue
        else:
            read.add(event.slot)
        outer = turn
        while outer and outer not in firsts:
            firsts[outer] = len(events)
            outer = outer.parent and outer.parent.turn
        resumes = loop_start if time <= loop_end else len(events) + 1
        events.append(event._replace(since=firsts[turn] if turn else -1, resumes=resumes))
    return tuple(events)


def _calls(analysis: FunctionAnalysis) -> Iterator[_Timed]:
    for call in analysis.execution.calls:
        if not call.callee.is_library and (slot := call.callee.slot(SlotKind.RESULT)):
            is_heeded = call.instruction.name in call.frame.function.body.users
            yield _Timed(call.time, call.path.turn, Event(EventKind.CALL, slot, is_heeded))


def _stores(analysis: FunctionAnalysis, stores: list[tuple[Slot, Write]]) -> Iterator[_Timed]:
    for slot, write in stores:
        yield _Timed(write.time, write.path.turn, Event(EventKind.STORE, slot))
        yield from _uses(analysis, slot, write.value, write, _is_scalar(write.address))


def _loads(analysis: FunctionAnalysis) -> Iterator[_Timed]:
    run = analysis.execution
    for load, at in run.loads.items():
        if load.bits >= 32 and (member := own_member(load.address)):
            yield from _uses(analysis, member.slot, load, at, _is_scalar(load.address))
    for parameter in run.parameters:
        slot = Slot(SlotKind.PARAMETER, analysis.owner, parameter.index)
        yield from _allocations(analysis, slot, parameter, 0)


def _is_scalar(address: Symbolic) -> bool:
    """Whether it is a whole field. What holds for one element does not hold for an array."""
    members = members_of(address)
    return bool(members) and members[-1].is_own and not members[-1].is_array


def _uses(
    analysis: FunctionAnalysis,
    slot: Slot,
    value: Symbolic,
    at: Executed[Instruction],
    is_scalar: bool,
) -> Iterator[_Timed]:
    """What is done with the content of a field, from the time that it is loaded or stored."""
    if type(at) is not Write:
        own = analysis.execution.uses.get(value, ())
        uses = (use for use, _ in analysis.reached(value, limit=24))
        times = [use.time for use in uses if use.sink is not Sink.COMPARISON or use not in own]
        if times:
            yield _Timed(min(times), None, Event(EventKind.READ, slot))
    if is_scalar:
        yield from _allocations(analysis, slot, value, at.time)


def _allocations(
    analysis: FunctionAnalysis, slot: Slot, value: Symbolic, since: int
) -> Iterator[_Timed]:
    found = analysis.allocations.sized_by(value)
    dimensions = tuple(dimension for _, dimension in found)
    for use, dimension in found:
        event = Event(EventKind.ALLOCATION, slot, dimensions=(dimension, *dimensions))
        yield _Timed(max(use.time, since), turn_for(use, value), event)


def _tests(analysis: FunctionAnalysis, stores: list[tuple[Slot, Write]]) -> Iterator[_Timed]:
    ranges = analysis.ranges
    stored_in = {unextended(write.value).key: slot for slot, write in stores}
    for rejection in analysis.execution.rejections:
        for value, slot, is_signed in _tested_fields(rejection, stored_in):
            assert rejection.path.parent is not None
            after, before = ranges.at(rejection.path), ranges.at(rejection.path.parent)
            if after is None or before is None:
                continue
            most = ranges.most(value, after, signed=is_signed)
            if most < min(ranges.most(value, before, signed=is_signed), (1 << value.bits - 1) - 2):
                refused = rejection.instruction.labels[rejection.path.truth]
                is_fatal = refused not in rejection.frame.function.control.returning
                event = Event(EventKind.TEST, slot, is_fatal, most)
                yield _Timed(rejection.time, rejection.path.turn, event)


def _tested_fields(
    rejection: Executed[Instruction], stored_in: dict[int, Slot]
) -> Iterator[tuple[Symbolic, Slot, bool]]:
    """Each compared value that is a field's content, and whether it is compared as signed."""
    frame = rejection.frame
    definitions = frame.function.body.definitions
    flag = definitions.get(rejection.instruction.operands[0])
    while flag and not isinstance(flag, IrCompare) and flag.op in ("xor", "zext", "trunc"):
        flag = definitions.get(flag.operands[0])
    if not isinstance(flag, IrCompare) or flag.widths[0] in (POINTER, OTHER, FLOAT):
        return
    for register in flag.operands if flag.predicate not in ("eq", "ne") else ():
        value = frame.names.get(register)
        while isinstance(source := definitions.get(register), IrCast):
            register = source.operands[0]
        member = frame.members.get(register)
        if value and (slot := member.slot if member else stored_in.get(unextended(value).key)):
            yield value, slot, flag.predicate[0] == "s"
