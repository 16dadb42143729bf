"""Finds the libraries in files, folders and wheels."""

import gc
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from opcheck import inputs
from opcheck.denormals.libs import packages
from opcheck.denormals.libs.elf import NotCoveredError
from opcheck.errors import OpcheckError
from opcheck.report import Key, Unchecked, display_path

_ELF = b"\x7fELF"
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")
_OTHER_FORMATS = {
    "a Mach-O file, for macOS": _MACH_O,
    "a PE file, for Windows": (b"MZ",),
    "a WebAssembly file": (b"\0asm",),
    "a static archive, which is linked and never loaded": (b"!<arch>\n",),
}
_LIBRARY_NAME = re.compile(r"\.(so(\.\d\w*)*|dylib|dll|pyd|node|whl)$", re.IGNORECASE)
_NEVER_LIBRARIES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".c", ".txt", ".json")
_SKIPPED = (".git", "__pycache__")
_OWN_LIBRARIES = (("opcheck", "libopcheck_flush.so"), ("opcheck", "libopcheck_preload.so"))
"""Setting the mode is their job, and only LD_PRELOAD loads them."""
_LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP|OUTPUT_FORMAT)\s*\(|GNU ld script")
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_METADATA_BYTES = 1 << 16


@dataclass(frozen=True)
class LibraryFile:
    path: Path
    label: Key
    claimed: bool
    """Whether the user named it or it has a library's suffix, so that skipping it is reported."""
    is_wheel: bool = False
    package: packages.Package | None = None


@dataclass
class Listing:
    """The libraries to scan, and the files that could not be scanned."""

    sources: list[LibraryFile] = field(default_factory=list)
    limits: list[tuple[str, str]] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)

    @contextmanager
    def accounting_for(self, label: Key) -> Iterator[None]:
        try:
            yield
        except NotCoveredError as error:
            self.limits.append((str(label), str(error)))
        except OpcheckError as error:
            self.unchecked.append(Unchecked(label, str(error)))

    def add(self, path: Path, label: Key, *, claimed: bool) -> None:
        with self.accounting_for(label):
            if not claimed and not _starts_as_elf(path):
                return
            head = inputs.first_bytes(path)
            if not head.startswith((_ELF, b"PK")):
                raise _refusal(head, path)
            self.sources.append(LibraryFile(path, label, claimed, is_wheel=head.startswith(b"PK")))

    def refuse(self, path: Path, reason: str) -> None:
        self.unchecked.append(Unchecked(display_path(path), reason))


def _starts_as_elf(path: Path) -> bool:
    try:
        return inputs.first_bytes(path).startswith(_ELF)
    except inputs.ForbiddenError as error:
        raise NotCoveredError(f"{error}; its name is not a library's") from error
    except OpcheckError:
        return False


def _refusal(head: bytes, path: Path) -> OpcheckError:
    for reason, signatures in _OTHER_FORMATS.items():
        if head.startswith(signatures):
            return NotCoveredError(reason)
    if _LINKER_SCRIPT.search(head):
        return NotCoveredError("a linker script, not a library")
    if path.suffix.lower() == ".whl":
        return OpcheckError("not a wheel: it is no zip archive")
    return OpcheckError("not a shared library, a wheel or a folder")


def find(paths: Sequence[Path]) -> Listing:
    listing = Listing()
    for path in paths:
        if not os.path.isdir(path):
            listing.add(path, Key(file=display_path(path)), claimed=True)
            continue
        for file in inputs.walk(path, listing.refuse, lambda folder: folder.name in _SKIPPED):
            if not file.name.endswith(_NEVER_LIBRARIES) and file.parts[-2:] not in _OWN_LIBRARIES:
                # A dangling link, such as libcuda.so.1 on a machine without it, is never loaded.
                claimed = bool(_LIBRARY_NAME.search(file.name)) and os.path.exists(file)
                listing.add(file, Key(file=display_path(file)), claimed=claimed)
    return listing


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, root: str) -> Path | None:
    """Extract a member if it is a library. It keeps its relative path, so run paths work."""
    with inputs.reading():
        with archive.open(member) as source:
            if source.read(len(_ELF)) != _ELF and not _LIBRARY_NAME.search(member.filename):
                return None
        if not inputs.stays_inside(member.filename) or ".." in member.filename.split("/"):
            raise OpcheckError("its path leads outside the wheel")
        try:
            return Path(archive.extract(member, root))
        except OSError as error:
            raise OpcheckError(f"cannot unpack it to the temp folder: {error.strerror}") from error


@contextmanager
def unpacked(wheel: LibraryFile, outer: Listing) -> Iterator[Listing]:
    """The libraries of a wheel, in a temporary folder. What cannot be read goes to `outer`."""
    listing, package = Listing([], outer.limits, outer.unchecked), None
    with inputs.open_archive(wheel.path) as archive, tempfile.TemporaryDirectory() as root:
        for member in archive.infolist():
            label = Key(file=wheel.label.file, member=member.filename)
            with listing.accounting_for(label):
                if _METADATA.fullmatch(member.filename):
                    with inputs.reading(), archive.open(member) as metadata:
                        package = packages.parse_metadata(metadata.read(_METADATA_BYTES))
                elif member.filename.endswith(("/", *_NEVER_LIBRARIES)):
                    continue
                elif path := _extract(archive, member, root):
                    listing.add(path, label, claimed=bool(_LIBRARY_NAME.search(path.name)))
        nested = [source for source in listing.sources if source.is_wheel]
        listing.limits += [(str(source.label), "an archive in an archive") for source in nested]
        listing.sources = [replace(s, package=package) for s in listing.sources if not s.is_wheel]
        yield listing
        if sys.platform == "win32":  # It cannot delete a library that is still memory-mapped.
            gc.collect()
