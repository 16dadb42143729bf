"""The integer core of x86-64. Any other instruction makes its destination unknown."""

import functools
import re
from collections.abc import Callable, Iterator

import capstone

from opcheck.denormals.libs.tracing import bits
from opcheck.denormals.libs.tracing.bits import UNKNOWN, Bits, exactly
from opcheck.denormals.libs.tracing.machine import (
    Action,
    ControlEffect,
    CpuInstruction,
    InstructionSet,
    Reference,
)
from opcheck.denormals.libs.tracing.state import State


def _register_parts() -> Iterator[tuple[str, tuple[str, int, int]]]:
    """Each name, with its whole register, lowest bit and width."""
    names = [(f"r{c}x", f"e{c}x", f"{c}x", f"{c}l") for c in "abcd"]
    names += [(f"r{r}", f"e{r}", r, f"{r}l") for r in ("si", "di", "bp", "sp")]
    names += [(f"r{n}", f"r{n}d", f"r{n}w", f"r{n}b") for n in range(8, 16)]
    for family in names:
        yield from ((name, (family[0], 0, 64 >> i)) for i, name in enumerate(family))
    yield from ((f"{c}h", (f"r{c}x", 8, 8)) for c in "abcd")
    for n in range(32):
        yield from ((f"{c}mm{n}", (f"v{n}", 0, 128 << i)) for i, c in enumerate("xyz"))


_REGISTERS = dict(_register_parts())
_WIDTHS = {"byte": 8, "word": 16, "dword": 32, "xmmword": 128, "ymmword": 256, "zmmword": 512}
_CONDITIONS = {
    **{"e": "eq", "ne": "ne", "b": "lo", "ae": "hs", "a": "hi", "be": "ls", "s": "mi", "ns": "pl"},
    **{"l": "lt", "ge": "ge", "g": "gt", "le": "le", "o": "vs", "no": "vc"},
}
_MOVES = {"mov", "movabs", "movzx"} | {
    prefix + name for prefix in ("", "v") for name in ("movaps", "movups", "movdqa", "movdqu")
}
_LOW_MOVES = {"movd": 32, "vmovd": 32, "movq": 64, "vmovq": 64}
_HIGH_MOVES = ("punpcklqdq", "movlhps", "movhps")
"""Compilers store a pair of pointers, such as a std::function's, by way of these."""
_LOGIC = {"and": bits.and_, "or": bits.or_, "xor": bits.xor, "test": bits.and_}
_SHIFTS = {"shl": "lsl", "sal": "lsl", "shr": "lsr", "sar": "asr"}
_BIT_CHANGES: dict[str, Callable[[Bits, Bits], Bits]] = {
    "bts": bits.or_,
    "btc": bits.xor,
    "btr": lambda a, b: bits.and_(a, bits.invert(b)),
}
_HARMLESS = ("nop", "endbr", "prefetch", "vzeroupper", "pause", "wait", "fld", "clflush")
_IMPLICIT = {
    "cpuid": ("rax", "rbx", "rcx", "rdx"),
    **dict.fromkeys(("mul", "imul", "div", "idiv", "rdtsc", "xgetbv"), ("rax", "rdx")),
    **dict.fromkeys(("cdq", "cqo", "cwd"), ("rdx",)),
    **dict.fromkeys(("cwde", "cbw", "cmpxchg", "lahf"), ("rax",)),
    **dict.fromkeys(("syscall", "rdtscp"), ("rax", "rcx", "rdx", "r11")),
}
_STRING = re.compile(r"(movs|stos|lods|scas|cmps)[bwdq]")


def _width(operand: str) -> int:
    if operand in _REGISTERS:
        return _REGISTERS[operand][2]
    return _WIDTHS.get(operand.partition(" ")[0], 64)


def _address(state: State, operand: str, end: int) -> Bits:
    if ":" in operand:  # Thread-local.
        return UNKNOWN
    total = exactly(0)
    for term in (
        operand[operand.index("[") + 1 : operand.index("]")].replace("- ", "+ -").split("+")
    ):
        name, _, scale = term.strip().partition("*")
        value = exactly(end) if name == "rip" else _read(state, name, end)
        total = bits.add(total, bits.shift(value, int(scale or 1).bit_length() - 1))
    return total.cut(64)


