"""Abstract interpretation of start-up code, from the default mode to the mode that it leaves."""

import functools
import heapq
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from opcheck.denormals.libs.tracing import bits, cpython, libc
from opcheck.denormals.libs.tracing.bits import Bits, exactly
from opcheck.denormals.libs.tracing.machine import Action, InstructionSet
from opcheck.denormals.libs.tracing.reach import Code
from opcheck.denormals.libs.tracing.space import HEAP, STACK, Space
from opcheck.denormals.libs.tracing.state import CallPath, Mode, State

STEP_LIMIT = 300_000
"""Instructions traced for one library."""
_BOUNDED_STEPS = 1_000
"""Instructions spent on a function that cannot write the mode, but may compute a value for it."""
_BOUNDED_TOTAL = 20_000
_IDLE_STEPS = 5_000
"""A function that has taken this long without changing the mode is not traced again."""
_UNROLL = 8
_DEPTH = 40
_ARGUMENT_BYTES = 64


class TooLongError(Exception):
    """The step limit was reached."""


class _Paths:
    """The worklist of one function. The lowest address comes first, so that paths merge."""

    def __init__(self, top: int | None) -> None:
        self.top = top
        """The stack pointer on entry."""
        self._order: list[int] = []
        self.waiting: dict[int, State] = {}
        self._visits: Counter[int] = Counter()
        self._settled: dict[int, State] = {}

    def add(self, address: int, state: State) -> None:
        if address in self.waiting:
            state = self.waiting[address].merge(state)
        else:
            heapq.heappush(self._order, address)
        self.waiting[address] = state

    def add_backward(self, address: int, state: State) -> None:
        """Unroll the first iterations of a loop, then widen until the state is a fixed point."""
        self._visits[address] += 1
        if self._visits[address] >= _UNROLL:
            before = self._settled.get(address)
            state = before.merge(state, widen=True) if before else state
            if state == before:
                return
            self._settled[address] = state.copy()
        self.add(address, state)

    def pop(self) -> tuple[int, State]:
        address = heapq.heappop(self._order)
        return address, self.waiting.pop(address)


