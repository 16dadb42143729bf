"""Follows a value forward, through the arithmetic that keeps it a size, to its uses."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from opcheck.sizes.dataflow.algebra import aligns
from opcheck.sizes.dataflow.counters import counter_in
from opcheck.sizes.dataflow.executions import (
    Activation,
    Execution,
    PassedValue,
    ReturnedValue,
    SinkUse,
)
from opcheck.sizes.dataflow.executor import execute
from opcheck.sizes.dataflow.library import CallRole
from opcheck.sizes.dataflow.unit import TranslationUnit
from opcheck.sizes.dataflow.values import (
    ARM_STEPS,
    Branch,
    Condition,
    LoopVariable,
    PartAddress,
    Phi,
    Symbolic,
    number_of,
    plain,
    root_of,
    unextended,
)
from opcheck.sizes.ir import types
from opcheck.sizes.ir.instructions import POINTER, IrCall
from opcheck.sizes.ir.module import Function
from opcheck.sizes.summaries import SIZE_SINKS, Sink, Use

_CARRYING = frozenset(("add", "sub", "mul", "zext", "sext", "trunc", "mark", "phi", "loop", "abs"))
_CARRYING_FIRST = frozenset(("udiv", "sdiv", "shl", "lshr", "ashr"))
_MAX_LIBRARY_DEPTH = 8
GRAVITY = {sink: rank for rank, sink in enumerate(Sink)}
"""0 for the gravest."""


@dataclass(frozen=True, slots=True)
class Route:
    """What happened to a value on its way to a use."""

    passed: PassedValue | None = None
    """The last call in the user's code that it was an argument of."""
    widened: bool = False
    returned: Activation | None = None


def reached(
    execution: Execution,
    start: Symbolic,
    is_cleared: Callable[[Branch], bool] | None = None,
    limit: int = 200,
) -> Iterator[tuple[SinkUse, Route]]:
    """`is_cleared` says whether the value is known to be right on a path, which ends it there."""
    pending, seen = [(start, Route())], {start}
    for value, route in pending:
        for use in execution.uses.get(value, ()):
            yield use, route
        for user in value.users if len(pending) <= limit else ():
            if user in seen or not _carries(user, value):
                continue
            is_join = isinstance(user, Phi | LoopVariable)
            if is_cleared and is_join and all(map(is_cleared, _paths(user, value))):
                continue
            seen.add(user)
            pending.append((user, _onward(route, user)))


def _carries(user: Symbolic, value: Symbolic) -> bool:
    if type(user) is Phi and _is_hint(user, value):
        return False
    if user.op in _CARRYING:
        return 32 <= user.bits <= 64
    if user.op == "and":
        return aligns(user.args[user.args[0] is value])
    return user.op in _CARRYING_FIRST and user.args[0] is value


def _is_hint(phi: Phi, value: Symbolic) -> bool:
    """As in `if (capacity > MAX) capacity = DEFAULT`. No code can then rely on that size."""
    defaults = [number_of(arg) for arg in phi.args if arg is not value]
    if len(defaults) != 1 or (default := defaults[0]) is None or default <= 0:
        return False
    steps = (step for arm in _paths(phi, value) for step in arm.since(phi.merge.base, ARM_STEPS))
    return any(
        type(test := step.fact) is Condition
        and test.predicate[1] == "g"
        and not step.truth
        and unextended(test.args[0]).key == value.key
        and (number_of(test.args[1]) or 0) > 2 * default
        for step in steps
    )


def _paths(join: Symbolic, value: Symbolic) -> list[Branch]:
    assert isinstance(join, Phi | LoopVariable)
    paths = join.merge.arms if isinstance(join, Phi) else join.paths
    return [path for arg, path in zip(join.args, paths, strict=False) if arg is value]


def _onward(route: Route, user: Symbolic) -> Route:
    if user.op in ("zext", "sext", "trunc"):
        return Route(route.passed, user.bits > 32, route.returned)
    if type(user) is PassedValue:
        return Route(user, route.widened, route.returned)
    if type(user) is ReturnedValue:
        return Route(route.passed, route.widened, route.returned or user.frame)
    return route


def distinct(uses: Iterable[Use | None]) -> tuple[Use, ...]:
    """The first use of each kind."""
    firsts: dict[object, Use] = {}
    for use in filter(None, uses):
        firsts.setdefault((use.sink, use.slot, use.as_size, use.widened, use.returned), use)
    return tuple(firsts.values())


