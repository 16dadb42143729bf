"""The order in which to visit a function's blocks, its loops, and its error exits."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from opcheck.sizes.ir.instructions import POINTER, Body

_MAX_EXIT_BLOCKS = 16


@dataclass(frozen=True)
class Loop:
    blocks: frozenset[str]
    written: frozenset[str]
    """Locals that the loop may write."""
    written_through: frozenset[str]
    """Locals that hold a pointer through which it may write."""


class Control:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._successors = {label: _successors(body, label) for label in body.blocks}
        self.order = _reverse_postorder(next(iter(body.blocks)), self._successors)
        """Each block comes after all that lead to it, back edges aside."""
        self.rank = {label: index for index, label in enumerate(self.order)}
        self._predecessors: dict[str, list[str]] = {label: [] for label in self.order}
        for label in self.order:
            for successor in self._successors[label]:
                self._predecessors[successor].append(label)
        self.loops: dict[str, Loop] = {}
        """By header."""
        self.innermost: dict[str, str] = {}
        """The header of the innermost loop around each block."""
        for header, before in self._predecessors.items():
            if latches := [label for label in before if self.rank[label] >= self.rank[header]]:
                self.loops[header] = _loop(body, _reaching(latches, self._predecessors, {header}))
                self.innermost.update(dict.fromkeys(self.loops[header].blocks, header))
        self._exits: dict[str, bool] = {}

    @functools.cached_property
    def returning(self) -> Collection[str]:
        """The blocks of `order` from which the function can still return."""
        exits = [label for label in self.order if self._body.blocks[label][-1].op == "ret"]
        returning = _reaching(exits, self._predecessors, set())
        return dict.fromkeys(label for label in self.order if label in returning)

    @functools.cached_property
    def last_uses(self) -> dict[str, int]:
        """For each register, the rank of the last block that needs it."""
        ends = dict(self.rank)
        for loop in self.loops.values():
            end = max(map(self.rank.__getitem__, loop.blocks))
            ends.update((label, max(end, ends[label])) for label in loop.blocks)
        last: dict[str, int] = {}
        for label, end in ends.items():
            for instruction in self._body.blocks[label]:
                for index, name in enumerate(instruction.operands):
                    is_access = (instruction.op, index) in (("load", 0), ("store", 1))
                    last[name] = max(last.get(name, 0), end if is_access else len(ends))
        return last

    def leaves_early(self, label: str) -> bool:
        """Whether the branch to `label` ends in return, goto, throw or abort, without rejoining."""
        if label not in self._exits:
            self._exits[label] = self._leaves_early(label)
        return self._exits[label]

    def refused_side(self, labels: Sequence[str]) -> int | None:
        """Which side of a two-way branch gives up, if one does."""
        early = [side for side in (0, 1) if self.leaves_early(labels[side])]
        # Near the end of a function, both sides leave without rejoining.
        return max(early, key=lambda side: self._looks_failed(labels[side]), default=None)

    def _looks_failed(self, label: str) -> tuple[bool, bool]:
        stores = (each for each in self._body.blocks[label] if each.op == "store")
        result = next((store.operands[0] for store in stores if store.operands[1] == "%retval"), "")
        is_error = label not in self.returning or result.startswith(("-", "null"))
        return is_error, label.startswith("if.then")

    def _leaves_early(self, start: str) -> bool:
        entries = self._predecessors[start]
        if len(entries) > 1 and not start.startswith(("if.then", "if.else", "cond.")):
            return False
        region, frontier = {start}, set(self._successors[start])
        while frontier:
            label = min(frontier, key=self.rank.__getitem__)
            frontier.remove(label)
            # clang's own labels have a dot, apart from "return" and "cleanup". The rest are gotos.
            if "." not in label:
                continue
            if len(region) > _MAX_EXIT_BLOCKS or not region.issuperset(self._predecessors[label]):
                return False
            region.add(label)
            frontier.update(self._successors[label])
        return True


def _successors(body: Body, label: str) -> Sequence[str]:
    last = body.blocks[label][-1]
    # Unwinding that only runs destructors computes no sizes.
    if last.op == "call" and last.labels and body.blocks[last.labels[1]][0].op != "catch":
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