class StartupTracer:
    def __init__(self, space: Space, isa: InstructionSet) -> None:
        self._space = space
        self._isa = isa
        self._code = Code(space, isa)
        self._flush_bits = isa.flush_bits["ftz"] | isa.flush_bits["daz"]
        self._steps = 0
        self._limit = STEP_LIMIT
        self._bounded_steps = 0
        self._changes = 0
        self._idle: Counter[int] = Counter()
        self._blocks: dict[CallPath, int] = {}
        self._too_long: set[int] = set()
        self.stages: list[int] = []
        """The functions that an extension asked Python to call after its PyInit_."""
        self.lost = False
        """Whether a path that may lead to a write of the mode could not be followed."""

    def run(self, constructors: Sequence[int], initializer: int | None) -> Mode:
        """The mode after loading, and for an extension module after importing too."""
        state = State(self._space, Mode(exactly(self._isa.default_mode)))
        for entry in constructors:
            state = self._call(self._fresh(state), entry, ()) or state
        if initializer is not None:
            # A bounded trace might stop before the call to PyModuleDef_Init.
            has_stages = self._space.images[0].mentions(cpython.DEFINE_MODULE)
            call = self._enter if has_stages else self._call
            state = call(self._fresh(state), initializer, ()) or state
        for entry in tuple(self.stages):
            state = self._call(self._fresh(state), entry, ()) or state
        return state.mode

    def _fresh(self, state: State) -> State:
        state.registers = {self._isa.stack_pointer: exactly(STACK - 4096)}
        return state.copy()

    def _call(self, state: State, target: int | None, site: CallPath) -> State | None:
        """The state after the call, or None if it never returns. May change `state`."""
        if target is None:
            return self._skip(state, local=True)
        target = self._code.resolve(target)
        name = self._space.name(target) or ""
        if libc.NEVER_RETURN.fullmatch(name):
            return None
        if name in libc.MODELLED:
            return self._call_libc(state, name, site)
        if name in libc.ALLOCATORS:
            state.registers = self._preserved(state)
            return self._allocate(state, site)
        if name in libc.THREAD_LOCALS and (variable := state[self._isa.arguments[0]].value):
            return self._allocate(state, (variable,))
        if name == cpython.DEFINE_MODULE:
            self.stages = cpython.stages(state, state[self._isa.arguments[0]])
        if not self._space.code(target, 1):
            return self._skip(state, local=False)
        if target in self._space.resolvers:
            return self._call_ifunc(state, target, site)
        if target in site[::2] or len(site) > 2 * _DEPTH or target in self._too_long:
            return self._skip(state, local=True)
        if not self._code.leads_to_mode(target):
            return self._trace_bounded(state, target, site)
        steps, changes = self._steps, self._changes
        result = self._enter(state, target, site)
        if self._changes == changes:
            self._idle[target] += self._steps - steps
            if self._idle[target] > _IDLE_STEPS:
                self._too_long.add(target)
        return result

    def _call_ifunc(self, state: State, resolver: int, site: CallPath) -> State | None:
        """The CPU decides which variant runs, so each is a path."""
        if not self._code.leads_to_mode(resolver):
            return self._skip(state, local=True)
        results = [self._call(state.copy(), f, site) for f in self._code.variants(resolver)]
        returned = [result for result in results if result]
        return functools.reduce(State.merge, returned) if returned else None

    def _call_libc(self, state: State, name: str, site: CallPath) -> State | None:
        if name in libc.MODE_READERS:
            libc.save_mode(state, self._isa, name)
        elif name in libc.MODE_WRITERS:
            self._set_mode(state, libc.mode_given(state, self._isa, name), site)
        elif name in libc.CALLBACKS or name == libc.ONCE_PROXY:
            if name == libc.ONCE_PROXY:
                callback, state.handed_over = state.handed_over, None
            else:
                callback = state[self._isa.arguments[libc.CALLBACKS[name]]].value
            if (after := self._call(self._skip(state, local=False), callback, site)) is None:
                return None
            state = after
        state.registers = self._preserved(state)
        state[self._isa.result] = exactly(0)
        return state

    def _allocate(self, state: State, owner: CallPath) -> State:
        """A block for each call site or variable, so that what is kept there can be followed."""
        block = self._blocks.setdefault(owner, HEAP + (len(self._blocks) << 20))
        state[self._isa.result] = exactly(block)
        return state

    def _set_mode(self, state: State, value: Bits, site: CallPath) -> None:
        self._changes += bool((value.ones ^ state.mode.register.ones) & self._flush_bits)
        state.mode = state.mode.written(value.cut(32), self._flush_bits, site)

    def _preserved(self, state: State) -> dict[str, Bits]:
        return {name: state[name] for name in self._isa.preserved}

    def _skip(self, state: State, *, local: bool) -> State:
        """Assume the calling convention, and that the callee writes what it can reach."""
        for register in self._isa.arguments:
            state.havoc(state[register], _ARGUMENT_BYTES)
        if local:
            state.havoc_variables()
        state.registers = self._preserved(state)
        return state

    def _trace_bounded(self, state: State, target: int, site: CallPath) -> State | None:
        if self._limit < STEP_LIMIT:  # Already in a bounded trace, whose limit this shares.
            return self._enter(state, target, site)
        if self._bounded_steps < _BOUNDED_TOTAL:
            start = self._steps
            self._limit = min(start + _BOUNDED_STEPS, STEP_LIMIT - 1)
            try:
                with suppress(TooLongError):
                    return self._enter(state.copy(), target, site)
                self._too_long.add(target)
            finally:
                self._limit = STEP_LIMIT
                self._bounded_steps += self._steps - start
        return self._skip(state, local=True)

    def _enter(self, state: State, target: int, site: CallPath) -> State | None:
        pointer = self._isa.stack_pointer
        preserved = self._preserved(state)
        state[pointer] = bits.add(state[pointer], exactly(-self._isa.return_address_size))
        result = self._trace(state, target, site)
        if result is not None:
            result.registers.update(preserved)
            if (top := preserved[pointer].value) is not None:
                result.drop_stack_below(top)
        return result

    def _trace(self, state: State, entry: int, outer: CallPath) -> State | None:
        pointer = self._isa.stack_pointer
        top = state[pointer].value
        paths = _Paths(top)
        paths.add(entry, state)
        result: State | None = None
        while paths.waiting:
            address, state = paths.pop()
            done = self._advance(state, address, paths, (*outer, entry))
            # An unbalanced stack means that the path fell through a call that never returns.
            if done and (top is None or done[pointer].value in (top, None)):
                result = result.merge(done) if result else done
        return result

    def _advance(self, state: State, address: int, paths: _Paths, frames: CallPath) -> State | None:
        """Trace one instruction. Returns the state if the function returns there."""
        self._steps += 1
        if self._steps > self._limit:
            raise TooLongError
        instruction = self._code.instruction(address)
        if instruction is None:
            return self._abandon(state, address, paths.top)
        effect = self._isa.step(state, instruction)
        site = (*frames, address)
        if effect is None:
            paths.add(instruction.end, state)
        elif effect.action is Action.SET_MODE:
            self._set_mode(state, effect.operand, site)
            paths.add(instruction.end, state)
        elif effect.action is Action.CALL:
            after = self._call(state, effect.operand.value, site)
            extent, exact = self._space.extent(address)
            if after and (instruction.end in extent or not exact):
                paths.add(instruction.end, after)
        elif effect.action is Action.JUMP:
            if not effect.taken:
                paths.add(instruction.end, state if effect.taken is False else state.copy())
            if effect.taken is not False:
                return self._jump(state, effect.operand.value, paths, site)
        return state if effect and effect.action is Action.RETURN else None

    def _jump(
        self, state: State, target: int | None, paths: _Paths, site: CallPath
    ) -> State | None:
        if target is None:
            return self._abandon(state, site[-1], paths.top)
        if self._is_tail_call(state, target, paths.top, site[-2]):
            pointer, pushed = self._isa.stack_pointer, self._isa.return_address_size
            before = state[pointer]
            state[pointer] = bits.add(before, exactly(pushed))
            after = self._call(state, target, site)
            if after:
                after[pointer] = before
            return after
        (paths.add if target > site[-1] else paths.add_backward)(target, state)
        return None

    def _is_tail_call(self, state: State, target: int, top: int | None, entry: int) -> bool:
        if self._code.resolve(target) != target or not self._space.code(target, 1):
            return True
        extent, exact = self._space.extent(target)
        # The cold part of a function also has an entry in the unwind table, but shares its frame.
        balanced = state[self._isa.stack_pointer].value == top
        return exact and extent.start == target != entry and balanced

    def _abandon(self, state: State, address: int, top: int | None) -> State | None:
        """Treat code that cannot be followed as a return, unless it may still restore the mode."""
        pointer = self._isa.stack_pointer
        if self._code.leads_to_mode(address):
            self.lost = True
            if state[pointer].value != top:
                return None
        state = self._skip(state, local=True)
        state[pointer] = bits.UNKNOWN
        return state
