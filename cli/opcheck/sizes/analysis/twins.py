"""Pairs the target's code with the same code compiled for the baseline.

On x86, size_t is just unsigned int, and templates forget even the name. The baseline tells the
two apart: there, what is pointer-sized has 64 bits. Instructions are paired by source position.
"""

import difflib
import functools
from collections.abc import Iterator

from opcheck.sizes.ir.instructions import Instruction
from opcheck.sizes.ir.module import Function, Module


class Twins:
    def __init__(self, target: Module, baseline: Module | None) -> None:
        self._target = target
        self.baseline = baseline
        self._indexes: dict[tuple[Function, str], dict[tuple[int, int], list[Instruction]]] = {}
        self._twins: dict[Function, Function | None] = {}

    def function(self, function: Function) -> Function | None:
        if function not in self._twins:
            self._twins[function] = self._find(function)
        return self._twins[function]

    def _find(self, function: Function) -> Function | None:
        own, theirs = (index.get((function.path, function.line), []) for index in self._by_line)
        if len(own) == len(theirs):
            return theirs[own.index(function)]
        # Instantiations that are distinct on one target are one function on the other.
        symbols = {twin.symbol: twin for twin in theirs}
        nearest = difflib.get_close_matches(function.symbol, list(symbols)[:50], n=1, cutoff=0)
        return symbols.get(function.symbol) or (symbols[nearest[0]] if nearest else None)

    @functools.cached_property
    def _by_line(self) -> list[dict[tuple[str, int], list[Function]]]:
        indexes: list[dict[tuple[str, int], list[Function]]] = [{}, {}]
        for index, module in zip(indexes, (self._target, self.baseline), strict=True):
            for function in module.functions.values() if module else ():
                index.setdefault((function.path, function.line), []).append(function)
        return indexes

    def instruction(
        self, function: Function, twin: Function, instruction: Instruction
    ) -> Instruction | None:
        position = function.module.debug.position(instruction.location)
        own = self._at(function, instruction.op).get(position, [])
        theirs = self._at(twin, instruction.op).get(position, [])
        if not theirs or instruction not in own:
            return None
        if len(own) == len(theirs):
            return theirs[own.index(instruction)]
        # All of a macro has one position. Within it, the loads before an instruction place it.
        loads = dict(_loads_before(function, position))[instruction]
        matches = (i for i, count in _loads_before(twin, position) if count == loads)
        return next((match for match in matches if match in theirs), None)

    def callee(self, function: Function, twin: Function, call: Instruction) -> Function | None:
        other = self.instruction(function, twin, call)
        return twin.module.functions.get(other.detail) if other else None

    def _at(self, function: Function, op: str) -> dict[tuple[int, int], list[Instruction]]:
        if (function, op) not in self._indexes:
            index = self._indexes[function, op] = {}
            for instruction in instructions(function):
                if instruction.op == op and _counts(instruction):
                    position = function.module.debug.position(instruction.location)
                    index.setdefault(position, []).append(instruction)
        return self._indexes[function, op]


def instructions(function: Function) -> Iterator[Instruction]:
    for block in function.body.blocks.values():
        yield from block


def _counts(instruction: Instruction) -> bool:
    if instruction.op == "trunc":
        return instruction.bits == 32 and not instruction.name.startswith("%coerce")
    # The calling conventions copy structs in different places.
    return not instruction.detail.startswith("@llvm.mem")


def _loads_before(
    function: Function, position: tuple[int, int]
) -> Iterator[tuple[Instruction, int]]:
    count = 0
    for instruction in instructions(function):
        if function.module.debug.position(instruction.location) == position:
            count += instruction.op == "load"
            yield instruction, count
