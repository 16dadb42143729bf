"""What the symbolic execution of one function records."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from opcheck.sizes.dataflow.library import CallRole
from opcheck.sizes.dataflow.values import (
    Branch,
    Condition,
    Cycle,
    Loaded,
    LocalAddress,
    Member,
    Symbolic,
)
from opcheck.sizes.ir.instructions import OTHER, Instruction, IrCall
from opcheck.sizes.ir.module import Function
from opcheck.sizes.summaries import Place, Sink, Slot, SlotKind

_I = TypeVar("_I", bound=Instruction, covariant=True)


@dataclass(frozen=True, slots=True, eq=False)
class Callee:
    """What is known about the function that a call leads to."""

    owner: str
    """Its name in slots, or "" for a function pointer that cannot be traced."""
    name: str
    function: Function | None = None
    """Its body, if this file has it."""
    role: CallRole | None = None
    buffer: int = 0
    is_library: bool = False
    """It is known not to be the project's own."""
    is_indirect: bool = False
    read_only: frozenset[int] | None = frozenset()
    """The pointer parameters that it does not write through; None for all of them."""

    @property
    def is_constructor(self) -> bool:
        owner, _, method = self.name.rpartition("::")
        return owner == method

    def takes_position(self, index: int) -> bool:
        """Whether the argument is a position in a file, as the last one of pread is."""
        return self.role in (CallRole.READS, CallRole.WRITES) and (self.buffer, index) == (1, 3)

    def may_write(self, index: int) -> bool:
        return self.read_only is not None and index not in self.read_only

    def slot(self, kind: SlotKind, index: int = 0) -> Slot | None:
        return Slot(kind, self.owner, index) if self.owner else None


@dataclass(slots=True, eq=False)
class Activation:
    """One run of a function: the outermost, or a call that is executed inline."""

    function: Function
    is_own: bool
    """It is the user's code, not a library's."""
    caller: "Activation | None" = None
    call: IrCall | None = None
    handed: dict[int, Symbolic] = field(default_factory=dict)
    """The integers that the caller passed, by value or by reference, by position."""
    depth: int = 0
    names: dict[str, Symbolic] = field(default_factory=dict)
    variables: list[LocalAddress] = field(default_factory=list)
    members: dict[str, Member] = field(default_factory=dict)
    """The field that each register was loaded from."""

    def place(self, instruction: Instruction) -> Place:
        debug = self.function.module.debug
        line, column = debug.position(instruction.location)
        if line == 0:
            return Place(self.function.path, self.function.line)
        return Place(debug.path(instruction.location), line, column)

    def entry(self) -> "Activation":
        """For a library's frame, the one that the user's code called."""
        frame = self
        while frame.caller and not frame.caller.is_own:
            frame = frame.caller
        return frame

    def own_function(self) -> Function:
        return (self if self.is_own else self.entry().caller or self).function

    def own_place(self, instruction: Instruction) -> Place:
        """The user's line that leads to `instruction`."""
        entry = self.entry()
        if self.is_own or entry.caller is None or entry.call is None:
            return self.place(instruction)
        return entry.caller.place(entry.call)


@dataclass(slots=True, eq=False)
class Executed(Generic[_I]):
    """An instruction as it ran on one path."""

    frame: Activation
    instruction: _I
    path: Branch
    time: int
    """Orders it among all that the execution records."""

    @property
    def place(self) -> Place:
        return self.frame.own_place(self.instruction)


@dataclass(slots=True, eq=False)
class RiskyOperation(Executed[Instruction]):
    """An operation that may lose bits."""

    value: Symbolic


@dataclass(slots=True, eq=False)
class SinkUse(Executed[Instruction]):
    sink: Sink
    name: str = ""
    slot: Slot | None = None
    other: Symbolic | None = None
    """What the value is compared with, or the address that it indexes or is stored at."""


@dataclass(slots=True, eq=False)
class OpaqueCall(Executed[IrCall]):
    """A call that was not executed inline."""

    callee: Callee
    arguments: list[Symbolic]
    contents: dict[int, list[Symbolic]]
    """What was known to be in the locals that its arguments point at, by position."""
    result: Symbolic | None = None


@dataclass(slots=True, eq=False)
class Write(Executed[Instruction]):
    """A store to memory that outlives the function, or that another function can be handed."""

    address: Symbolic
    value: Symbolic


class Parameter(Symbolic):
    __slots__ = ("index",)

    def __init__(self, bits: int, index: int) -> None:
        super().__init__("leaf", bits)
        self.index = index


class CallResult(Symbolic):
    __slots__ = ("call", "is_repeatable")

    def __init__(self, call: OpaqueCall, key: int | None) -> None:
        super().__init__("call", call.instruction.bits, (), key)
        self.call = call
        self.is_repeatable = key is not None


class CallOutput(Symbolic):
    """Whatever a call wrote through its pointer argument `index`."""

    __slots__ = ("call", "index")

    def __init__(self, call: OpaqueCall, index: int) -> None:
        super().__init__("leaf", OTHER)
        self.call = call
        self.index = index


class PassedValue(Symbolic):
    """Its arg, as the argument `index` of a call in the user's code."""

    __slots__ = ("call", "frame", "index")

    def __init__(self, value: Symbolic, frame: Activation, call: IrCall, index: int) -> None:
        super().__init__("mark", value.bits, (value,), value.key)
        self.frame = frame
        self.call = call
        self.index = index


class ReturnedValue(Symbolic):
    """Its arg, as the result of one of the user's functions that was executed inline."""

    __slots__ = ("frame",)

    def __init__(self, value: Symbolic, frame: Activation) -> None:
        super().__init__("mark", value.bits, (value,), value.key)
        self.frame = frame


@dataclass(slots=True, eq=False)
class Execution:
    frame: Activation
    written: set[int]
    escaped: set[int]
    """Keys of the objects that it may change, and of those that it lets unseen code change."""
    parameters: list[Parameter] = field(default_factory=list)
    results: list[tuple[Symbolic, Executed[Instruction]]] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    candidates: list[RiskyOperation] = field(default_factory=list)
    uses: dict[Symbolic, list[SinkUse]] = field(default_factory=dict)
    loads: dict[Loaded, Executed[Instruction]] = field(default_factory=dict)
    """Where each was read, for the integers and floats."""
    calls: list[OpaqueCall] = field(default_factory=list)
    inlined: list[Activation] = field(default_factory=list)
    """The user's functions that were executed inline."""
    writes: list[Write] = field(default_factory=list)
    rejections: list[Executed[Instruction]] = field(default_factory=list)
    """The branches that make a function leave early. Each `path` is the side that goes on."""
    cycles: list[Cycle] = field(default_factory=list)
    indexes: list[tuple[Symbolic, SinkUse]] = field(default_factory=list)
    """The variable subscripts in the user's code."""
