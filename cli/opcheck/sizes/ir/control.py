"""The order in which to visit a function's blocks, and its loops."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from opcheck.sizes.ir.instructions import POINTER, Body


@dataclass(frozen=True)
class Loop:
    blocks: frozenset[str]
    written: frozenset[str]
    """Locals that the loop may write."""
    written_through: frozenset[str]
    """Locals that hold a pointer through which it may write."""


@dataclass(frozen=True)
class Control:
    order: tuple[str, ...]
    """Each block comes after all that lead to it, back edges aside."""
    returning: tuple[str, ...]
    """The blocks of `order` from which the function can still return."""
    loops: Mapping[str, Loop]
    """By header."""


def control_of(body: Body) -> Control:
    if len(body.blocks) == 1:
        only = tuple(body.blocks)
        return Control(only, only, {})
    successors = {label: _successors(body, label) for label in body.blocks}
    order = _reverse_postorder(next(iter(body.blocks)), successors)
    rank = {label: index for index, label in enumerate(order)}
    predecessors: dict[str, list[str]] = {label: [] for label in order}
    for label in order:
        for successor in successors[label]:
            predecessors[successor].append(label)
    loops = {}
    for header in order:
        if latches := [label for label in predecessors[header] if rank[label] >= rank[header]]:
            loops[header] = _loop(body, _reaching(latches, predecessors, {header}))
    exits = [label for label in order if body.blocks[label][-1].op == "ret"]
    returning = _reaching(exits, predecessors, set())
    return Control(order, tuple(label for label in order if label in returning), loops)


def _successors(body: Body, label: str) -> Sequence[str]:
    last = body.blocks[label][-1]
    # Unwinding that only runs destructors computes no sizes.
    if last.op == "call" and last.labels and body.blocks[last.labels[1]][0].detail != "catch":
        return last.labels[:1]
    return last.labels


def _reverse_postorder(entry: str, successors: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    order, seen = [], {entry}
    stack = [(entry, reversed(successors[entry]))]
    while stack:
        for label in stack[-1][1]:
            if label not in seen:
                seen.add(label)
                stack.append((label, reversed(successors[label])))
                break
        else:
            order.append(stack.pop()[0])
    return tuple(reversed(order))


def _reaching(
    ends: Iterable[str], predecessors: Mapping[str, Sequence[str]], found: set[str]
) -> set[str]:
    pending = list(ends)
    while pending:
        if (label := pending.pop()) not in found:
            found.add(label)
            pending += predecessors[label]
    return found


def _loop(body: Body, blocks: set[str]) -> Loop:
    pointers = set()
    for label in blocks:
        for instruction in body.blocks[label]:
            if instruction.op == "store":
                pointers.add(instruction.operands[1])
            elif instruction.op == "call":
                pairs = zip(instruction.operands, instruction.widths, strict=True)
                pointers.update(operand for operand, bits in pairs if bits == POINTER)
    written, through = set[str](), set[str]()
    for pointer in pointers:
        loaded = False
        while (source := body.definitions.get(pointer)) and source.op in ("getelementptr", "load"):
            loaded |= source.op == "load"
            pointer = source.operands[0]
        (through if loaded else written).add(pointer)
    return Loop(frozenset(blocks), frozenset(written), frozenset(through))