class UseExporter:
    """Turns the uses in one execution into records for the summary."""

    def __init__(self, unit: TranslationUnit, execution: Execution) -> None:
        self._unit = unit
        self._execution = execution

    def export(self, use: SinkUse, route: Route | None = None) -> Use | None:
        """None if it is passed to a library function that does nothing with it."""
        frame, entry = use.frame, use.frame.entry()
        sink, name, slot = self.sink_of(use), use.name, use.slot
        if sink is None:
            return None
        if not frame.is_own and entry.caller:
            name, slot = entry.function.name, slot if self._is_own_call(use) else None
        elif sink is not use.sink or (sink is Sink.ARGUMENT and not self._is_own_call(use)):
            slot = None
        record = Use(sink, name, use.place, slot)
        if route is None or sink not in SIZE_SINKS:
            return record if route is None else record._replace(widened=route.widened)
        returner = route.returned or (frame if sink is Sink.RETURN else None)
        return record._replace(
            as_size=self._takes_size(route.passed) if route.passed else self._stores_size(use),
            widened=route.widened,
            returned=returner is not None and self._returns_size(returner),
        )

    def sink_of(self, use: SinkUse, depth: int = 0) -> Sink | None:
        """The use's own sink, refined by what else the function or its callee does."""
        frame, call = use.frame, use.instruction
        if use.sink is Sink.COMPARISON and use.other and counter_in(use.other):
            return Sink.LOOP_BOUND
        if use.sink is Sink.COMPARISON and self._counts_down(use):
            return Sink.LOOP_BOUND
        if use.sink is Sink.STORE and type(use.other) is PartAddress:
            return Sink.COPY if use.other.parent.key in self._views else Sink.STORE
        if use.sink is not Sink.ARGUMENT:
            return use.sink
        if not frame.is_own:
            role = self._unit.callee(frame.entry().function.symbol).role
            if role is CallRole.SELECTS:
                return Sink.INDEX
        if isinstance(call, IrCall) and use.slot and not self._is_own_call(use):
            function = self._unit.module.functions.get(call.callee)
            if function and depth < _MAX_LIBRARY_DEPTH:
                return self._library_sink(function, use.slot.position, depth)
        return Sink.ARGUMENT

    def _counts_down(self, use: SinkUse) -> bool:
        """Whether it is the test of a loop such as `while (n--)`."""
        tested = use.frame.names.get(use.instruction.operands[0])
        return bool(tested and use.other and number_of(use.other) == 0 and counter_in(tested))

    def _is_own_call(self, use: SinkUse) -> bool:
        """Whether it is a lambda's capture, or a call that may lead to the user's code."""
        call = use.instruction
        if not isinstance(call, IrCall):
            return True
        return not (call.callee.startswith("@") and self._unit.callee(call.callee).is_library)

    def _library_sink(self, function: Function, index: int, depth: int) -> Sink | None:
        known = self._unit.library_sinks
        if (function, index) not in known:
            known[function, index] = None  # A placeholder that stops recursion.
            run = execute(self._unit, function)
            exporter = UseExporter(self._unit, run)
            sinks = {
                exporter.sink_of(use, depth + 1)
                for value in received(run, index)
                for use, _ in reached(run, value)
            }
            gravest = min(filter(None, sinks), key=GRAVITY.__getitem__, default=None)
            known[function, index] = Sink.ARGUMENT if gravest in SIZE_SINKS[1:] else gravest
        return known[function, index]

    @functools.cached_property
    def _views(self) -> set[int]:
        """Keys of the objects that are given a pointer to someone else's data."""
        stored = {
            write.address.parent.key
            for write in self._execution.writes
            if write.value.bits == POINTER
            and write.frame.is_own
            and type(write.address) is PartAddress
            and root_of(plain(write.value)).op != "call"
            and types.points_at_data(write.frame.function, write.instruction.operands[0])
        }
        return stored | {
            call.arguments[0].key
            for call in self._execution.calls
            if call.callee.is_constructor
            and not call.callee.is_library
            and any(
                types.points_at_data(call.frame.function, text)
                for text, argument in zip(call.instruction.operands, call.arguments, strict=False)
                if argument.bits == POINTER and root_of(plain(argument)).op != "call"
            )
        }

    def _takes_size(self, passed: PassedValue) -> bool:
        call, index = passed.call, passed.index
        if self._unit.module.pointer_bits == 64:
            return call.widths[index] == 64
        twin = self._unit.twin(passed.frame, call) if call.widths[index] == 32 else None
        if twin is None:
            return False
        # Structs are passed differently, which shifts the arguments after them.
        own, theirs = ([bits for bits in c.widths if bits > 0] for c in (call, twin))
        position = sum(bits > 0 for bits in call.widths[:index])
        return len(own) == len(theirs) and theirs[position] == 64

    def _stores_size(self, use: SinkUse) -> bool:
        is_word = (
            use.sink is Sink.STORE and use.instruction.widths[0] == self._unit.module.pointer_bits
        )
        twin = self._unit.twin(use.frame, use.instruction) if is_word else None
        return twin is not None and twin.widths[0] == 64

    def _returns_size(self, frame: Activation) -> bool:
        return (self._unit.twin_function(frame) or frame.function).bits == 64


def received(execution: Execution, index: int) -> list[Symbolic]:
    """The integer that a parameter is, or those that are loaded straight through it."""
    if index >= len(execution.parameters):
        return []
    parameter = execution.parameters[index]
    if parameter.bits != POINTER:
        return [parameter]
    return [load for load in execution.loads if load.address is parameter]
