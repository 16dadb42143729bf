"""Names an offset in an ELF file: its function, and its source lines if there is DWARF."""

import bisect
import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, Self

import numpy as np
from elftools.dwarf.ranges import BaseAddressEntry
from elftools.elf.elffile import ELFFile

from opcheck.denormals.workloads.log import Address, SourceLine

# Elf64_Sym. A framework has half a million, too many to parse one by one.
_SYMBOL = np.dtype(
    [
        ("name", "=u4"),
        ("info", "u1"),
        ("other", "u1"),
        ("section", "=u2"),
        ("value", "=u8"),
        ("size", "=u8"),
    ]
)
_STT_FUNC = 2
_SCOPES = ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine", "DW_TAG_lexical_block")


@functools.cache
def _demangler() -> Any:
    with suppress(OSError, AttributeError):
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        function.restype = ctypes.c_void_p
        return function
    return None


def demangle(name: bytes) -> str:
    demangler = _demangler() if name.startswith(b"_Z") else None
    if demangler and (pointer := demangler(name, None, None, ctypes.byref(ctypes.c_int()))):
        name = ctypes.string_at(pointer)
        ctypes.CDLL(None).free(ctypes.c_void_p(pointer))
    return name.decode(errors="replace")


def _covers(die: Any, address: int) -> bool:
    attributes = die.attributes
    if "DW_AT_ranges" in attributes:
        base = die.cu.get_top_DIE().attributes.get("DW_AT_low_pc")
        start = base.value if base else 0
        offset = attributes["DW_AT_ranges"].value
        for entry in die.dwarfinfo.range_lists().get_range_list_at_offset(offset, die.cu):
            if isinstance(entry, BaseAddressEntry):
                start = entry.base_address
            elif (
                entry.begin_offset
                <= address - (0 if entry.is_absolute else start)
                < entry.end_offset
            ):
                return True
    elif "DW_AT_low_pc" in attributes and "DW_AT_high_pc" in attributes:
        low, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
        is_address = high.form.startswith("DW_FORM_addr")
        return bool(low <= address < high.value + (0 if is_address else low))
    return False


class _Unit:
    """One compilation unit's lines, and the calls that were inlined in it."""

    def __init__(self, unit: Any) -> None:
        self._top = unit.get_top_DIE()
        self._program = unit.dwarfinfo.line_program_for_CU(unit)
        self._rows: list[tuple[int, int, int, int]] = []
        previous = None
        for entry in self._program.get_entries():
            if (state := entry.state) is not None:
                if previous is not None and previous.address < state.address:
                    self._rows.append(
                        (previous.address, state.address, previous.file, previous.line)
                    )
                previous = None if state.end_sequence else state
        self._rows.sort()
        self._scopes: dict[int, list[Any]] = {}

    def _path(self, index: int) -> str:
        header = self._program.header
        first = 0 if header.version >= 5 else 1
        file = header.file_entry[index - first]
        folder = (
            header.include_directory[file.dir_index - first] if file.dir_index >= first else b""
        )
        root = self._top.attributes.get("DW_AT_comp_dir")
        parts = (root.value if root else b"", folder, file.name)
        return os.path.normpath(os.path.join(*map(os.fsdecode, parts)))

    def _children(self, die: Any) -> list[Any]:
        """The scopes with code directly below `die`. Namespaces and classes have no code."""
        if die.offset not in self._scopes:
            found = self._scopes[die.offset] = []
            for child in die.iter_children():
                has_code = "DW_AT_low_pc" in child.attributes or "DW_AT_ranges" in child.attributes
                if child.tag in _SCOPES and has_code:
                    found.append(child)
                elif child.tag in ("DW_TAG_namespace", "DW_TAG_module"):
                    found.extend(self._children(child))
        return self._scopes[die.offset]

    def lines(self, address: int) -> Iterator[SourceLine]:
        index = bisect.bisect_right(self._rows, address, key=lambda row: row[0])
        if index and address < (row := self._rows[index - 1])[1] and row[3]:
            yield SourceLine(self._path(row[2]), row[3])
        # Only a caller that wants more pays for reading the tree.
        calls, scope = [], self._top
        while scope := next((s for s in self._children(scope) if _covers(s, address)), None):
            if "DW_AT_call_file" in scope.attributes and "DW_AT_call_line" in scope.attributes:
                file, line = (scope.attributes[f"DW_AT_call_{n}"].value for n in ("file", "line"))
                calls.append(SourceLine(self._path(file), line))
        yield from reversed(calls)


