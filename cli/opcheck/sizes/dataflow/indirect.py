"""Finds the functions that a call through a parameter, field, global or vtable can lead to.

Each such pointer has a name that is the same in every file, and stands in for a function in slots.
"""

import re
from collections.abc import Iterator

from opcheck.sizes.dataflow.executions import Activation, Execution, Parameter
from opcheck.sizes.dataflow.unit import TranslationUnit
from opcheck.sizes.dataflow.values import (
    GlobalAddress,
    Loaded,
    Member,
    Symbolic,
    members_of,
    plain,
    root_of,
)
from opcheck.sizes.ir import types
from opcheck.sizes.ir.debug import Debug
from opcheck.sizes.ir.instructions import POINTER, IrCall
from opcheck.sizes.ir.parser import NAME, split_list
from opcheck.sizes.ir.symbols import pointer_name, record_name

_ENTRY = re.compile(rf"ptr (@{NAME}|null)")
_STRUCT = re.compile(rf"(%{NAME}) \{{ ")
_VTABLE_HEADER = 2
"""The offset and the type information come before the first method."""


def virtual_name(frame: Activation, call: IrCall) -> str:
    """The name of the vtable entry that `call` goes through, or "" if it is no virtual call."""
    function = frame.function
    definitions, debug = function.body.definitions, function.module.debug
    load = definitions.get(call.callee)
    if not (load and load.op == "load" and load.operands[0].startswith("%vfn")):
        return ""
    vtable, index = definitions[load.operands[0]].operands[:2]
    if vtable not in definitions or not index.isdigit():
        return ""
    receiver = types.pointee_of(function, definitions[vtable].operands[0])
    return _entry_name(debug, receiver, int(index)) if receiver else ""


def _entry_name(debug: Debug, record: str, index: int) -> str:
    return f"virtual {debug.name(debug.bare(record)).partition('<')[0]} {index}"


def is_in_table(pointer: Symbolic | None, member: Member) -> bool:
    """Whether it is in a global of a nameless struct type, which goes by the global's name."""
    is_global = type(pointer) is Loaded and type(root_of(pointer.address)) is GlobalAddress
    return is_global and "::" not in member.name


def stored_targets(unit: TranslationUnit, run: Execution) -> Iterator[tuple[str, str]]:
    """Each pointer that a function sets or passes, with the function or pointer put in it."""
    function = run.frame.function
    callbacks = {
        parameter: pointer_name(unit.owner(function.symbol), parameter.index)
        for parameter, (name, bits) in zip(run.parameters, function.parameters, strict=True)
        if bits == POINTER and types.is_callback(function, name)
    }
    for name, value in _pointers_set(unit, run):
        for choice in map(plain, value.args if value.op == "phi" else (value,)):
            if type(choice) is GlobalAddress and unit.module.has_function(choice.symbol):
                yield name, unit.owner(choice.symbol)
            elif type(choice) is Parameter and choice in callbacks:
                yield name, callbacks[choice]


def _pointers_set(unit: TranslationUnit, run: Execution) -> Iterator[tuple[str, Symbolic]]:
    for write in (write for write in run.writes if write.value.bits == POINTER):
        members, root = members_of(write.address), root_of(write.address)
        if type(root) is GlobalAddress and not (members and "::" in members[-1].name):
            yield unit.owner(root.symbol), write.value
        elif members:
            yield pointer_name(members[-1].slot.record, members[-1].slot.position), write.value
    for call in run.calls:
        if call.callee.owner and not call.callee.is_library:
            for index, argument in enumerate(call.arguments):
                if argument.bits == POINTER:
                    yield pointer_name(call.callee.owner, index), argument


def initial_targets(unit: TranslationUnit) -> Iterator[tuple[str, str]]:
    """The same for the initialisers of globals. A base class's entry leads to the derived one's."""
    module = unit.module
    for symbol, text in module.globals.items():
        if "ptr @" not in text or symbol.startswith(("@llvm.", "@_ZTI")):
            continue
        if symbol.startswith("@_ZTV"):
            yield from ((name, unit.owner(f)) for name, f in _vtable_targets(module.debug, text))
            continue
        pairs = [
            (pointer_name(record_name(record[1]), position), part.removeprefix("ptr "))
            for record in _STRUCT.finditer(text)
            if not record_name(record[1]).endswith("anon")
            for position, part in enumerate(split_list(text[record.end() :]))
        ] or [(unit.owner(symbol), entry) for entry in _ENTRY.findall(text)]
        for name, target in pairs:
            if module.has_function(target.strip()):
                yield name, unit.owner(target.strip())


def _vtable_targets(debug: Debug, text: str) -> Iterator[tuple[str, str]]:
    variable = debug.fields(text.partition(" !dbg ")[2].partition(",")[0]).get("var", "")
    classes = [debug.fields(debug.fields(variable).get("declaration", "")).get("scope", "")]
    primary = split_list(text.partition("] [")[2])[_VTABLE_HEADER:] if classes[0] else []
    for record in classes:
        classes += [
            debug.bare(fields["baseType"])
            for fields in map(debug.fields, debug.members(record))
            if fields["tag"] == "DW_TAG_inheritance" and "offset" not in fields
        ]
    for index, entry in enumerate(primary):
        own, *bases = (_entry_name(debug, record, index) for record in classes)
        yield from ((base, own) for base in bases)
        if entry.startswith("ptr @_Z"):
            yield own, entry.removeprefix("ptr ")
