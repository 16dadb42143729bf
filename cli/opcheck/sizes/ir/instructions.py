"""The instructions of a function body, reduced to what integers and addresses need."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

POINTER = -1
OTHER = 0
"""Stand-in widths for a pointer, and for an aggregate or vector."""
FLOAT = 128
"""A float or double is modelled as an integer of this width, which is too wide to wrap."""

ArithmeticOp = Literal[
    "add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"
]
CastOp = Literal["trunc", "zext", "sext", "ptrtoint", "inttoptr", "fptoint", "fpcast"]
MemoryOp = Literal["load", "store", "alloca", "getelementptr"]
ControlOp = Literal["br", "switch", "jump", "ret", "call", "catch", "phi", "select"]
Opcode = ArithmeticOp | CastOp | MemoryOp | ControlOp | Literal["icmp", "extractvalue", "other"]

ARITHMETIC: frozenset[str] = frozenset(get_args(ArithmeticOp))


@dataclass(slots=True, eq=False)
class Instruction:
    op: Opcode
    name: str
    """Of the result, such as "%mul"."""
    bits: int
    operands: Sequence[str]
    widths: Sequence[int]
    """Of the operands."""
    location: str
    """The debug node of its source position."""
    labels: Sequence[str] = ()
    """The blocks that it jumps to, or that a phi's operands come from."""


@dataclass(slots=True, eq=False)
class IrArithmetic(Instruction):
    signed: bool = False
    """LLVM's `nsw` flag: overflow is undefined."""


@dataclass(slots=True, eq=False)
class IrCast(Instruction):
    record: str = ""
    """The sanitizer's record of both types. Only an implicit truncation has one."""
    signed: bool = False
    """Whether a float is converted to a signed type."""


@dataclass(slots=True, eq=False)
class IrCompare(Instruction):
    predicate: str = ""
    """As LLVM spells it, such as "ult"."""


@dataclass(slots=True, eq=False)
class IrCall(Instruction):
    callee: str = ""
    """A symbol such as "@malloc", the register that holds a function pointer, or "" for asm."""
    ellipsis: int | None = None
    """For a variadic function, the index of the first argument that has no parameter."""
    returns_object: bool = False
    """Its first argument is where the result goes."""


@dataclass(slots=True, eq=False)
class IrAddress(Instruction):
    """An alloca or a getelementptr."""

    type_name: str = ""

    @property
    def is_field(self) -> bool:
        return len(self.operands) == 3 and self.type_name[0] == "%"


@dataclass(eq=False)
class Body:
    blocks: dict[str, list[Instruction]] = field(default_factory=dict)
    """The entry block comes first."""
    definitions: dict[str, Instruction] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """The debug node of each named local, by its address."""

    def __iter__(self) -> Iterator[Instruction]:
        for block in self.blocks.values():
            yield from block

    @functools.cached_property
    def users(self) -> dict[str, list[Instruction]]:
        """The instructions that take each register as an operand."""
        users: dict[str, list[Instruction]] = {}
        for instruction in self:
            for operand in instruction.operands:
                users.setdefault(operand, []).append(instruction)
        return users
