"""Finds the values that size an allocation, and so fit in a 32-bit address space afterwards.

If such a value is too large, that allocation fails or is reported. Later uses are not faults again.
"""

from collections.abc import Iterable, Iterator

from opcheck.sizes.dataflow.buffers import GUARDED, bare
from opcheck.sizes.dataflow.counters import counter_in
from opcheck.sizes.dataflow.executions import CallOutput, Execution, SinkUse
from opcheck.sizes.dataflow.ranges import Ranges
from opcheck.sizes.dataflow.uses import UseExporter
from opcheck.sizes.dataflow.values import (
    Branch,
    Condition,
    Loaded,
    Symbolic,
    ancestry,
    number_of,
    plain,
)
from opcheck.sizes.ir.instructions import POINTER
from opcheck.sizes.summaries import Dimension, Sink, SlotKind

_MAX_DEPTH = 8
_MAX_USES = 6
_BITS_PER_BYTE = 8
_GROWING = frozenset(("add", "mul", "shl", "and", "zext", "sext", "trunc", "mark"))

_Side = tuple[Branch | None, object, bool]
"""One side of a test: the path before it, its condition, and which way it went."""


class Allocations:
    def __init__(self, execution: Execution, ranges: Ranges, exporter: UseExporter) -> None:
        self._ranges = ranges
        self._exporter = exporter
        self._candidates: dict[int, list[tuple[SinkUse, Symbolic, str]]] = {}
        self._found: dict[int, list[tuple[SinkUse, Dimension]]] = {}
        if execution.frame.function.module.pointer_bits == 32:
            for size, uses in execution.uses.items():
                for use in uses:
                    is_passed = use.slot is not None and use.slot.kind is SlotKind.PARAMETER
                    if use.sink is Sink.ALLOCATION or is_passed:
                        for part, position in _parts(size, _side(size, use)):
                            self._candidates.setdefault(_key(part), []).append(
                                (use, size, position)
                            )

    def sized_by(self, value: Symbolic) -> list[tuple[SinkUse, Dimension]]:
        """The allocations that grow with `value`, and the calls that may lead to one."""
        if (key := _key(bare(value))) not in self._found:
            self._found[key] = []
            for use, size, position in self._candidates.get(key, [])[:_MAX_USES]:
                record = self._exporter.export(use)
                if record is None or not (record.sink is Sink.ALLOCATION or record.slot):
                    continue
                known = self._ranges.at(use.path)
                if known and self._ranges.most(size, known) >= GUARDED:
                    callee = None if record.sink is Sink.ALLOCATION else record.slot
                    array = ":".join(map(str, record.place))
                    self._found[key].append((use, Dimension(array, position, callee)))
        return self._found[key]

    def before(self, value: Symbolic, time: int, path: Branch) -> tuple[Dimension, ...]:
        """Those that have surely been made by `time` on `path`."""
        return tuple(
            dimension
            for use, dimension, turn in self.with_turns(value)
            if use.time < time and path.has_taken(turn)
        )

    def with_turns(self, value: Symbolic) -> list[tuple[SinkUse, Dimension, Branch | None]]:
        """Each allocation, with the last turn on the way by which a run can avoid them all."""
        made = self.sized_by(value)
        turns = [_last_choice(use.path, value) for use, _ in made]
        sides = _allocating_sides(turns, value)
        found = []
        for (use, dimension), turn in zip(made, turns, strict=True):
            last = turn
            while last and last.parent and (last.parent, last.fact, not last.truth) in sides:
                last = _last_choice(last.parent, value)
            found.append((use, dimension, last))
        return found


def _allocating_sides(turns: Iterable[Branch | None], size: Symbolic) -> set[_Side]:
    """The sides of tests that allocate: `turns`, and those in which both sides of a test do."""
    pending = sorted(filter(None, turns), key=lambda turn: -turn.depth)
    sides: set[_Side] = {(turn.parent, turn.fact, turn.truth) for turn in pending}
    for turn in pending:
        both = (turn.parent, turn.fact, not turn.truth) in sides
        if both and turn.parent and (outer := _last_choice(turn.parent, size)):
            sides.add((outer.parent, outer.fact, outer.truth))
            pending.append(outer)
    return sides


def _last_choice(path: Branch, size: Symbolic) -> Branch | None:
    turn = path.turn
    while turn and turn.parent and _is_routine(turn, size):
        turn = turn.parent.turn
    return turn


def _is_routine(turn: Branch, size: Symbolic) -> bool:
    """Whether it enters a loop, tests `size > 0`, or finds that another allocation succeeded."""
    if type(turn.fact) is not Condition:
        return False
    tested, limit = turn.fact.args
    if tested.bits == POINTER:
        is_null = turn.truth == (turn.fact.predicate == "eq")
        return plain(tested).op == "call" and limit.op == "const" and not is_null
    if turn.truth and counter_in(tested) and turn.fact.predicate[1:] == "lt":
        return True
    parts = ancestry(tested, _GROWING, 16)
    return number_of(limit) in (0, 1) and any(part.key == bare(size).key for part in parts)


def _side(size: Symbolic, use: SinkUse) -> str:
    """An allocator multiplies its arguments, as calloc does."""
    if use.sink is not Sink.ALLOCATION:
        return ""
    last = use.frame.names.get(use.instruction.operands[-1])
    return "<>"[last is not None and last.key == size.key]


def _key(value: Symbolic) -> int:
    """A number that a call wrote has one key, whether it is seen as written or as loaded."""
    if type(value) is Loaded and type(output := value.writer) is CallOutput:
        is_whole = output.call.arguments[output.index].key == value.address.key
        return output.key if is_whole else value.key
    return value.key


def _parts(size: Symbolic, position: str) -> Iterator[tuple[Symbolic, str]]:
    """`size` and the terms and factors that it grows with, each with its `Dimension.position`."""
    size = bare(size)
    if size.op == "const":
        return
    yield size, position
    if len(position) > _MAX_DEPTH:
        return
    variables = [arg for arg in size.args if number_of(arg) is None]
    if size.op in ("add", "mul"):
        for arg, side in zip(size.args, "<>" if size.op == "mul" else "+-", strict=True):
            yield from _parts(arg, position + side)
    elif len(variables) == 1 and _keeps_scale(size):
        yield from _parts(variables[0], position + "+")


def _keeps_scale(value: Symbolic) -> bool:
    """Whether a value with one variable operand is about as large as that operand."""
    if value.op == "phi":
        return True  # Such as new[], which asks for SIZE_MAX on overflow, or max(n, 1).
    number = number_of(value.args[-1])
    if number is None:
        return False
    if value.op in ("udiv", "sdiv"):
        return 0 < number <= _BITS_PER_BYTE
    return value.op in ("sub", "shl") or (value.op == "and" and number < 0)
