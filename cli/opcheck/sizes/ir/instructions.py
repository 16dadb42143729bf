"""Function bodies as blocks of instructions, reduced to what integers and addresses need."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

POINTER = -1
OTHER = 0
"""Widths of what is not an integer."""
EXACT = 128
"""The width given to an integer that was converted to double."""

ARITHMETIC = frozenset(
    ("add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor")
)
CASTS = frozenset(("trunc", "zext", "sext", "ptrtoint", "inttoptr"))
_JUMPS = frozenset(("indirectbr", "callbr", "resume", "unreachable"))

NAME = r'(?:"[^"]*"|[\w.$-]+)'
_CALLEE = re.compile(rf"([@%]{NAME})\(")
_LABEL = re.compile(rf"label %({NAME})")
_CASE = re.compile(rf"i\d+ (\S+), label %({NAME})")
_ARM = re.compile(rf"\[ (.+?), %({NAME}) \]")
_NESTING = re.compile(r'"[^"]*"|[(\[{<]|[)\]}>]|, ')
_NESTED = re.compile(r'[(\[{<"]')
_ATTRIBUTE = re.compile(r" (?:dereferenceable(?:_or_null)?|nofpclass|captures)\([^)]*\)")
_FLAGS = re.compile(r"^(?:(?:inbounds|nuw|nusw|volatile|atomic|inalloca) )+")
_WIDTHS = {"ptr": POINTER, **{f"i{bits}": bits for bits in range(1, 130)}}


@dataclass(slots=True, eq=False)
class Instruction:
    op: str
    name: str
    bits: int
    operands: Sequence[str]
    widths: Sequence[int]
    """Of the operands."""
    location: str
    detail: str = ""
    """The predicate, callee, type or "nsw"; for a trunc, the sanitizer's record of it."""
    labels: Sequence[str] = ()


@dataclass(slots=True)
class Body:
    blocks: dict[str, list[Instruction]] = field(default_factory=dict)
    """The entry block comes first."""
    definitions: dict[str, Instruction] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """The debug node of each named local, by its address."""


def split_list(text: str) -> list[str]:
    """Split at the commas outside all brackets, up to a bracket that `text` never opened."""
    if not _NESTED.search(text):
        return [part for part in text.partition(")")[0].split(", ") if part]
    parts, depth, start, end = [], 0, 0, len(text)
    for found in _NESTING.finditer(text):
        token = found[0]
        if token == ", ":
            if depth == 0:
                parts.append(text[start : found.start()])
                start = found.end()
        elif token in "([{<":
            depth += 1
        elif token in ")]}>":
            depth -= 1
            if depth < 0:
                end = found.start()
                break
    return [part for part in (*parts, text[start:end]) if part]


def width(type_name: str) -> int:
    return _WIDTHS.get(type_name, OTHER)


def typed_operands(parts: Sequence[str]) -> tuple[list[str], list[int]]:
    """The values and widths in parts like "i32 noundef %n"."""
    values = [part if part[-1] == ")" else part.rpartition(" ")[2] for part in parts]
    return values, [_WIDTHS.get(part.partition(" ")[0], OTHER) for part in parts]


def parse_body(text: str) -> Body:
    """The sanitizer's checks are taken out, leaving their record on the trunc that they watch."""
    body = Body()
    block: list[Instruction] = []
    label, joined = "", dict[str, str]()
    in_check, watched = False, False
    phis = []
    text = text.replace("\n          ", " ").replace("\n    i", " i").replace("\n  ]", " ]")
    for line in text.split("\n"):
        if not line:
            continue
        if line[0] != " ":
            name = line.partition(":")[0]
            if not in_check:
                label, block = name, body.blocks.setdefault(name, [])
            elif not name.startswith("handler."):
                joined[name], in_check = label, False
        elif line[2] == " ":
            if line.startswith("    #dbg_declare(ptr "):
                address, variable, _ = line[21:].split(", ", 2)
                body.variables[address] = variable
        elif "!nosanitize" in line and (in_check or "label %handler." in line):
            if not in_check:
                in_check, watched = True, line.startswith("  br i1 %")
            elif watched and "@__ubsan_handle" in line and block and block[-1].op == "trunc":
                block[-1].detail = line.partition("(ptr ")[2].partition(",")[0]
        elif "!nosanitize" not in line or " br " in line:
            instruction = _parse(line)
            block.append(instruction)
            if instruction.name:
                body.definitions[instruction.name] = instruction
                if instruction.op == "phi":
                    phis.append(instruction)
    for phi in phis:
        phi.labels = [joined.get(name, name) for name in phi.labels]
    return body


