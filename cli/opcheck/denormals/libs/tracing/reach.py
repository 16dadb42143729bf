"""Which functions can lead to a write of the mode. Only those are worth tracing in full.

Start-up code can be megabytes long, so this over-approximates from byte patterns.
"""

import functools
import re
from collections import defaultdict
from weakref import WeakKeyDictionary

from opcheck.denormals.libs.image import Image
from opcheck.denormals.libs.tracing import aarch64, libc, x86_64
from opcheck.denormals.libs.tracing.machine import Action, CpuInstruction, InstructionSet, Reference
from opcheck.denormals.libs.tracing.space import Space
from opcheck.denormals.libs.tracing.state import State

INSTRUCTION_SETS = {"x86-64": x86_64.MACHINE, "AArch64": aarch64.MACHINE}

_BLOCK = 256
_CAN_SET_MODE: WeakKeyDictionary[Image, bool] = WeakKeyDictionary()
_OPERAND = re.compile(r"(?:\[[^\]]*\]|\{[^}]*\}|[^,])+")


def _sets_mode(isa: InstructionSet, function: bytes) -> bool:
    if not isa.mode_pattern.search(function):
        return False
    decoded = 0
    for _, size, mnemonic, text in isa.disassembler.disasm_lite(function, 0):
        if f"{mnemonic} {text}".startswith(isa.mode_writers):
            return True
        decoded += size
    return decoded < len(function)


def can_set_mode(image: Image) -> bool:
    """Whether any of its code writes the mode. Most libraries have none, and need no trace."""
    if image not in _CAN_SET_MODE:
        isa = INSTRUCTION_SETS[image.machine]
        extents = map(image.extent, image.find_in_code(isa.mode_pattern))
        _CAN_SET_MODE[image] = any(map(image.mentions, libc.MODE_WRITERS)) or any(
            not exact or _sets_mode(isa, image.read(extent.start, len(extent)))
            for extent, exact in extents
        )
    return _CAN_SET_MODE[image]


