"""Parses the text of one function body."""

import re
import struct
from collections.abc import Callable, Sequence
from typing import cast

from opcheck.sizes.ir.instructions import (
    ARITHMETIC,
    FLOAT,
    OTHER,
    POINTER,
    Body,
    Instruction,
    IrAddress,
    IrArithmetic,
    IrCall,
    IrCast,
    IrCompare,
    Opcode,
)
from opcheck.sizes.ir.symbols import pointer_name, record_name

NAME = r'(?:"[^"]*"|[\w.$-]+)'
_CALLEE = re.compile(rf"([@%]{NAME})\(")
_LABEL = re.compile(rf"label %({NAME})")
_CASE = re.compile(rf"i\d+ (\S+), label %({NAME})")
_ARM = re.compile(rf"\[ (.+?), %({NAME}) \]")
_NESTING = re.compile(r'"[^"]*"|[(\[{<]|[)\]}>]|, ')
_NESTED = re.compile(r'[(\[{<"]')
_ATTRIBUTE = re.compile(r" (?:dereferenceable(?:_or_null)?|nofpclass|captures)\([^)]*\)")
_FLAGS = re.compile(r"^(?:(?:inbounds|nuw|nusw|volatile|atomic|inalloca) )+")
_WIDTHS = {"ptr": POINTER, "float": FLOAT, "double": FLOAT} | {f"i{n}": n for n in range(1, 128)}
_WIDTHS["i128"] = 127  # FLOAT has taken 128.
_CASTS: dict[str, Opcode] = {
    "trunc": "trunc",
    "zext": "zext",
    "sext": "sext",
    "ptrtoint": "ptrtoint",
    "inttoptr": "inttoptr",
    "uitofp": "zext",
    "sitofp": "sext",
    "fptoui": "fptoint",
    "fptosi": "fptoint",
    "fpext": "fpcast",
    "fptrunc": "fpcast",
}
_FLOAT_ARITHMETIC: dict[str, Opcode] = {"fadd": "add", "fsub": "sub", "fmul": "mul", "fdiv": "sdiv"}
_JUMPS = frozenset(("indirectbr", "callbr", "resume", "unreachable"))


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
    # A constant address has one spelling, whatever attributes come before it.
    values = [
        part[max(part.find("getelementptr"), 0) :] if part[-1] == ")" else part.rpartition(" ")[2]
        for part in parts
    ]
    return values, [_WIDTHS.get(part.partition(" ")[0], OTHER) for part in parts]


def float_in(literal: str) -> float | None:
    """None if it is huge, or is no floating-point literal."""
    try:
        is_hex = literal.startswith("0x")
        number = struct.unpack(">d", int(literal, 16).to_bytes(8))[0] if is_hex else float(literal)
    except (ValueError, OverflowError):
        return None
    return number if abs(number) < 2.0**100 else None


def parse_body(text: str, never_returns: Callable[[str], bool]) -> Body:
    """The sanitizer's checks are taken out, leaving their record on the trunc that they watch."""
    body = Body()
    block: list[Instruction] = []
    label, joined = "", dict[str, str]()
    in_check, watched = False, False
    phis = []
    text = text.replace("\n          ", " ").replace("\n    i", " i").replace("\n  ]", " ]")
    if text.startswith("\n "):  # The wrapper of a thread_local has no name for its entry block.
        text = f"0:{text}"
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
            elif watched and "@__ubsan_handle" in line and block and type(block[-1]) is IrCast:
                block[-1].record = line.partition("(ptr ")[2].partition(",")[0]
        elif "!nosanitize" not in line or " br " in line:
            instruction = _parse(line)
            block.append(instruction)
            if instruction.name:
                body.definitions[instruction.name] = instruction
                if instruction.op == "phi":
                    phis.append(instruction)
            if type(instruction) is IrCall and never_returns(_called(body, instruction)):
                instruction.labels = ()
                block.append(_parse("  unreachable"))
                block = []
    for phi in phis:
        phi.labels = [joined.get(name, name) for name in phi.labels]
    return body