def _read(state: State, operand: str, end: int) -> Bits:
    if operand in _REGISTERS:
        whole, low, width = _REGISTERS[operand]
        return bits.shift(state[whole], -low).cut(width)
    if "[" in operand:
        return state.load(_address(state, operand, end), _width(operand) // 8)
    return exactly(int(operand, 0)) if operand.lstrip("-")[:1].isdigit() else UNKNOWN


def _write(state: State, operand: str, end: int, value: Bits) -> None:
    if operand in _REGISTERS:
        whole, low, width = _REGISTERS[operand]
        state[whole] = (
            bits.insert(state[whole], value, low, width) if width < 32 else value.cut(width)
        )
    elif "[" in operand:
        state.store(_address(state, operand, end), _width(operand) // 8, value)


def _pop(state: State) -> Bits:
    value = state.load(state["rsp"], 8)
    state["rsp"] = bits.add(state["rsp"], exactly(8))
    return value


def _holds(state: State, condition: str) -> bool | None:
    return bits.holds(_CONDITIONS.get(condition, ""), state["flags"])


def _arithmetic(name: str, values: list[Bits], width: int) -> tuple[Bits | None, Bits] | None:
    """The result, if one is written, and the flags. None for any other instruction."""
    a, b = values[0], values[-1]
    if name in _LOGIC:
        result = _LOGIC[name](a, b)
        return None if name == "test" else result, bits.result_flags(result, width, overflow=False)
    if name in ("sub", "cmp"):
        return None if name == "cmp" else bits.subtract(a, b), bits.compare(a, b, width)
    if name in ("add", "inc", "dec"):
        result = bits.add(a, b if name == "add" else exactly(1 if name == "inc" else -1))
        return result, bits.result_flags(result, width)
    if name == "neg":
        return bits.subtract(exactly(0), a), bits.compare(exactly(0), a, width)
    if name == "imul" and len(values) > 1:
        return bits.multiply(values[-2], b), UNKNOWN
    if name == "andn":
        return bits.and_(bits.invert(values[1]), b), UNKNOWN
    if name.removesuffix("x") in _SHIFTS and len(values) > 1:
        result = bits.shift_by(_SHIFTS[name.removesuffix("x")], values[-2], b, width)
        return result, bits.result_flags(result, width) if name in _SHIFTS else UNKNOWN
    if name in ("bt", *_BIT_CHANGES) and b.value is not None:
        index = b.value % width
        flags = bits.carry_flag(bits.negate(a.bit(index)))
        return None if name == "bt" else _BIT_CHANGES[name](a, exactly(1 << index)), flags
    return None


def _control(state: State, name: str, operand: Bits) -> ControlEffect | None:
    if name == "ret":
        return ControlEffect(Action.RETURN)
    if name == "call":
        return ControlEffect(Action.CALL, operand)
    if name.startswith(("j", "loop")):
        return ControlEffect(Action.JUMP, operand, name == "jmp" or _holds(state, name[1:]))
    if name in ("ldmxcsr", "vldmxcsr"):
        return ControlEffect(Action.SET_MODE, operand)
    if name.startswith(("fxrstor", "xrstor")):
        return ControlEffect(Action.SET_MODE, UNKNOWN)
    return ControlEffect(Action.TRAP) if name in ("ud2", "ud1", "hlt", "int3") else None


def step(state: State, instruction: CpuInstruction) -> ControlEffect | None:
    name, operands = instruction.mnemonic.rpartition(" ")[2], instruction.operands
    if name.startswith(_HARMLESS):
        return None
    write = functools.partial(_write, state, operands[0] if operands else "", instruction.end)
    if name == "lea":
        write(_address(state, operands[1], instruction.end))
        return None
    values = [_read(state, operand, instruction.end) for operand in operands] or [UNKNOWN]
    if effect := _control(state, name, values[0]):
        return effect
    if name in ("xor", "sub", "pxor", "xorps", "vpxor", "vxorps") and operands[-1] == operands[-2]:
        write(exactly(0))
        if name in ("xor", "sub"):
            state["flags"] = bits.compare(exactly(0), exactly(0), 64)
    elif name in _MOVES:
        write(values[1])
    elif name in _LOW_MOVES:
        write(values[1].cut(_LOW_MOVES[name]))
    elif name.removeprefix("v") in _HIGH_MOVES and operands[0].startswith("xmm"):
        write(bits.insert(values[-2], values[-1], 64, 64))
    elif name.removeprefix("v") == "pinsrq":
        write(bits.insert(values[-3], values[-2], 64 * (values[-1].ones & 1), 64))
    elif name in ("movsx", "movsxd"):
        write(values[1].signed(_width(operands[1])))
    elif name == "cdqe":
        state["rax"] = state["rax"].signed(32).cut(64)
    elif name == "not":
        write(bits.invert(values[0]))
    elif name in ("stmxcsr", "vstmxcsr"):
        write(state.mode.register)
    elif name.startswith("push"):
        state["rsp"] = bits.add(state["rsp"], exactly(-8))
        state.store(state["rsp"], 8, values[0])
    elif name in ("pop", "popfq"):
        write(_pop(state))
    elif name == "leave":
        state["rsp"] = state["rbp"]
        state["rbp"] = _pop(state)
    elif name == "xchg":
        write(values[1])
        _write(state, operands[1], instruction.end, values[0])
    elif name.startswith("cmov"):
        write(bits.choose(_holds(state, name[4:]), values[1], values[0]))
    elif name.startswith("set"):
        write(bits.choose(_holds(state, name[3:]), exactly(1), exactly(0)))
    elif name == "sbb" and operands[0] == operands[1]:
        write(bits.choose(_holds(state, "b"), exactly(-1), exactly(0)))
    elif operands and (outcome := _arithmetic(name, values, _width(operands[0]))):
        if outcome[0] is not None:
            write(outcome[0])
        state["flags"] = outcome[1]
    else:
        _forget(state, name, instruction)
    return None


def _forget(state: State, name: str, instruction: CpuInstruction) -> None:
    operands = instruction.operands
    if _STRING.fullmatch(name) and not any("xmm" in operand for operand in operands):
        state.havoc(state["rdi"], 256)
        operands = ("rdi", "rsi", "rcx")
    elif name in _IMPLICIT:
        operands = _IMPLICIT[name] + (operands[:1] if name == "cmpxchg" else ())
    else:
        operands = operands[: 2 if name in ("xadd", "mulx") else 1]
    for operand in operands:
        _write(state, operand.partition(" {")[0], instruction.end, UNKNOWN)
    state["flags"] = UNKNOWN


_RELATIVE = re.compile(
    rb"(?=(?:([\xe8\xe9]|\x0f[\x80-\x8f])|(\xff[\x15\x25])"
    rb"|[\x48\x4c][\x8b\x8d][\x05\x0d\x15\x1d\x25\x2d\x35\x3d])(....))",
    re.DOTALL,
)
_SHORT_JUMP = re.compile(rb"(?=[\xeb\x70-\x7f](.))", re.DOTALL)
_LDMXCSR = re.compile(rb"\xae(?<=[\x0f\x78\xf8]\xae)[\x10-\x17\x50-\x57\x90-\x97]")
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)


def _target(match: re.Match[bytes], address: int) -> int:
    """The last group is a displacement from the end of its instruction."""
    last = match.re.groups
    return address + match.end(last) + int.from_bytes(match[last], "little", signed=True)


def references(code: bytes, address: int) -> Iterator[tuple[Reference, int]]:
    for match in _RELATIVE.finditer(code):
        kind = Reference.BRANCH if match[1] else Reference.SLOT if match[2] else Reference.ADDRESS
        yield kind, _target(match, address)
    for match in _SHORT_JUMP.finditer(code):
        yield Reference.SHORT, _target(match, address)


def stub_slot(code: bytes, address: int) -> int | None:
    match = _STUB.match(code)
    return _target(match, address) if match else None


MACHINE = InstructionSet(
    disassembler=capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    step=step,
    references=references,
    mode_pattern=_LDMXCSR,
    stub_slot=stub_slot,
    mode_writers=("ldmxcsr", "vldmxcsr"),
    default_mode=0x1F80,
    flush_bits={"ftz": 0x8000, "daz": 0x40},
    mode_offsets={"env": 28, "mode": 4},
    stack_pointer="rsp",
    return_address_size=8,
    arguments=("rdi", "rsi", "rdx", "rcx", "r8", "r9"),
    result="rax",
    preserved=frozenset({"rbx", "rbp", "rsp", "r12", "r13", "r14", "r15"}),
)