def _parse(line: str) -> Instruction:
    line, _, attachments = line.partition(", !dbg ")
    location = attachments.partition(",")[0]
    if not location:
        line = line.partition(", !")[0]
    name, rest = "", line[2:]
    if rest[0] == "%":
        name, _, rest = rest.partition(" = ")
    op, _, rest = rest.partition(" ")
    if op == "load":
        kind, address = split_list(_FLAGS.sub("", rest) if rest[0] in "va" else rest)[:2]
        pointer = address if address[-1] == ")" else address.split(" ")[1]
        return Instruction(op, name, width(kind), (pointer,), (POINTER,), location)
    if op == "store":
        parts = split_list(_FLAGS.sub("", rest) if rest[0] in "va" else rest)[:2]
        if rest[0] == "a":
            parts[1] = parts[1].rpartition(" ")[0]
        return Instruction(op, name, OTHER, *typed_operands(parts), location)
    if op == "getelementptr":
        kind, *parts = split_list(_FLAGS.sub("", rest))
        return Instruction(op, name, POINTER, *typed_operands(parts), location, kind)
    if op == "alloca":
        kind, *parts = split_list(_FLAGS.sub("", rest))
        count = [part for part in parts if part[0] == "i"]
        return Instruction(op, name, POINTER, *typed_operands(count), location, kind)
    if op in ("call", "invoke", "tail", "musttail", "notail"):
        return _parse_call(name, rest, location, _LABEL.findall(rest) if op == "invoke" else ())
    if op == "br":
        condition = (rest[3:].partition(",")[0],) if rest[0] == "i" else ()
        return Instruction(op, name, OTHER, condition, (1,), location, "", _LABEL.findall(rest))
    if op in ARITHMETIC or op == "icmp":
        return _parse_binary(op, name, rest, location)
    if op in CASTS:
        source, _, kind = rest.removeprefix("nuw ").removeprefix("nneg ").rpartition(" to ")
        return Instruction(op, name, width(kind), *typed_operands([source]), location)
    return _parse_rare(op, name, rest, location)


def _parse_binary(op: str, name: str, rest: str, location: str) -> Instruction:
    words = rest.replace(",", "").split(" ")
    bits = width(words[-3])
    if bits == OTHER or rest[-1] in ")>":
        return Instruction("other", name, 1 if op == "icmp" else OTHER, (), (), location)
    if op == "icmp":
        return Instruction(op, name, 1, words[-2:], (bits, bits), location, words[-4])
    signed = "nsw" if "nsw" in words else ""
    return Instruction(op, name, bits, words[-2:], (bits, bits), location, signed)


def _parse_call(name: str, rest: str, location: str, labels: Sequence[str]) -> Instruction:
    rest = _ATTRIBUTE.sub("", rest)
    callee = None if " asm " in rest else _CALLEE.search(rest)
    if callee is None:
        bits = next(filter(None, map(width, rest.partition(" asm ")[0].split(" "))), OTHER)
        return Instruction("call", name, bits, (), (), location, "", labels)
    result = rest[: callee.start()].rstrip()
    parts = split_list(rest[callee.end() :])
    if result.endswith("...)"):
        # What is passed through an ellipsis is printed, not used as a size.
        result, _, fixed = result.rpartition(" (")
        parts = [p for i, p in enumerate(parts) if i < fixed.count(",") or p.startswith("ptr ")]
    bits = width(result.rpartition(" ")[2])
    return Instruction("call", name, bits, *typed_operands(parts), location, callee[1], labels)


def _parse_rare(op: str, name: str, rest: str, location: str) -> Instruction:
    if op == "ret":
        return Instruction(op, name, OTHER, *typed_operands([rest][: rest != "void"]), location)
    if op == "phi":
        bits = width(rest.partition(" ")[0])
        values, labels = zip(*_ARM.findall(rest), strict=True)
        return Instruction(op, name, bits, values, [bits] * len(values), location, "", labels)
    if op == "select":
        choices, widths = typed_operands(split_list(rest))
        if widths[0] == 1:
            return Instruction(op, name, widths[1], choices, widths, location)
    if op == "switch":
        values, labels = zip(*_CASE.findall(rest), strict=True)
        widths = [width(rest.partition(" ")[0])] * len(values)
        return Instruction(op, name, OTHER, values, widths, location, "", labels)
    if op == "extractvalue":
        aggregate, index = split_list(rest)[:2]
        members = split_list(aggregate[2:].rpartition(" }")[0]) if aggregate[0] == "{" else []
        bits = width(members[int(index)]) if int(index) < len(members) else OTHER
        return Instruction(op, name, bits, [aggregate.rpartition(" ")[2]], [OTHER], location, index)
    if op in ("sitofp", "uitofp", "fmul", "fcmp") and " double" in f" {rest}" and "<" not in rest:
        return _parse_double(op, name, rest, location)
    if op == "landingpad":
        return Instruction(op, name, OTHER, (), (), location, "catch" * (" catch " in rest))
    if op in _JUMPS:
        return Instruction("jump", name, OTHER, (), (), location, "", _LABEL.findall(rest))
    # fptosi and the like end in their type; fcmp gives a flag.
    bits = 1 if op == "fcmp" else width(rest.rpartition(" to ")[2])
    return Instruction("other", name, bits, (), (), location)


def _parse_double(op: str, name: str, rest: str, location: str) -> Instruction:
    """A product is often tested in double, so read that as arithmetic on very wide integers."""
    words = rest.replace(",", "").split(" ")
    if op.endswith("itofp"):
        cast = "sext" if op == "sitofp" else "zext"
        return Instruction(cast, name, EXACT, [words[-3]], [width(words[-4])], location)
    operands = [_whole_number(word) for word in words[-2:]]
    if op == "fmul":
        return Instruction("mul", name, EXACT, operands, (EXACT, EXACT), location, "nsw")
    if words[-4][1:] not in ("lt", "le", "gt", "ge"):
        return Instruction("other", name, 1, (), (), location)
    return Instruction("icmp", name, 1, operands, (EXACT, EXACT), location, "s" + words[-4][1:])


def _whole_number(operand: str) -> str:
    if not operand.lstrip("-")[0].isdigit():
        return operand
    is_hex = operand.startswith("0x")
    number = struct.unpack(">d", int(operand, 16).to_bytes(8))[0] if is_hex else float(operand)
    return str(int(number)) if abs(number) < 2.0**100 and number.is_integer() else "undef"
