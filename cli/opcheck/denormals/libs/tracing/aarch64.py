"""The integer core of AArch64. Any other instruction makes its destination unknown."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence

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

_REGISTERS = {
    **{
        f"{letter}{n}": (f"{'x' if letter in 'xw' else 'v'}{n}", width)
        for letter, width in {"x": 64, "w": 32, "b": 8, "h": 16, "s": 32, "d": 64, "q": 128}.items()
        for n in range(32)
    },
    **{"sp": ("sp", 64), "fp": ("x29", 64), "lr": ("x30", 64), "xzr": ("", 64), "wzr": ("", 32)},
}
_BINARY: dict[str, Callable[[Bits, Bits], Bits]] = {
    "add": bits.add,
    "sub": bits.subtract,
    "mul": bits.multiply,
    "and": bits.and_,
    "orr": bits.or_,
    "eor": bits.xor,
    "bic": lambda a, b: bits.and_(a, bits.invert(b)),
    "orn": lambda a, b: bits.or_(a, bits.invert(b)),
}
_OTHERWISE: dict[str, Callable[[Bits], Bits]] = {
    "csel": lambda a: a,
    "csinc": lambda a: bits.add(a, exactly(1)),
    "csinv": bits.invert,
}
_COMPARISONS = {"cmp": "subs", "cmn": "adds", "tst": "ands"}
_SIZES = {"b": 8, "h": 16, "w": 32, "x": 64}
_TRANSFER = re.compile(r"(ld|st)(?:n?p|u?r|ar|apr|lr)(s?)([bhw]?)")
_EXTEND = re.compile(r"([su])xt([bhwx])")
_LANE = re.compile(r"(v\d+)\.d\[([01])\]")
_HARMLESS = ("nop", "hint", "bti", "paci", "auti", "xpac", "prf", "dmb", "dsb", "isb", "yield")


def _width(operand: str) -> int:
    return _REGISTERS.get(operand, ("", 64))[1]


def _read(state: State, operand: str) -> Bits:
    if operand in _REGISTERS:
        whole, width = _REGISTERS[operand]
        return state[whole].cut(width) if whole else exactly(0)
    if lane := _LANE.fullmatch(operand):
        return bits.shift(state[lane[1]], -64 * int(lane[2])).cut(64)
    number = re.fullmatch(r"#(-?(?:0x[0-9a-f]+|0|[1-9]\d*))", operand)
    return exactly(int(number[1], 0)) if number else UNKNOWN


def _write(state: State, operand: str, value: Bits) -> None:
    if operand in _REGISTERS:
        whole, width = _REGISTERS[operand]
        state[whole] = value.cut(width)
    elif lane := _LANE.fullmatch(operand):
        state[lane[1]] = bits.insert(state[lane[1]], value, 64 * int(lane[2]), 64)
    else:
        for vector in re.findall(r"\bv\d+", operand):
            state[vector] = UNKNOWN


def _shifted(state: State, operands: Sequence[str]) -> Bits:
    """An operand, after the shift or extension that may follow it."""
    value = _read(state, operands[0])
    if len(operands) == 1:
        return value
    kind, _, amount = operands[1].partition(" ")
    count = _read(state, amount or "#0")
    if extend := _EXTEND.fullmatch(kind):
        size = _SIZES[extend[2]]
        value, kind = value.signed(size) if extend[1] == "s" else value.cut(size), "lsl"
    if kind not in ("lsl", "lsr", "asr"):
        return UNKNOWN
    return bits.shift_by(kind, value, count, _width(operands[0]) if kind == "asr" else 64)


def _address(state: State, operands: Sequence[str]) -> Bits:
    """The address of `[base, offset]`, `[base, offset]!` or `[base], step`. Updates the base."""
    if not operands[0].startswith("["):
        return _read(state, operands[0])
    base, *offset = operands[0].strip("[]!").split(", ")
    address = bits.add(_read(state, base), _shifted(state, offset or ["#0"])).cut(64)
    if operands[0].endswith("!") or len(operands) > 1:
        _write(state, base, bits.add(address, _shifted(state, operands[1:] or ["#0"])))
    return address


def _transfer(state: State, form: re.Match[str], operands: Sequence[str]) -> None:
    count = 2 if form[0].removesuffix("sw").endswith("p") else 1
    width = _SIZES.get(form[3], _width(operands[0]))
    address = _address(state, operands[count:])
    for register in operands[:count]:
        if form[1] == "st":
            state.store(address, width // 8, _read(state, register))
        else:
            value = state.load(address, width // 8)
            _write(state, register, value.signed(width) if form[2] else value)
        address = bits.add(address, exactly(width // 8))


def _control(state: State, name: str, operands: Sequence[str]) -> ControlEffect | None:
    if name.startswith("ret"):
        return ControlEffect(Action.RETURN)
    if name in ("brk", "udf", "hlt"):
        return ControlEffect(Action.TRAP)
    if name == "msr" and operands[0] == "fpcr":
        return ControlEffect(Action.SET_MODE, _read(state, operands[1]))
    if name in ("bl", "blr", "b", "br"):
        return ControlEffect(Action.CALL if "l" in name else Action.JUMP, _read(state, operands[0]))
    if name.startswith("b."):
        taken = bits.holds(name[2:], state["flags"])
    elif name in ("cbz", "cbnz"):
        taken = _read(state, operands[0]).is_zero()
    elif name in ("tbz", "tbnz"):
        taken = bits.negate(_read(state, operands[0]).bit(_read(state, operands[1]).ones))
    else:
        return None
    taken = bits.negate(taken) if name.endswith("nz") else taken
    return ControlEffect(Action.JUMP, _read(state, operands[-1]), taken)


def _bit_field(name: str, old: Bits, source: Bits, low: int, width: int) -> Bits:
    into = old if name.startswith("bf") else exactly(0)
    if name in ("ubfx", "bfxil"):
        return bits.insert(into, bits.shift(source, -low), 0, width)
    return bits.insert(into, source, low, width)


def _compute(state: State, name: str, operands: Sequence[str]) -> Bits:
    """The value of the first operand afterwards."""
    width = _width(operands[0])
    values = [_read(state, operand) for operand in operands]
    if name in ("mov", "ins", "movz", "fmov", "adr", "adrp"):
        return _shifted(state, operands[1:])
    if name in ("mvn", "movn"):
        return bits.invert(_shifted(state, operands[1:]))
    if name == "neg":
        return bits.subtract(exactly(0), _shifted(state, operands[1:]))
    if name == "movk":
        low = int(operands[2].partition("#")[2], 0) if len(operands) > 2 else 0
        return bits.insert(values[0], values[1], low, 16)
    if name == "mrs":
        # With the thread pointer at 0, a thread-local variable's offset is its address.
        return {"fpcr": state.mode.register, "tpidr_el0": exactly(0)}.get(operands[1], UNKNOWN)
    if name.removesuffix("s") in _BINARY and len(operands) > 2:
        other = _shifted(state, operands[2:])
        result = _BINARY[name.removesuffix("s")](values[1], other)
        if name == "subs":
            state["flags"] = bits.compare(values[1], other, width)
        elif name.endswith("s"):
            state["flags"] = bits.result_flags(result, width)
        return result
    if name in ("lsl", "lsr", "asr"):
        return bits.shift_by(name, values[1], values[2], width)
    if _EXTEND.fullmatch(name):
        return _shifted(state, [operands[1], name])
    if name in ("ubfx", "ubfiz", "bfi", "bfxil"):
        return _bit_field(name, values[0], values[1], values[2].ones, values[3].ones)
    condition = bits.holds(operands[-1], state["flags"])
    if name in ("cset", "csetm"):
        return bits.choose(condition, exactly(1 if name == "cset" else -1), exactly(0))
    if name in _OTHERWISE:
        return bits.choose(condition, values[1], _OTHERWISE[name](values[2]))
    if name.endswith("s"):
        state["flags"] = UNKNOWN
    return UNKNOWN


def step(state: State, instruction: CpuInstruction) -> ControlEffect | None:
    name, operands = instruction.mnemonic, instruction.operands
    if effect := _control(state, name, operands):
        return effect
    if name.startswith(_HARMLESS) or not operands:
        return None
    if name in _COMPARISONS:
        _compute(state, _COMPARISONS[name], (operands[0], *operands))
    elif name.startswith(("ccm", "fcmp", "fccmp")):
        state["flags"] = UNKNOWN
    elif form := _TRANSFER.fullmatch(name):
        _transfer(state, form, operands)
    elif name == "svc":
        state["x0"] = UNKNOWN
    elif memory := [i for i, operand in enumerate(operands) if operand.startswith("[")]:
        # Atomics and vector transfers.
        state.havoc(_address(state, operands[memory[0] :]), 16)
        for operand in operands[: memory[0]]:
            _write(state, operand, UNKNOWN)
    else:
        _write(state, operands[0], _compute(state, name, operands))
    return None


def _field(word: int, low: int, width: int) -> int:
    return exactly(word >> low).signed(width).ones


def references(code: bytes, address: int) -> Iterator[tuple[Reference, int]]:
    pages: dict[int, int] = {}
    for index, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
        here, base = address + 4 * index, word >> 5 & 31
        if word & 0x7C000000 == 0x14000000:  # b, bl
            yield Reference.BRANCH, here + 4 * _field(word, 0, 26)
        elif word & 0xFF000000 == 0x54000000 or word & 0x7E000000 == 0x34000000:  # b.cond, cbz
            yield Reference.BRANCH, here + 4 * _field(word, 5, 19)
        elif word & 0x1F000000 == 0x10000000:  # adr, adrp
            distance = _field(word, 5, 19) << 2 | word >> 29 & 3
            if word >> 31:
                pages[word & 31] = (here & ~0xFFF) + (distance << 12)
            else:
                yield Reference.ADDRESS, here + distance
        elif word & 0xFFC00000 == 0x91000000 and base in pages:  # add
            yield Reference.ADDRESS, pages[base] + (word >> 10 & 0xFFF)
        elif word & 0xFFC00000 == 0xF9400000 and base in pages:  # ldr
            yield Reference.SLOT, pages[base] + 8 * (word >> 10 & 0xFFF)


_MSR_FPCR = re.compile(rb"\x44\x1b\xd5(?<=[\x00-\x1f]\x44\x1b\xd5)")
# An optional bti, then adrp x16 and ldr x17, [x16, ...].
_STUB = re.compile(rb"(?:\x5f\x24\x03\xd5)?...[\x90\xb0\xd0\xf0]\x11..\xf9", re.DOTALL)


def stub_slot(code: bytes, address: int) -> int | None:
    match = _STUB.match(code)
    return next((slot for _, slot in references(match[0], address)), None) if match else None


MACHINE = InstructionSet(
    disassembler=capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
    step=step,
    references=references,
    mode_pattern=_MSR_FPCR,
    stub_slot=stub_slot,
    mode_writers=("msr fpcr",),
    default_mode=0,
    # FZ flushes both results and operands. FIZ, where it exists, flushes operands alone.
    flush_bits={"ftz": 1 << 24, "daz": 1 << 24 | 1},
    mode_offsets={"env": 0, "mode": 0},
    stack_pointer="sp",
    return_address_size=0,
    arguments=tuple(f"x{n}" for n in range(9)),
    result="x0",
    preserved=frozenset({"sp", *(f"x{n}" for n in range(19, 30))}),
)