def _called(body: Body, call: IrCall) -> str:
    """The function's symbol, or the name of the field or global that points at it."""
    load = body.definitions.get(call.callee)
    if load is None or load.op != "load":
        return call.callee
    field = body.definitions.get(load.operands[0])
    if type(field) is IrAddress and field.is_field and field.operands[2].isdigit():
        return pointer_name(record_name(field.type_name), int(field.operands[2]))
    return load.operands[0]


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
        pointer = address[4:] if address[-1] == ")" else address.split(" ")[1]
        return Instruction("load", name, width(kind), (pointer,), (POINTER,), location)
    if op == "store":
        parts = split_list(_FLAGS.sub("", rest) if rest[0] in "va" else rest)[:2]
        if rest[0] == "a":
            parts[1] = parts[1].rpartition(" ")[0]
        return Instruction("store", name, OTHER, *typed_operands(parts), location)
    if op == "getelementptr":
        kind, *parts = split_list(_FLAGS.sub("", rest))
        return IrAddress("getelementptr", name, POINTER, *typed_operands(parts), location, (), kind)
    if op == "br":
        condition = (rest[3:].partition(",")[0],) if rest[0] == "i" else ()
        return Instruction("br", name, OTHER, condition, (1,), location, _LABEL.findall(rest))
    if op == "alloca":
        kind, *parts = split_list(_FLAGS.sub("", rest))
        count = [part for part in parts if part[0] == "i"]
        return IrAddress("alloca", name, POINTER, *typed_operands(count), location, (), kind)
    if op in ("call", "invoke", "tail", "musttail", "notail"):
        return _parse_call(name, rest, location, _LABEL.findall(rest) if op == "invoke" else ())
    if op in ARITHMETIC or op in _FLOAT_ARITHMETIC or op in ("icmp", "fcmp"):
        return _parse_binary(op, name, rest, location)
    if op in _CASTS:
        source, _, kind = rest.removeprefix("nuw ").removeprefix("nneg ").rpartition(" to ")
        operands, widths = typed_operands([source])
        return IrCast(
            _CASTS[op], name, width(kind), operands, widths, location, signed=op == "fptosi"
        )
    return _parse_rare(op, name, rest, location)


def _parse_binary(op: str, name: str, rest: str, location: str) -> Instruction:
    words = rest.replace(",", "").split(" ")
    bits, operands, compares = width(words[-3]), words[-2:], op.endswith("cmp")
    if bits == OTHER or rest[-1] in ")>":
        return Instruction("other", name, 1 if compares else OTHER, (), (), location)
    if compares:
        predicate = words[-4] if op == "icmp" else "s" + words[-4][1:]
        predicate = predicate[1:] if predicate in ("seq", "sne") else predicate
        if op == "fcmp" and predicate not in ("slt", "sle", "sgt", "sge", "eq", "ne"):
            return Instruction("other", name, 1, (), (), location)
        return IrCompare("icmp", name, 1, operands, (bits, bits), location, (), predicate)
    opcode = _FLOAT_ARITHMETIC.get(op) or cast(Opcode, op)
    signed = "nsw" in words or bits == FLOAT
    return IrArithmetic(opcode, name, bits, operands, (bits, bits), location, (), signed)


def _parse_call(name: str, rest: str, location: str, labels: Sequence[str]) -> Instruction:
    returns_object, rest = " sret(" in rest, _ATTRIBUTE.sub("", rest)
    callee = None if " asm " in rest else _CALLEE.search(rest)
    if callee is None:
        bits = next(filter(None, map(width, rest.partition(" asm ")[0].split(" "))), OTHER)
        return IrCall("call", name, bits, (), (), location, labels)
    result = rest[: callee.start()].rstrip()
    parts = split_list(rest[callee.end() :])
    ellipsis = None
    if result.endswith("...)"):
        # An integer that is passed through an ellipsis is printed, not used as a size.
        result, _, fixed = result.rpartition(" (")
        ellipsis = fixed.count(",")
        parts = [p for i, p in enumerate(parts) if i < ellipsis or p.startswith("ptr ")]
    bits = width(result.rpartition(" ")[2])
    operands, widths = typed_operands(parts)
    return IrCall(
        "call", name, bits, operands, widths, location, labels, callee[1], ellipsis, returns_object
    )


def _parse_rare(op: str, name: str, rest: str, location: str) -> Instruction:
    if op == "ret":
        return Instruction("ret", name, OTHER, *typed_operands([rest][: rest != "void"]), location)
    if op == "phi":
        bits = width(rest.partition(" ")[0])
        values, labels = zip(*_ARM.findall(rest), strict=True)
        return Instruction("phi", name, bits, values, [bits] * len(values), location, labels)
    if op == "select":
        choices, widths = typed_operands(split_list(rest))
        if widths[0] == 1:
            return Instruction("select", name, widths[1], choices, widths, location)
    if op == "switch":
        values, labels = zip(*_CASE.findall(rest), strict=True)
        widths = [width(rest.partition(" ")[0])] * len(values)
        return Instruction("switch", name, OTHER, values, widths, location, labels)
    if op == "extractvalue":
        aggregate, index = split_list(rest)[:2]
        members = split_list(aggregate[2:].rpartition(" }")[0]) if aggregate[0] == "{" else []
        bits = width(members[int(index)]) if int(index) < len(members) else OTHER
        operands = (aggregate.rpartition(" ")[2], index)
        return Instruction("extractvalue", name, bits, operands, (OTHER, 32), location)
    if op == "landingpad" and " catch " in rest:
        return Instruction("catch", name, OTHER, (), (), location)
    if op in _JUMPS:
        return Instruction("jump", name, OTHER, (), (), location, _LABEL.findall(rest))
    # A bitcast and its kin end in their type.
    return Instruction("other", name, width(rest.rpartition(" to ")[2]), (), (), location)
