"""Files that hold one zip archive, or several in a row, perhaps with other bytes after them.

zipfile and torch see only one archive and ignore the rest, so each archive is given to them alone.
"""

import mmap
import tempfile
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from opcheck import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats.reader import Reader
from opcheck.denormals.weights.tensors import TensorResult
from opcheck.errors import OpcheckError

_END, _END_SIZE = b"PK\x05\x06", 22
_DESCRIPTOR, _HAS_DESCRIPTOR, _DESCRIPTOR_LIMIT = b"PK\x07\x08", 8, 24


def first_member(head: bytes) -> bytes:
    """The name of the first member of an archive that starts with `head`. Empty if it is no zip."""
    length = int.from_bytes(head[26:28], "little") if head.startswith(b"PK\x03\x04") else 0
    return head[30 : 30 + length]


def _integer(content: mmap.mmap, offset: int) -> int:
    return int.from_bytes(content[offset : offset + 2], "little")


def _data_offset(content: mmap.mmap, member: zipfile.ZipInfo) -> int:
    """A member's data follows its 30-byte local header, its name and its extra field."""
    header = member.header_offset
    return header + 30 + _integer(content, header + 26) + _integer(content, header + 28)


def _last_archive(file: IO[bytes], content: mmap.mmap, stop: int) -> tuple[range, int]:
    """The span of the last archive before `stop`, and the size of its members when expanded."""
    if (mark := content.rfind(_END, 0, stop)) < 0:
        raise zipfile.BadZipFile("it has no zip directory")
    end = min(mark + _END_SIZE + _integer(content, mark + _END_SIZE - 2), stop)
    prefix = mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ)
    with prefix, inputs.parse_zip(cast(IO[bytes], prefix)) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.header_offset)
        starts = [*(member.header_offset for member in members), archive.start_dir]
    if not 0 <= starts[0] <= mark:
        raise zipfile.BadZipFile("a member lies outside it")
    for member, following in zip(members, starts[1:], strict=True):
        # Bytes between members would be neither scanned nor copied.
        gap = following - _data_offset(content, member) - member.compress_size
        if gap > _DESCRIPTOR_LIMIT:
            raise zipfile.BadZipFile(f"{gap:,} bytes in it belong to no member")
    return range(starts[0], end), sum(member.file_size for member in members)


def _pieces(path: Path) -> Iterator[Path | range]:
    """Each archive as a file of its own, and the span of any other bytes, in file order."""
    pieces: list[tuple[range, bool]] = []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        stop, size, expanded = len(content), len(content), 0
        while stop:  # Backwards, because a zip's directory is at its end.
            span, members_size = _last_archive(file, content, stop)
            pieces += [(range(span.stop, stop), False), (span, True)]
            stop, expanded = span.start, expanded + members_size
    if len(pieces) > 2 and expanded > (limit := inputs.expansion_limit(size)):
        raise OpcheckError(f"its archives expand to {expanded:,} bytes, over {limit:,}")
    for span, is_archive in reversed(pieces):
        if is_archive and len(span) == size:
            yield path
        elif is_archive:
            with tempfile.TemporaryDirectory(prefix="opcheck-") as folder:
                _append(path, span, Path(folder, path.name))
                yield Path(folder, path.name)
        elif span:
            yield span


def _append(path: Path, span: range, copy: Path) -> None:
    with path.open("rb") as source, copy.open("ab") as sink:
        sink.writelines(tensors.raw_blocks(source, span))


class ZipReader(Reader):
    @abstractmethod
    def scan_archive(self, path: Path) -> Iterator[TensorResult]: ...

    @abstractmethod
    def flush_archive(self, path: Path, copy: Path) -> None: ...

    def scan(self, path: Path) -> Iterator[TensorResult]:
        for piece in _pieces(path):
            if isinstance(piece, range):
                yield tensors.unread(path.stem, piece)
            else:
                yield from self.scan_archive(piece)

    def flush(self, path: Path, copy: Path) -> None:
        for piece in _pieces(path):
            if isinstance(piece, range):
                _append(path, piece, copy)
            elif piece == path:
                self.flush_archive(path, copy)
            else:
                self.flush_archive(piece, flushed := piece.with_name(f"{piece.name}~"))
                _append(flushed, range(flushed.stat().st_size), copy)


def update_checksums(path: Path) -> None:
    """Recompute the CRCs of an archive whose uncompressed members were changed in place."""
    with zipfile.ZipFile(path) as archive:
        members, entry = archive.infolist(), archive.start_dir
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for member in members:
            start, local = _data_offset(content, member), member.header_offset + 14
            end = start + member.file_size
            checksum = zlib.crc32(memoryview(content)[start:end]).to_bytes(4, "little")
            if member.flag_bits & _HAS_DESCRIPTOR:
                local = end + 4 * (content[end : end + 4] == _DESCRIPTOR)
            content[local : local + 4] = content[entry + 16 : entry + 20] = checksum
            entry += 46 + sum(_integer(content, entry + field) for field in (28, 30, 32))
