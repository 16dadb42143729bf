"""Executes loads, stores and address arithmetic."""

import re

from opcheck.sizes.dataflow.executions import Activation, Executed
from opcheck.sizes.dataflow.state import ExecutionState
from opcheck.sizes.dataflow.values import (
    AddressStep,
    Constant,
    GlobalAddress,
    Loaded,
    LocalAddress,
    Member,
    PartAddress,
    Symbolic,
    members_of,
    steps_of,
    unknown,
)
from opcheck.sizes.ir.instructions import OTHER, POINTER, Instruction, IrAddress
from opcheck.sizes.summaries import Sink

_ARRAY = re.compile(r"\[\d+ x (.*)\]")
_MAX_STEPS = 12


def own_member(address: Symbolic) -> Member | None:
    """The innermost field of the user's structs that `address` lies in."""
    return next((member for member in reversed(members_of(address)) if member.is_own), None)


def load(state: ExecutionState, frame: Activation, instruction: Instruction) -> Symbolic:
    address = state.operand(frame, instruction.operands[0], POINTER)
    if type(address) is PartAddress and frame.is_own and (member := own_member(address)):
        frame.members[instruction.name] = member
    if state.cycle and instruction.name.startswith("%argp.cur"):
        state.cycle.takes_arguments = True
    value = state.memory.load(state.cells, address, instruction.bits)
    if type(value) is Loaded and value.bits > 1 and value not in state.execution.loads:
        state.execution.loads[value] = Executed(*state.now(frame, instruction))
        if state.cycle and value.bits >= 32:
            state.cycle.elements.append(value)
    return value


def store(state: ExecutionState, frame: Activation, instruction: Instruction) -> None:
    value, address = state.operands(frame, instruction)
    if type(value) is Loaded and value.bits == OTHER and instruction.operands[0].endswith("coerce"):
        # Arm and RISC-V pass a small struct as an array of integers.
        state.memory.copy(state.cells, address, value.address, value)
        return
    state.memory.store(state.cells, address, value)
    if type(address) is LocalAddress and address.is_scalar:
        return
    member = own_member(address)
    if not frame.is_own:
        state.use(value, Sink.ARGUMENT, frame, instruction)
        if member:
            state.write(frame, instruction, address, value)
        return
    if member and member.is_capture:
        value = _captured(state, frame, instruction, value)
        state.use(value, Sink.ARGUMENT, frame, instruction, member.name, member.slot)
    elif member:
        state.use(value, Sink.STORE, frame, instruction, member.name, member.slot, address)
    else:
        name = address.symbol[1:] if type(address) is GlobalAddress else ""
        state.use(value, Sink.STORE, frame, instruction, name * name.isidentifier(), None, address)
    state.write(frame, instruction, address, value)


def _captured(
    state: ExecutionState, frame: Activation, store: Instruction, value: Symbolic
) -> Symbolic:
    """A variable that is captured by reference keeps its value only if nothing sets it again."""
    if type(value) is not LocalAddress or not value.is_scalar:
        return value
    users = frame.function.body.users.get(store.operands[0], ())
    stores = sum(user.op == "store" and user.operands[1] == store.operands[0] for user in users)
    content = state.cells.get(value.key)
    if content is None:
        return value
    return content if stores == 1 or content.op != "const" else unknown(content.bits)


def _is_subscript(frame: Activation) -> bool:
    """Whether it is a container's own subscript, called by the user's code."""
    return frame.entry() is frame and frame.function.name.endswith(("::operator[]", "::at"))


def address(state: ExecutionState, frame: Activation, instruction: IrAddress) -> Symbolic:
    base, *indexes = state.operands(frame, instruction)
    kind = instruction.type_name
    steps: list[AddressStep] = []
    for position, index in enumerate(indexes):
        array = _ARRAY.fullmatch(kind) if position else None
        kind = array[1] if array else kind
        if type(index) is not Constant:
            use = state.use(index, Sink.INDEX, frame, instruction, other=base)
            if use and (frame.is_own or _is_subscript(frame)):
                state.execution.indexes.append((index, use))
            steps.append((kind, str(index.key)))
        elif index.number:
            is_field = position and not array
            steps.append((kind, position, index.number) if is_field else (kind, index.number))
    if len(steps_of(base)) > _MAX_STEPS:
        base = Symbolic("unknown", POINTER, key=state.numbering.key("far", base.key))
    member = state.unit.member(frame, instruction) if instruction.is_field else None
    return state.memory.offset(base, tuple(steps), member)
