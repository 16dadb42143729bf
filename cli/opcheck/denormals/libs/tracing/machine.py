"""What the tracer needs to know of an instruction set."""

import enum
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import capstone

from opcheck.denormals.libs.tracing.bits import UNKNOWN, Bits
from opcheck.denormals.libs.tracing.state import State


@dataclass(frozen=True)
class CpuInstruction:
    address: int
    end: int
    mnemonic: str
    operands: tuple[str, ...]


class Action(enum.Enum):
    JUMP = enum.auto()
    CALL = enum.auto()
    RETURN = enum.auto()
    TRAP = enum.auto()
    SET_MODE = enum.auto()


@dataclass(frozen=True)
class ControlEffect:
    """What an instruction does beyond registers and memory."""

    action: Action
    operand: Bits = UNKNOWN
    taken: bool | None = True
    """For a jump. None when it may go either way."""


class Reference(enum.Enum):
    BRANCH = enum.auto()
    SHORT = enum.auto()
    """A branch whose pattern is so short that most matches are chance."""
    SLOT = enum.auto()
    """A call or jump through the pointer at the address."""
    ADDRESS = enum.auto()
    """The address is taken, or read from."""


@dataclass(frozen=True, kw_only=True)
class InstructionSet:
    disassembler: capstone.Cs
    step: Callable[[State, CpuInstruction], ControlEffect | None]
    references: Callable[[bytes, int], Iterator[tuple[Reference, int]]]
    """A quick superset of what the code at an address refers to, found without disassembling."""
    stub_slot: Callable[[bytes, int], int | None]
    """The pointer through which the PLT stub at an address jumps, if it is one."""
    mode_pattern: re.Pattern[bytes]
    """Matches within each instruction that writes the mode, and elsewhere by chance."""
    mode_writers: tuple[str, ...]
    """How such an instruction's text starts."""
    default_mode: int
    flush_bits: Mapping[str, int]
    mode_offsets: Mapping[str, int]
    """Where the control register lies in the C library's fenv_t ("env") and femode_t ("mode")."""
    stack_pointer: str
    return_address_size: int
    """What a call pushes."""
    arguments: tuple[str, ...]
    result: str
    preserved: frozenset[str]
