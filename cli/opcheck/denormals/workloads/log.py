"""Reads what the preload library logged. native/preload/preload.h lists the records."""

import bisect
import enum
import functools
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from opcheck.binary.lines import SourceLine
from opcheck.binary.symbolizer import Address
from opcheck.denormals.workloads.waiting import is_spin
from opcheck.kernels.threads import MODE_BITS, READ_SUBNORMAL

UNDERFLOWED = 8
_CAN_TICK, _CAN_TRAP = 1, 2
_NOT_SAMPLED = 2**64 - 1
# The time from the last tick to an exec or _exit is never logged. These are its mean on a 100 Hz
# kernel, and what a launcher such as sh takes on a busy machine, ending before its first tick.
_UNLOGGED_AFTER_A_TICK, _UNLOGGED_WITH_NO_SAMPLE = 0.005, 0.002


class RecordKind(enum.IntEnum):
    HELLO = 1
    MAP = 2
    NAME = 3
    TICK = 4
    EXIT = 5
    CENSUS = 6
    TRAP = 7


Thread = tuple[int, int]
"""The number of a process in its log, and a thread id."""


@dataclass(frozen=True)
class ThreadState:
    kind: RecordKind
    thread: Thread
    name: str
    state: int
    code: Address
    cpu_seconds: float
    """The CPU time that the whole process had used."""
    position: int = 0
    """Where it is in the log."""

    @property
    def mode(self) -> int:
        return self.state & MODE_BITS


@dataclass(frozen=True)
class Trap:
    thread: Thread
    delay: float | None
    """Seconds from a tick to this trap; None if no tick armed it."""
    cost: float
    """What the delay would be with no work in between."""
    native: tuple[Address, ...]
    python: tuple[SourceLine, ...]
    """Both stacks are innermost first."""
    borrowed: bool
    """The Python stack is the main thread's, since this thread has none."""
    tick: Address | None = None
    """Where the thread's latest tick fell."""
    instruction: bytes = b""
    """The machine code from the instruction that trapped on."""
    position: int = 0


@dataclass
class RunTrace:
    """What happened in one process tree."""

    processes: int = 0
    can_tick: bool = True
    can_trap: bool = True
    overflowed: bool = False
    libraries: set[str] = field(default_factory=set)
    samples: list[ThreadState] = field(default_factory=list)
    traps: list[Trap] = field(default_factory=list)

    @property
    def flags_raised(self) -> bool:
        """Whether the CPU's sticky flags show a subnormal operand or an underflow."""
        return any(sample.state & (READ_SUBNORMAL | UNDERFLOWED) for sample in self.samples)

    def of_kind(self, kind: RecordKind) -> list[ThreadState]:
        return [sample for sample in self.samples if sample.kind == kind]

    def working_ticks(self) -> list[ThreadState]:
        return [tick for tick in self.of_kind(RecordKind.TICK) if not is_spin(tick.code)]

    def split(self, positions: Sequence[int]) -> list["RunTrace"]:
        """The parts before, between and after these ascending positions in the log."""
        parts = [replace(self, samples=[], traps=[]) for _ in range(len(positions) + 1)]
        for sample in self.samples:
            parts[bisect.bisect(positions, sample.position)].samples.append(sample)
        for trap in self.traps:
            parts[bisect.bisect(positions, trap.position)].traps.append(trap)
        return parts

    def cpu_seconds(self) -> float:
        """The CPU time that the processes in this log can account for."""
        last = {sample.thread[0]: sample for sample in self.samples}.values()
        cut_short = sum(sample.kind == RecordKind.TICK for sample in last)
        unsampled = max(0, self.processes - len(last))
        unlogged = _UNLOGGED_AFTER_A_TICK * cut_short + _UNLOGGED_WITH_NO_SAMPLE * unsampled
        return sum(sample.cpu_seconds for sample in last) + unlogged


def _records(data: bytes) -> Iterator[tuple[int, int, int, bytes]]:
    """(position in words, kind, process, body). Kind 0 marks an unfinished record."""
    position = 0
    while (position + 1) * 8 <= len(data):
        (head,) = struct.unpack_from("=Q", data, position * 8)
        length = max(1, head >> 8 & 0xFFFFFF)
        if (position + length) * 8 > len(data):
            return
        yield position, head & 0xFF, head >> 32, data[(position + 1) * 8 : (position + length) * 8]
        position += length


