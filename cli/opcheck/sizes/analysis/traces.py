"""What following one function leaves behind."""

from dataclasses import dataclass, field

from opcheck.sizes.analysis.values import Path, Value
from opcheck.sizes.ir.instructions import Instruction
from opcheck.sizes.ir.module import Function
from opcheck.sizes.records import Place, Sink

CAPTURE = "@lambda"
"""How the link of a captured variable begins."""


@dataclass(slots=True, eq=False)
class Frame:
    """One call of a function, within a trace."""

    function: Function
    is_own: bool
    """It is the user's code, not a library's."""
    caller: "Frame | None" = None
    call: Instruction | None = None
    handed: tuple[Value, ...] = ()
    """The integers that the caller passed, by value or by reference."""
    depth: int = 0
    names: dict[str, Value] = field(default_factory=dict)
    variables: list[Value] = field(default_factory=list)
    exit: Path | None = None
    """The path on which it returns."""

    def place(self, instruction: Instruction) -> Place:
        debug = self.function.module.debug
        line, column = debug.position(instruction.location)
        if line == 0:
            return Place(self.function.path, self.function.line)
        return Place(debug.path(instruction.location), line, column)

    def entry(self) -> "Frame":
        """For a library's frame, the one that the user's code called."""
        frame = self
        while frame.caller and not frame.caller.is_own:
            frame = frame.caller
        return frame

    def own_function(self) -> str:
        return (self if self.is_own else self.entry().caller or self).function.name

    def own_place(self, instruction: Instruction) -> Place:
        """The user's line that leads to `instruction`."""
        entry = self.entry()
        if self.is_own or entry.caller is None or entry.call is None:
            return self.place(instruction)
        return entry.caller.place(entry.call)


@dataclass(slots=True, eq=False)
class Event:
    """An instruction as it ran on one path."""

    frame: Frame
    instruction: Instruction
    path: Path
    value: Value


@dataclass(slots=True, eq=False)
class Arrival:
    """A value reaching a sink. It goes in `Value.uses`."""

    sink: Sink
    frame: Frame
    instruction: Instruction
    path: Path
    name: str = ""
    link: str = ""
    other: Value | None = None
    """What it is compared with."""


@dataclass(slots=True, eq=False)
class Trace:
    parameters: list[Value] = field(default_factory=list)
    candidates: list[Event] = field(default_factory=list)
    """The operations that may lose bits."""
    results: list[tuple[Value, Path]] = field(default_factory=list)
    sources: dict[str, list[Value]] = field(default_factory=dict)
    """The values that links lead to: parameters, what they refer to, call results and fields."""
    written: set[int] = field(default_factory=set)
    """Keys of the objects that it may change."""


def field_at(function: Function, pointer: str) -> tuple[str, str] | None:
    """The name and link of the field that `pointer` is the address of, or of an element of."""
    definitions = function.body.definitions
    while (source := definitions.get(pointer)) and source.op == "getelementptr":
        if source.detail.startswith("%class.anon") and len(source.operands) == 3:
            # Closure types are numbered afresh in each module.
            module = f"{function.path} {len(function.module.text)}"
            return "", f"{CAPTURE} {module} {source.detail} {source.operands[2]}"
        if source.detail[0] == "%" and len(source.operands) == 3:
            owner = source.detail.strip('%"').partition(".")[2].partition(".")[0]
            name = f"{owner.rpartition('::')[2]}::{source.name[1:].rstrip('0123456789')}"
            return name, f"field {owner} {source.operands[2]}"
        pointer = source.operands[0]
    return None
