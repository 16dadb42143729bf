"""A C function's parameters, read from the debug information of its library."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opcheck.errors import OpcheckError
from opcheck.guest.dtypes import NUMBERS

# DW_ATE_boolean, _float, _signed, _signed_char, _unsigned and _unsigned_char.
_ENCODINGS = {2: "bool", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint"}
_HALVES = {"bfloat16": "bf16|bfloat", "float16": "f16|fp16|float16|half"}
_TRANSPARENT = ("typedef", "const_type", "volatile_type", "restrict_type", "array_type")
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type")
_SCOPES = ("DW_TAG_namespace", "DW_TAG_structure_type", "DW_TAG_class_type")


@dataclass(frozen=True)
class CType:
    dtype: str | None
    """Of the value, or of what it points to. None for void and for a struct."""
    pointer: bool = False
    const: bool = False
    """What it points to is const."""
    half: str | None = None
    """The 16-bit float that the type's name stands for, as with ggml_fp16_t."""

    @property
    def is_integer(self) -> bool:
        return not self.pointer and "int" in (self.dtype or "")

    def holds(self, audited: str) -> str:
        """Its dtype, where uint16_t, void and structs stand for the audited one if they can."""
        carries = self.dtype == "uint16" and NUMBERS[audited].is_half
        return audited if self.dtype is None or carries else self.dtype


@dataclass(frozen=True)
class Prototype:
    returns: CType
    parameters: tuple[tuple[str, CType], ...]
    line: int | None = None
    symbol: str = ""
    """Its mangled name, if it is C++."""


def _stripped(die: Any) -> tuple[Any, list[Any]]:
    """The type that `die` refers to, and the typedefs and qualifiers on the way to it."""
    passed: list[Any] = []
    while "DW_AT_type" in die.attributes:
        die = die.get_DIE_from_attribute("DW_AT_type")
        if die.tag.removeprefix("DW_TAG_") not in _TRANSPARENT:
            return die, passed
        passed.append(die)
    return None, passed


def _name(die: Any, attribute: str = "DW_AT_name") -> str:
    name = die.attributes.get(attribute)
    return name.value.decode(errors="replace") if name else ""


def _type_of(die: Any) -> CType:
    base, passed = _stripped(die)
    pointer = base is not None and base.tag in _POINTERS
    base, passed = _stripped(base) if pointer else (base, passed)
    const = pointer and any(each.tag == "DW_TAG_const_type" for each in passed)
    names = " ".join(map(_name, filter(None, [*passed, base])))
    half = next((dtype for dtype, words in _HALVES.items() if re.search(words, names, re.I)), None)
    # A struct of one number, as 16-bit floats often are, is laid out and passed as that number.
    members = [each for each in base.iter_children() if each.tag == "DW_TAG_member"] if base else []
    if len(members) == 1 and half:
        base, _ = _stripped(members[0])
    if base is None or base.tag != "DW_TAG_base_type":
        return CType(None, pointer, const, half)
    kind = _ENCODINGS.get(base.attributes["DW_AT_encoding"].value, "other")
    dtype = f"{kind}{8 * base.attributes['DW_AT_byte_size'].value}"
    return CType("bfloat16" if _name(base) == "__bf16" else dtype, pointer, const, half)


def bare_name(name: str) -> str:
    """A C++ name without its scope and its template arguments."""
    return name.partition("<")[0].rpartition("::")[2]


def _definitions(scope: Any, name: str) -> Iterator[tuple[Any, Any]]:
    """Each definition of a function of this name, with the entry that declares it."""
    for die in scope.iter_children():
        if die.tag == "DW_TAG_namespace" and _name(die) in name.split("::"):
            yield from _definitions(die, name)
        elif die.tag == "DW_TAG_subprogram" and "DW_AT_declaration" not in die.attributes:
            is_apart = "DW_AT_specification" in die.attributes
            declared = die.get_DIE_from_attribute("DW_AT_specification") if is_apart else die
            if bare_name(_name(declared)) == bare_name(name) and _is_in_scope(declared, name):
                yield die, declared


def _is_in_scope(declared: Any, name: str) -> bool:
    parent = declared.get_parent()
    wanted = name.partition("<")[0].split("::")[-2:-1]
    return wanted == ([_name(parent)] if parent.tag in _SCOPES and _name(parent) else [])


def _prototype(die: Any, declared: Any) -> Prototype:
    children = (child for child in die.iter_children() if child.tag == "DW_TAG_formal_parameter")
    line = (declared.attributes | die.attributes).get("DW_AT_decl_line")
    return Prototype(
        _type_of(declared),
        tuple((_name(child), _type_of(child)) for child in children),
        line=line.value if line else None,
        symbol=_name(declared, "DW_AT_linkage_name"),
    )


def is_elf(library: Path) -> bool:
    with library.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def read_prototype(library: Path, name: str) -> Prototype | None:
    """None if the library does not describe such a function."""
    # Slow to import, and every audit imports this module.
    from elftools.common.exceptions import DWARFError, ELFError
    from elftools.elf.elffile import ELFFile

    try:
        if library.suffix.lower() in (".dll", ".dylib") and not is_elf(library):
            return None
        with library.open("rb") as stream:
            elf = ELFFile(stream)
            if not elf.get_section_by_name(".debug_info"):
                return None
            for unit in elf.get_dwarf_info().iter_CUs():
                for found in _definitions(unit.get_top_DIE(), name):
                    return _prototype(*found)
    except OSError as error:
        raise OpcheckError(f"cannot read {library}: {error.strerror}") from error
    except (ELFError, DWARFError) as error:
        problem = f"{library} is not a shared library that can be read"
        raise OpcheckError(f"{problem}: {error}") from error
    return None