class _Mappings:
    """The executable mappings of one process."""

    def __init__(self) -> None:
        self._maps: list[tuple[int, int, int, str]] = []
        self.find = functools.cache(self._find)

    def add(self, start: int, end: int, offset: int, path: str) -> None:
        bisect.insort(self._maps, (start, end, offset, path))

    def _find(self, pc: int) -> Address:
        if index := bisect.bisect_right(self._maps, pc, key=lambda entry: entry[0]):
            start, end, offset, path = self._maps[index - 1]
            if pc < end and path:
                return Address(path, pc - start + offset)
        return Address("", pc)


def _trap(process: int, body: bytes, memory: _Mappings, names: dict[int, str]) -> Trap:
    tid, delay, cost, borrowed, depth, _, _, *frames = struct.unpack(f"={len(body) // 8}Q", body)
    native = tuple(map(memory.find, frames[:depth]))
    lines = (divmod(frame, 2**32) for frame in frames[depth:])
    python = tuple(SourceLine(names[name], line) for name, line in lines if name in names)
    seconds = None if delay == _NOT_SAMPLED else delay / 1e9
    return Trap(
        (process, tid), seconds, cost / 1e9, native, python, bool(borrowed), instruction=body[40:56]
    )


def _is_float16(instruction: bytes) -> bool:
    """Whether it belongs to AVX512-FP16, which traps on subnormals but runs them at full speed and
    ignores flushing. Its EVEX prefix selects opcode map 5 or 6, or map 3 with no implied 0x66."""
    opcode_map, has_66 = instruction[1] & 7, instruction[2] & 3 == 1
    return instruction[0] == 0x62 and (opcode_map in (5, 6) or (opcode_map == 3 and not has_66))


_LEAST_BYTES = {RecordKind.HELLO: 8, RecordKind.MAP: 24, RecordKind.NAME: 8, RecordKind.TRAP: 64}
_SAMPLE = struct.Struct("=4Q16s")


def parse(data: bytes, since: int = 0) -> RunTrace:
    """The trace in `data`, without the ticks, exits and traps before word `since`.

    The program could write anywhere in its log, so no content is an error.
    """
    trace = RunTrace()
    memories: dict[int, _Mappings] = {}
    names: dict[int, str] = {}
    events = []
    # Mappings and names come first: one thread may use what another is still logging.
    for position, number, process, body in _records(data):
        if not RecordKind.HELLO <= number <= RecordKind.TRAP:
            continue
        kind, memory = RecordKind(number), memories.setdefault(process, _Mappings())
        if len(body) < _LEAST_BYTES.get(kind, _SAMPLE.size):
            continue
        (first,) = struct.unpack_from("=Q", body)
        if kind == RecordKind.HELLO:
            trace.processes += 1
            trace.can_tick &= bool(first & _CAN_TICK)
            trace.can_trap &= bool(first & _CAN_TRAP)
        elif kind == RecordKind.MAP:
            start, end, offset = struct.unpack_from("=3Q", body)
            path = os.fsdecode(body[24:].partition(b"\0")[0])
            memory.add(start, end, offset, path)
            trace.libraries.add(path)
        elif kind == RecordKind.NAME:
            points = struct.unpack_from(f"={len(body) // 4 - 2}I", body, 8)
            names[first] = "".join(chr(point) for point in points if 0 < point < 0x110000)
        elif position >= since or kind == RecordKind.CENSUS:
            events.append((position, kind, process, body))
    latest: dict[Thread, Address] = {}
    for position, kind, process, body in events:
        if kind == RecordKind.TRAP:
            trap = _trap(process, body, memories[process], names)
            if trap.native and not _is_float16(trap.instruction):
                trace.traps.append(replace(trap, tick=latest.get(trap.thread), position=position))
            continue
        tid, state, pc, cpu, name = _SAMPLE.unpack_from(body)
        name = name.partition(b"\0")[0].decode(errors="replace")
        code = latest[process, tid] = memories[process].find(pc)
        trace.samples.append(
            ThreadState(kind, (process, tid), name, state, code, cpu / 1e9, position)
        )
    return trace