class Code:
    """The instructions and call graph of an address space, worked out as they are needed."""

    def __init__(self, space: Space, isa: InstructionSet) -> None:
        self._space = space
        self._isa = isa
        self._instructions: dict[int, CpuInstruction] = {}
        self._resolved: dict[int, int] = {}
        self._leads: dict[int, bool] = {}
        self._extent = functools.cache(space.extent)

    def instruction(self, address: int) -> CpuInstruction | None:
        if address not in self._instructions:
            block = self._space.code(address, _BLOCK)
            for start, size, mnemonic, text in self._isa.disassembler.disasm_lite(block, address):
                operands = tuple(operand.strip() for operand in _OPERAND.findall(text))
                self._instructions[start] = CpuInstruction(start, start + size, mnemonic, operands)
        return self._instructions.get(address)

    def resolve(self, address: int) -> int:
        """Where a call of `address` ends up, past any PLT stub."""
        if address not in self._resolved:
            slot = self._isa.stub_slot(self._space.code(address, 20), address)
            self._resolved[address] = (slot and self._space.pointer_at(slot)) or address
        return self._resolved[address]

    def variants(self, resolver: int) -> list[int]:
        """The functions that an ifunc picks from: those whose address its resolver takes."""
        extent, exact = self._extent(resolver)
        code = self._space.code(extent.start, len(extent)) if exact else b""
        references = list(self._isa.references(code, extent.start))
        taken = {target for kind, target in references if kind is Reference.ADDRESS}
        slots = {target for kind, target in references if kind is Reference.SLOT}
        functions = self._functions(taken | self._pointers(taken | slots))
        return sorted(f for f in functions - self._space.resolvers if self._space.code(f, 1))

    def leads_to_mode(self, address: int) -> bool:
        node = self._node(address)
        if node not in self._leads:
            self._explore(node)
        return self._leads[node]

    def _node(self, address: int) -> int:
        address = self.resolve(address)
        extent, exact = self._extent(address)
        return extent.start if exact else address

    def _explore(self, root: int) -> None:
        callers: defaultdict[int, list[int]] = defaultdict(list)
        nodes, leading = {root}, []
        while nodes:
            node = nodes.pop()
            self._leads[node] = False
            sets_mode, callees = self._direct_effects(node)
            if sets_mode or any(self._leads.get(callee) for callee in callees):
                leading.append(node)
            for callee in callees:
                callers[callee].append(node)
            nodes.update(callee for callee in callees if callee not in self._leads)
        while leading:
            node = leading.pop()
            if not self._leads[node] and self._may_return(node):
                self._leads[node] = True
                leading += callers[node]

    def _may_return(self, node: int) -> bool:
        """False for a fatal error's handler, whose effect on the mode does not matter."""
        extent, exact = self._extent(node)
        address = node
        while exact and address in extent and (instruction := self.instruction(address)):
            address = instruction.end
            effect = self._isa.step(State(self._space, stale=True), instruction)
            leaves = effect is not None and (effect.operand.value or 0) not in extent
            if effect and leaves and effect.action in (Action.RETURN, Action.JUMP):
                return True
        return not exact or address in extent

    def _direct_effects(self, node: int) -> tuple[bool, set[int]]:
        """Whether the code at `node` writes the mode itself, and what it calls or jumps to."""
        name = self._space.name(node) or ""
        if name in libc.MODE_WRITERS or name in libc.KEEP_FLUSH_BITS:
            return name in libc.MODE_WRITERS, set()
        if node in self._space.resolvers:
            return False, set(self.variants(node))
        extent, exact = self._extent(node)
        if not exact:
            return self._block_effects(node)
        code = self._space.code(node, len(extent))
        return _sets_mode(self._isa, code), self._callees(code, extent)

    def _block_effects(self, address: int) -> tuple[bool, set[int]]:
        """Code that the unwind table does not delimit is read as far as its next branch."""
        state = State(self._space, stale=True)
        while instruction := self.instruction(address):
            address = instruction.end
            if (effect := self._isa.step(state, instruction)) is None:
                continue
            targets = [effect.operand.value] if effect.action in (Action.JUMP, Action.CALL) else []
            if effect.action is Action.CALL or effect.taken is not True:
                targets.append(address)
            nodes = {self._node(target) for target in targets if target is not None}
            if any(self._space.name(node) in libc.CALLBACKS for node in nodes):
                arguments = (state[register].value for register in self._isa.arguments)
                nodes.update(self._node(argument) for argument in arguments if argument)
            return effect.action is Action.SET_MODE, nodes
        return False, set()

    def _callees(self, code: bytes, extent: range) -> set[int]:
        found: defaultdict[Reference, set[int]] = defaultdict(set)
        for kind, target in self._isa.references(code, extent.start):
            if target not in extent:
                found[kind].add(target)
        branches = self._functions(found[Reference.BRANCH])
        callees = {t for t in branches if self._is_known(self.resolve(t))}
        if unconfirmed := (branches | self._functions(found[Reference.SHORT])) - callees:
            listing = self._isa.disassembler.disasm_lite(code, extent.start)
            operands = {text.rpartition("#")[2] for *_, text in listing}
            callees |= {target for target in unconfirmed if hex(target) in operands}
        callees |= self._functions(self._pointers(found[Reference.SLOT]))
        callees = set(map(self.resolve, callees))
        names = set(map(self._space.name, callees))
        if names >= libc.HOLD_AND_RESTORE:
            callees = {c for c in callees if self._space.name(c) not in libc.HOLD_AND_RESTORE}
        if not names.isdisjoint(libc.CALLBACKS):
            taken = found[Reference.ADDRESS]
            callees.update(map(self.resolve, self._functions(taken | self._pointers(taken))))
        return callees

    def _is_known(self, function: int) -> bool:
        return self._space.name(function) is not None or self._extent(function)[1]

    def _pointers(self, slots: set[int]) -> set[int]:
        return {pointer for slot in slots if (pointer := self._space.pointer_at(slot))}

    def _functions(self, targets: set[int]) -> set[int]:
        """Drop accidental byte matches: targets outside the code or in the middle of a function."""
        found = set()
        for target in targets:
            address = self.resolve(target)
            extent, exact = self._extent(address)
            if self._space.name(address) or (extent.start == address if exact else extent):
                found.add(target)
        return found