class _Binary:
    def __init__(self, path: str, files: ExitStack) -> None:
        self._elf: Any = ELFFile(files.enter_context(open(path, "rb")))  # noqa: SIM115
        self._segments = [segment.header for segment in self._elf.iter_segments("PT_LOAD")]
        self._units: dict[int, _Unit] = {}
        if not self._elf.get_section_by_name(".debug_info"):
            for candidate in filter(os.path.isfile, self._debug_files(path)):
                self._elf = ELFFile(files.enter_context(open(candidate, "rb")))  # noqa: SIM115
                break

    def _debug_files(self, path: str) -> Iterator[str]:
        """Where gdb would look for debug information that was split off."""
        if section := self._elf.get_section_by_name(".note.gnu.build-id"):
            for note in section.iter_notes():
                yield f"/usr/lib/debug/.build-id/{note.n_desc[:2]}/{note.n_desc[2:]}.debug"
        if section := self._elf.get_section_by_name(".gnu_debuglink"):
            name, folder = os.fsdecode(section.data().partition(b"\0")[0]), os.path.dirname(path)
            for place in (folder, f"{folder}/.debug", f"/usr/lib/debug{folder}"):
                yield os.path.join(place, name)

    def _address(self, offset: int) -> int:
        segment = next(s for s in self._segments if 0 <= offset - s.p_offset < s.p_filesz)
        return int(offset - segment.p_offset + segment.p_vaddr)

    @functools.cached_property
    def _functions(self) -> tuple[Any, Any]:
        table = self._elf.get_section_by_name(".symtab") or self._elf.get_section_by_name(".dynsym")
        symbols = np.frombuffer(table.data(), _SYMBOL)
        return symbols[(symbols["info"] & 15 == _STT_FUNC) & (symbols["section"] != 0)], table

    def symbol(self, offset: int) -> str | None:
        address, (symbols, table) = np.uint64(self._address(offset)), self._functions
        holding = symbols[
            (symbols["value"] <= address) & (address < symbols["value"] + symbols["size"])
        ]
        if not len(holding):
            return None
        return demangle(table.stringtable.get_string(int(holding["name"][-1])).encode())

    @functools.cached_property
    def _dwarf(self) -> tuple[Any, Any]:
        dwarf = self._elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        return dwarf, dwarf.get_aranges()

    def lines(self, offset: int) -> Iterator[SourceLine]:
        if not self._elf.get_section_by_name(".debug_info"):
            return
        address, (dwarf, ranges) = self._address(offset), self._dwarf
        at = ranges.cu_offset_at_addr(address) if ranges and ranges.entries else None
        if at is None:  # clang writes no table of ranges.
            units = (unit for unit in dwarf.iter_CUs() if _covers(unit.get_top_DIE(), address))
            at = next((unit.cu_offset for unit in units), None)
        if at is not None:
            if at not in self._units:
                self._units[at] = _Unit(dwarf.get_CU_at(at))
            yield from self._units[at].lines(address)


class Symbolizer:
    """A file that is gone, or that pyelftools cannot parse, has no names. It fails in many ways."""

    def __init__(self) -> None:
        self._files = ExitStack()
        self._binary = functools.cache(lambda path: _Binary(path, self._files))
        self._symbols: dict[Address, str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def symbol(self, address: Address) -> str | None:
        if address not in self._symbols:
            self._symbols[address] = None
            if os.path.isfile(address.library):
                with suppress(Exception):
                    self._symbols[address] = self._binary(address.library).symbol(address.offset)
        return self._symbols[address]

    def lines(self, address: Address) -> Iterator[SourceLine]:
        """The line at `address`, then the line of each call that it was inlined through."""
        if os.path.isfile(address.library):
            with suppress(Exception):
                yield from self._binary(address.library).lines(address.offset)
