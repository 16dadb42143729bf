"""Lists in order what one function does with fields, and which functions it calls in between."""

from collections.abc import Iterator
from typing import NamedTuple

from opcheck.sizes.dataflow.accesses import own_member
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.executions import CallResult, Executed, Write
from opcheck.sizes.dataflow.values import (
    Branch,
    Condition,
    Symbolic,
    members_of,
    number_of,
    unextended,
)
from opcheck.sizes.ir.instructions import Instruction
from opcheck.sizes.summaries import Event, EventKind, Sink, Slot, SlotKind

_ORDER = {kind: rank for rank, kind in enumerate(EventKind)}

_Held = dict[int, dict[Slot, None]]
"""The fields that each value was loaded from or stored to, by its key."""
_Refusals = dict[tuple[Branch | None, object], int]
"""When each failing side of a test was taken, by the path before it and its condition."""


class _Timed(NamedTuple):
    time: int
    turn: Branch | None
    event: Event


def events_of(analysis: FunctionAnalysis, stores: list[tuple[Slot, Write]]) -> tuple[Event, ...]:
    """`stores` are the function's writes of anything but a constant to a field."""
    tests = list(_tests(analysis, stores))
    others = (*_calls(analysis), *_stores(analysis, stores), *_loads(analysis))
    refusals: _Refusals = {
        (at.path.parent, at.path.fact): at.time for at in analysis.execution.rejections
    }
    timed = [*tests, *(_ahead_of_test(each, refusals) if tests else each for each in others)]
    timed.sort(key=lambda entry: (entry.time, _ORDER[entry.event.kind]))
    events: list[Event] = []
    firsts: dict[Branch, int] = {}
    """The index of the first event after each optional turn, or of the call that decides it."""
    calls: dict[int | None, int] = {}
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
            firsts[outer] = calls.get(_time_of_tested_call(outer), len(events))
            outer = outer.parent and outer.parent.turn
        if event.kind is EventKind.CALL:
            calls[time] = len(events)
        resumes = loop_start if time <= loop_end else len(events) + 1
        events.append(event._replace(since=firsts[turn] if turn else -1, resumes=resumes))
    return tuple(events)


def _time_of_tested_call(turn: Branch) -> int | None:
    """After `if (parse(&s) == OK)`, the other side has no use for what that call stored."""
    if type(turn.fact) is not Condition or turn.fact.args[1].op != "const":
        return None
    result = unextended(turn.fact.args[0])
    return result.call.time if type(result) is CallResult else None


def _ahead_of_test(timed: _Timed, refusals: _Refusals) -> _Timed:
    """The side that a test refuses sees the large value, as if it ran before the test."""
    turn = timed.turn if timed.event.kind in (EventKind.CALL, EventKind.READ) else None
    while turn and turn.parent:
        if time := refusals.get((turn.parent, turn.fact)):
            return timed._replace(time=time)
        turn = turn.parent.turn
    return timed


def _calls(analysis: FunctionAnalysis) -> Iterator[_Timed]:
    required = {_true_on(rejection.path) for rejection in analysis.execution.rejections}
    for call in analysis.execution.calls:
        if not call.callee.is_library and (slot := call.callee.slot(SlotKind.RESULT)):
            is_heeded = call.instruction.name in call.frame.function.body.users
            is_required = call.result is not None and call.result in required
            event = Event(EventKind.CALL, slot, is_heeded, is_required)
            yield _Timed(call.time, call.path.turn, event)


def _true_on(step: Branch) -> Symbolic | None:
    """The value that the last step of a path shows not to be zero."""
    flag = step.fact
    if type(flag) is Condition:
        is_not_zero = flag.predicate == ("ne" if step.truth else "eq")
        return unextended(flag.args[0]) if is_not_zero and number_of(flag.args[1]) == 0 else None
    return unextended(flag) if step.truth and isinstance(flag, Symbolic) else None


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
        reads = (use for use in uses if use.sink is not Sink.COMPARISON or use not in own)
        if first := min(reads, key=lambda use: use.time, default=None):
            # An argument is read before the call that it is for.
            time = analysis.call_times.get((first.frame, first.instruction), first.time)
            yield _Timed(time, first.path.turn, Event(EventKind.READ, slot))
    if is_scalar:
        yield from _allocations(analysis, slot, value, at.time)


def _allocations(
    analysis: FunctionAnalysis, slot: Slot, value: Symbolic, since: int
) -> Iterator[_Timed]:
    found = analysis.allocations.with_turns(value)
    dimensions = tuple(dimension for _, dimension, _ in found)
    for use, dimension, turn in found:
        event = Event(EventKind.ALLOCATION, slot, dimensions=(dimension, *dimensions))
        yield _Timed(max(use.time, since), turn, event)


def _tests(analysis: FunctionAnalysis, stores: list[tuple[Slot, Write]]) -> Iterator[_Timed]:
    run = analysis.execution
    held: _Held = {}
    frames = (run.frame, *run.inlined)
    loads = ((own.slot, f.names[name]) for f in frames for name, own in f.members.items())
    for slot, value in (*loads, *((slot, write.value) for slot, write in stores)):
        held.setdefault(unextended(value).key, {})[slot] = None
    for rejection in run.rejections if held else ():
        refused = rejection.instruction.labels[rejection.path.truth]
        is_fatal = refused not in rejection.frame.function.control.returning
        for test in _limits(analysis, rejection.path, held):
            yield _Timed(rejection.time, rejection.path.turn, test._replace(is_heeded=is_fatal))
    # A predicate, as in `return s->n <= MAX && s->k <= MAX`, refuses by being false.
    for result, at in run.results if held else ():
        if (flag := unextended(result)).bits == 1:
            for test in _limits(analysis, Branch(at.path, flag), held):
                yield _Timed(at.time, at.path.turn, test._replace(is_predicate=True))
    # Replacing a large value, as in `if (s->n > MAX) s->n = MAX`, does as well as refusing it.
    for write in run.writes:
        member, turn = own_member(write.address), write.path.turn
        if not (member and turn and type(turn.fact) is Condition):
            continue
        if any(member.slot in held.get(unextended(arg).key, ()) for arg in turn.fact.args):
            kept = Branch(turn.parent, turn.fact, not turn.truth)
            for test in _limits(analysis, kept, held):
                if test.slot == member.slot:
                    yield _Timed(write.time - 1, kept.turn, test._replace(is_heeded=True))


def _limits(analysis: FunctionAnalysis, step: Branch, held: _Held) -> Iterator[Event]:
    """The tests of fields, and of their products, that the last step of a path amounts to."""
    assert step.parent is not None
    ranges = analysis.ranges
    after, before = ranges.at(step), ranges.at(step.parent)
    if after is None or before is None:
        return
    for value in (bound.value for bound in after.bounds_beyond(before)):
        if value.key in held and value.bits > 1:
            most = ranges.most(value, after)
            if most < min(ranges.most(value, before), (1 << value.bits - 1) - 2):
                yield from (Event(EventKind.TEST, slot, most=most) for slot in held[value.key])
    news = (new for key, new in after.relations.items() if before.relations.get(key) is not new)
    for value in (value for new in news for value in new.operands):
        for factor in after.factors(value, analysis.owner):
            for slot in held.get(value.key, ()):
                yield Event(EventKind.TEST, slot, most=factor.most, factors=(factor,))
