"""Finds the objects whose bytes go to or come from a file, a socket or a byte buffer."""

from collections.abc import Iterator
from dataclasses import dataclass

from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.executions import Activation, CallOutput, OpaqueCall
from opcheck.sizes.dataflow.library import CallRole
from opcheck.sizes.dataflow.values import number_of
from opcheck.sizes.ir import types
from opcheck.sizes.ir.debug import Debug
from opcheck.sizes.ir.instructions import POINTER, Instruction
from opcheck.sizes.ir.module import Function
from opcheck.sizes.summaries import Place

_BITWISE = ("xor", "bswap", "shl", "lshr", "count")
_ONE_WORD = ([4], [1, 4])
"""The numbers in a call that moves four bytes, as write and fwrite take them."""


@dataclass(frozen=True)
class Transfer:
    place: Place
    function: str
    callee: str
    is_read: bool
    variable: str
    debug: Debug
    type: str
    reference_debug: Debug
    reference_type: str
    """The object's type on both targets, as debug nodes."""


def transfers(analysis: FunctionAnalysis) -> Iterator[Transfer]:
    for call in analysis.execution.calls:
        role = call.callee.role
        if not call.frame.is_own:
            continue
        if role in (CallRole.READS, CallRole.WRITES) and call.callee.buffer < len(call.arguments):
            index = call.callee.buffer % len(call.arguments)
            # A lone zero pads a file, or makes it longer, in any width.
            if role is CallRole.READS or [*map(number_of, call.contents.get(index, ()))] != [0]:
                yield from _transfer(analysis, call, index, role is CallRole.READS)
        elif call.callee.name in ("memcpy", "memmove") and number_of(call.arguments[2]):
            for index in (0, 1):
                if _is_byte_buffer(call, 1 - index) and not _loads_bits(analysis, call):
                    yield from _transfer(analysis, call, index, index == 0)


def _loads_bits(analysis: FunctionAnalysis, call: OpaqueCall) -> bool:
    """Whether it fetches a word for a hash or a bit reader, for which any width will do."""
    return any(
        user.op in _BITWISE
        for load in analysis.execution.loads
        if type(load.writer) is CallOutput and load.writer.call is call
        for user in load.users
    )


def _object(function: Function, pointer: str) -> str:
    """Looks through a variable that is set once, as in `char *bytes = (char *)&count`."""
    body = function.body
    load = body.definitions.get(pointer)
    holder = load.operands[0] if load and load.op == "load" else ""
    users = body.users[holder] if holder in body.variables else ()
    setters = [user for user in users if user.op != "load"]
    is_set_once = len(setters) == 1 and setters[0].op == "store" and not holder.endswith(".addr")
    return setters[0].operands[0] if is_set_once else pointer


def _element(function: Function, pointer: str) -> str:
    """The type of the object at `pointer`, or of its elements; "" if that is not known."""
    debug = function.module.debug
    pointee = types.pointee_of(function, pointer) or ""
    if debug.bytes(debug.bare(pointee)) < 2:
        pointee = types.pointee_of(function, _object(function, pointer)) or pointee
    return debug.inner(pointee, "array") or pointee


def _is_byte_buffer(call: OpaqueCall, index: int) -> bool:
    """Whether it is a pointer to char. Through void *, a program mostly copies its own objects."""
    debug = call.frame.function.module.debug
    element = debug.bare(_element(call.frame.function, call.instruction.operands[index]))
    return debug.bytes(element) == 1 and not debug.is_record(element)


def _transfer(
    analysis: FunctionAnalysis, call: OpaqueCall, index: int, is_read: bool
) -> Iterator[Transfer]:
    frame, instruction, pointer = call.frame, call.instruction, call.arguments[index]
    debug = frame.function.module.debug
    # A helper such as put(void *, size_t) leaves it to its caller to say what the object is.
    while debug.bytes(debug.bare(own := _element(frame.function, instruction.operands[index]))) < 2:
        if not (frame.caller and frame.call and frame.caller.is_own):
            return
        instruction = frame.call
        frame = frame.caller
        given = [frame.names.get(text) for text in instruction.operands]
        if pointer not in given:
            return
        index = given.index(pointer)
    if not debug.is_record(own) and debug.bytes(debug.bare(own)) != 4:
        return
    twin_function, twin = analysis.unit.twin_function(frame), analysis.unit.twin(frame, instruction)
    if twin_function is None or twin is None:
        return
    # A hidden result pointer comes first, and only on some targets, so count from the end.
    twin_index = index + len(twin.operands) - len(instruction.operands)
    if twin_index < 0 or twin.widths[twin_index] != POINTER:
        return
    if _constants(instruction) == _constants(twin) in _ONE_WORD:
        return  # It takes the low 32 bits on both.
    theirs = _element(twin_function, twin.operands[twin_index])
    variable = types.variable_name(
        frame.function, _object(frame.function, instruction.operands[index])
    )
    # A template does not choose the type: the call that instantiates it does.
    while frame.caller and frame.call and _is_generic(frame):
        instruction = frame.call
        frame = frame.caller
        variable = ""
    if theirs and (frame.caller or not _is_generic(frame)):
        yield Transfer(
            frame.place(instruction),
            frame.function.name,
            call.callee.name,
            is_read,
            variable,
            debug,
            own,
            twin_function.module.debug,
            theirs,
        )


def _constants(call: Instruction) -> list[int]:
    return sorted(int(text) for text in call.operands if text.isdigit())


def _is_generic(frame: Activation) -> bool:
    """Whether it is a function template, as opposed to a method of a class template."""
    return "templateParams" in frame.function.module.debug.fields(frame.function.subprogram)
