"""A shared library as the dynamic loader sees it, so that stripping changes nothing."""

import functools
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from opcheck.errors import OpcheckError

_DYNAMIC = np.dtype([("tag", "<i8"), ("value", "<u8")])
_RELA = np.dtype([("offset", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_SYMBOL = np.dtype("<u4, u1, u1, <u2, <u8, <u8")
_SYMBOL.names = ("name", "info", "other", "section", "value", "size")

_NEEDED, _PLTRELSZ, _HASH, _STRTAB, _SYMTAB, _RELA_AT, _RELASZ = 1, 2, 4, 5, 6, 7, 8
_STRSZ, _INIT, _SONAME, _RPATH, _JMPREL, _INIT_ARRAY, _INIT_ARRAYSZ = 10, 12, 14, 15, 23, 25, 27
_RUNPATH, _RELRSZ, _RELR, _GNU_HASH, _FLAGS_1 = 29, 35, 36, 0x6FFFFEF5, 0x6FFFFFFB
_ANDROID_PACKED = (0x6000000F, 0x60000011, 0x6FFFE000)
_EXECUTABLE_SECTION = 4
_PIE = 0x08000000
_RELATIVE = (8, 1027)  # R_X86_64_RELATIVE, R_AARCH64_RELATIVE
_SYMBOLIC = (1, 6, 7, 257, 1025, 1026)  # The 64-bit, GLOB_DAT and JUMP_SLOT types of both.
_FUNCTION, _IFUNC = 2, 10
_MACHINES = {"EM_X86_64": "x86-64", "EM_AARCH64": "AArch64"}
_SORTED_TABLE = b"\x01\x1b\x03\x3b"  # The one encoding of .eh_frame_hdr that linkers write.


class NotCoveredError(OpcheckError):
    """A sound file of a kind that the static scan does not read."""


class NotALibraryError(NotCoveredError):
    """A program, an object file or detached debug data."""


@dataclass(frozen=True)
class Segment:
    address: int
    size: int
    offset: int
    stored: int
    """How many of its bytes the file holds. The rest are zero."""
    executable: bool
    writable: bool


@dataclass(frozen=True)
class Pointer:
    """What the loader writes into a word: an address in this file, or another file's symbol."""

    address: int | None
    symbol: str | None = None


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except OpcheckError:
        raise
    except Exception as error:  # pyelftools lets many kinds of error out.
        raise OpcheckError(f"a truncated or damaged ELF file: {error}") from error


class Image:
    """Addresses are the file's own, as if it were loaded at 0."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file, _parsing():
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._elf = ELFFile(cast(IO[bytes], self._data))
            self._read_headers()

    def _read_headers(self) -> None:
        elf = self._elf
        if elf["e_type"] != "ET_DYN":
            raise NotALibraryError("a program or object file, not a shared library")
        if elf["e_machine"] not in _MACHINES or elf.elfclass != 64 or not elf.little_endian:
            machine = str(elf["e_machine"]).removeprefix("EM_")
            order = "" if elf.little_endian else " big-endian"
            raise NotCoveredError(f"{elf.elfclass}-bit{order} ELF for {machine}")
        self.machine = _MACHINES[elf["e_machine"]]
        # Not iter_segments, which needs the section headers that the loader does without.
        headers = [
            elf.structs.Elf_Phdr.parse(self._data[start : start + 56])
            for start in range(elf["e_phoff"], elf["e_phoff"] + 56 * elf["e_phnum"], 56)
        ]
        self._headers = {header.p_type: header for header in headers}
        self.segments = [
            Segment(h.p_vaddr, h.p_memsz, h.p_offset, h.p_filesz, h.p_flags & 1, h.p_flags & 2)
            for h in headers
            if h.p_type == "PT_LOAD"
        ]
        needed = max((s.offset + s.stored for s in self.segments if s.stored), default=0)
        if needed > len(self._data):
            raise OpcheckError(
                f"truncated: its headers need {needed:,} bytes, and it has {len(self._data):,}"
            )
        dynamic = self._headers.get("PT_DYNAMIC")
        if dynamic is None:
            raise OpcheckError("a damaged ELF file: it has no dynamic segment")
        if dynamic.p_filesz == 0:
            raise NotALibraryError("debug data, not a shared library")
        entries = self._table(dynamic.p_vaddr, dynamic.p_filesz, _DYNAMIC).tolist()
        entries = entries[: [tag for tag, _ in entries].index(0)]
        self._tags: dict[int, int] = dict(entries)
        if self._tags.get(_FLAGS_1, 0) & _PIE:
            raise NotALibraryError("a program, not a shared library")
        if any(tag in self._tags for tag in _ANDROID_PACKED):
            raise NotCoveredError("ELF with Android's packed relocations")
        self._strings = self._tagged(_STRTAB, _STRSZ, np.dtype("u1")).tobytes()
        self.needed = [self._string(value) for tag, value in entries if tag == _NEEDED]
        self.soname = self._string(self._tags[_SONAME]) if _SONAME in self._tags else None
        search = self._tags.get(_RUNPATH, self._tags.get(_RPATH))
        self.search_path = self._string(search).split(":") if search is not None else []

    def segment(self, address: int) -> Segment | None:
        for segment in self.segments:
            if 0 <= address - segment.address < segment.size:
                return segment
        return None

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` stored bytes, as far as the end of their segment."""
        segment = self.segment(address)
        if segment is None:
            return b""
        start = segment.offset + address - segment.address
        return self._data[start : min(start + size, segment.offset + segment.stored)]

    def word(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def is_constant(self, address: int) -> bool:
        segment, relro = self.segment(address), self._headers.get("PT_GNU_RELRO")
        if relro is not None and 0 <= address - relro.p_vaddr < relro.p_memsz:
            return True
        return segment is not None and not segment.writable

    def _table(self, address: int, size: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        if size == 0:
            return np.empty(0, dtype)
        segment = self.segment(address)
        if segment is None or address + size > segment.address + segment.stored:
            raise OpcheckError(f"a damaged ELF file: the table at {address:#x} lies outside it")
        start = segment.offset + address - segment.address
        return np.frombuffer(self._data, dtype, size // dtype.itemsize, start)

    def _tagged(self, where: int, size: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        return self._table(self._tags.get(where, 0), self._tags.get(size, 0), dtype)

    def _string(self, offset: int) -> str:
        return self._strings[offset : self._strings.find(0, offset)].decode(errors="replace")

    def constructors(self) -> list[Pointer]:
        """What the loader calls, in order."""
        found = [Pointer(self._tags[_INIT])] if _INIT in self._tags else []
        start = self._tags.get(_INIT_ARRAY, 0)
        for index, stored in enumerate(self._tagged(_INIT_ARRAY, _INIT_ARRAYSZ, np.dtype("<i8"))):
            if pointer := self.pointer(start + 8 * index):
                found.append(pointer)
            elif stored not in (0, -1):
                raise OpcheckError(f"a damaged ELF file: constructor {index} is not relocated")
        return found

    def legacy_constructors(self) -> list[Pointer]:
        """The entries of .ctors, which old toolchains call from a loop in _init."""
        header = self._sections.get(".ctors")
        table = self._table(header.sh_addr, header.sh_size, np.dtype("<i8")) if header else ()
        pointers = (self.pointer(header.sh_addr + 8 * i) for i in range(len(table)) if header)
        return [pointer for pointer in pointers if pointer][::-1]

    @functools.cached_property
    def _relocations(self) -> tuple[NDArray[Any], NDArray[Any]]:
        tables = [self._tagged(_RELA_AT, _RELASZ, _RELA), self._tagged(_JMPREL, _PLTRELSZ, _RELA)]
        table = np.concatenate(tables)
        table = table[np.argsort(table["offset"], kind="stable")]
        return table["offset"].astype(np.int64), table

    @functools.cached_property
    def _packed_relocations(self) -> set[int]:
        """RELR: an even entry is an address, an odd one a bitmap of the next 63 words."""
        found, address = set[int](), 0
        for entry in self._tagged(_RELR, _RELRSZ, np.dtype("<u8")).tolist():
            if entry & 1:
                found.update(address + 8 * bit for bit in range(63) if entry >> bit & 2)
                address += 8 * 63
            else:
                found.add(entry)
                address = entry + 8
        return found

    def pointer(self, address: int) -> Pointer | None:
        """The relocation of the word at `address`, if it has one."""
        offsets, table = self._relocations
        index = offsets.searchsorted(address)
        if index == len(offsets) or offsets[index] != address:
            return Pointer(self.word(address)) if address in self._packed_relocations else None
        _, kind, number, addend = table[index].item()
        if kind in _RELATIVE:
            return Pointer(addend)
        if kind not in _SYMBOLIC:
            return Pointer(None)
        where = self._tags.get(_SYMTAB, 0) + number * _SYMBOL.itemsize
        name, info, _, section, value, _ = self._table(where, _SYMBOL.itemsize, _SYMBOL)[0].item()
        defined = section != 0 and info & 15 != _IFUNC
        return Pointer(value + addend if defined else None, self._string(name))

    def _symbol_count(self) -> int:
        if _HASH in self._tags:
            return self.word(self._tags[_HASH] + 4, 4)
        if _GNU_HASH not in self._tags:
            return 0
        start = self._tags[_GNU_HASH]
        buckets, first, bloom, _ = self._table(start, 16, np.dtype("<u4")).tolist()
        start += 16 + 8 * bloom
        last = int(self._table(start, 4 * buckets, np.dtype("<u4")).max(initial=0))
        if last < first:
            return int(first)
        while self._table(start + 4 * (buckets + last - first), 4, np.dtype("<u4"))[0] & 1 == 0:
            last += 1
        return last + 1

    @functools.cached_property
    def exports(self) -> dict[str, int]:
        """The functions that other files can call."""
        size = self._symbol_count() * _SYMBOL.itemsize
        table = self._table(self._tags.get(_SYMTAB, 0), size, _SYMBOL)
        table = table[(table["section"] != 0) & (table["info"] & 15 == _FUNCTION)]
        names = map(self._string, table["name"].tolist())
        return dict(zip(names, table["value"].tolist(), strict=True))

    def module_initializer(self) -> int | None:
        """The function that Python calls on importing this file as an extension module."""
        name = "PyInit_" + self.path.name.partition(".")[0]
        return self.exports.get(name) if self.mentions(name) else None

    @functools.cached_property
    def _unwind_table(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        header = self._headers.get("PT_GNU_EH_FRAME")
        if header is None or self.read(header.p_vaddr, 4) != _SORTED_TABLE:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        size = 8 * self.word(header.p_vaddr + 8, 4)
        table = self._table(header.p_vaddr + 12, size, np.dtype("<i4")).astype(np.int64)
        return table[::2] + header.p_vaddr, table[1::2] + header.p_vaddr

    @functools.cached_property
    def _code(self) -> list[range]:
        """Many linkers put constants in the executable segment. Sections tell the two apart."""
        spans = [range(s.address, s.address + s.stored) for s in self.segments if s.executable]
        marked = [h for h in self._sections.values() if h.sh_flags & _EXECUTABLE_SECTION]
        if not marked:
            return spans
        low, high = min(h.sh_addr for h in marked), max(h.sh_addr + h.sh_size for h in marked)
        return [range(max(span.start, low), min(span.stop, high)) for span in spans]

    def code_around(self, address: int) -> range:
        return next((span for span in self._code if address in span), range(0))

    def find_in_code(self, pattern: re.Pattern[bytes]) -> Iterator[int]:
        for span in self._code:
            if segment := self.segment(span.start):
                slide = segment.offset - segment.address
                for match in pattern.finditer(self._data, span.start + slide, span.stop + slide):
                    yield match.start() - slide

    def mentions(self, symbol: str) -> bool:
        return symbol.encode(errors="replace") + b"\0" in self._strings

    def extent(self, address: int) -> tuple[range, bool]:
        """The function around `address`, and True; or the gap between known ones, and False."""
        if not (code := self.code_around(address)):
            return code, False
        starts, records = self._unwind_table
        index = int(starts.searchsorted(address, side="right"))
        low, high = code.start, code.stop
        if index > 0:
            start = int(starts[index - 1])
            end = start + self.word(int(records[index - 1]) + 12, 4)
            if address < end:
                return range(start, end), True
            low = max(low, end)
        return range(low, min(high, int(starts[index])) if index < len(starts) else high), False

    @functools.cached_property
    def _sections(self) -> dict[str, Any]:
        """Sections are optional extras: a file whose section table is gone still loads."""
        try:
            with _parsing():
                return {section.name: section.header for section in self._elf.iter_sections()}
        except OpcheckError:
            return {}

    def _section_bytes(self, name: str) -> bytes:
        if (section := self._sections.get(name)) is None:
            return b""
        return self._data[section["sh_offset"] : section["sh_offset"] + section["sh_size"]]

    def function_name(self, address: int) -> str | None:
        symbols, names = self._section_bytes(".symtab"), self._section_bytes(".strtab")
        table = np.frombuffer(symbols, _SYMBOL, len(symbols) // _SYMBOL.itemsize)
        for start in table["name"][(table["value"] == address) & (table["info"] & 15 == _FUNCTION)]:
            return names[start : names.find(0, start)].decode(errors="replace")
        return next((name for name, value in self.exports.items() if value == address), None)

    def compilers(self) -> list[str]:
        notes = self._section_bytes(".comment").decode(errors="replace").split("\0")
        return [note for note in dict.fromkeys(notes) if "GCC" in note or "clang" in note]
