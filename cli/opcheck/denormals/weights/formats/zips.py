"""Files of zip archives, which may hold several one after another, and other bytes too.

A zip reader sees only one archive and says nothing of the rest, so each is given to it alone.
"""

import io
import itertools
import mmap
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from opcheck.denormals import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.tensors import Entry
from opcheck.errors import OpcheckError

_END, _END_SIZE = b"PK\x05\x06", 22
_DESCRIPTOR, _HAS_DESCRIPTOR, _DESCRIPTOR_LIMIT = b"PK\x07\x08", 8, 24


@dataclass(frozen=True)
class _Piece:
    span: range
    expanded: int | None = None
    """The size of its members, or None if it is no archive."""


class _Head(io.FileIO):
    """A file as if it stopped at `end`."""

    end = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_END:
            return super().seek(self.end + offset)
        return super().seek(offset, whence)

    def read(self, size: int | None = -1, /) -> bytes:
        left = max(self.end - self.tell(), 0)
        return super().read(left if size is None or size < 0 else min(size, left))


def _refuse_gaps(content: mmap.mmap, members: list[zipfile.ZipInfo], directory: int) -> None:
    """Bytes between the members would be neither read nor copied."""
    spans = sorted((member.header_offset, member.compress_size) for member in members)
    for (start, size), (following, _) in itertools.pairwise([*spans, (directory, 0)]):
        names = sum(
            int.from_bytes(content[at : at + 2], "little") for at in (start + 26, start + 28)
        )
        if (gap := following - (start + 30 + names + size)) > _DESCRIPTOR_LIMIT:
            raise zipfile.BadZipFile(f"{gap:,} bytes in it belong to no member")


def _last_archive(file: _Head, content: mmap.mmap, stop: int) -> _Piece:
    if (mark := content.rfind(_END, 0, stop)) < 0:
        raise zipfile.BadZipFile("it has no zip directory")
    comment = int.from_bytes(content[mark + _END_SIZE - 2 : mark + _END_SIZE], "little")
    file.end = min(mark + _END_SIZE + comment, stop)
    try:
        with zipfile.ZipFile(file) as archive:
            members, directory = archive.infolist(), archive.start_dir
    except (NotImplementedError, ValueError) as error:
        raise zipfile.BadZipFile(error) from error
    start = min((member.header_offset for member in members), default=mark)
    if not 0 <= start <= mark:
        raise zipfile.BadZipFile("a member lies outside it")
    _refuse_gaps(content, members, directory)
    return _Piece(range(start, file.end), sum(member.file_size for member in members))


def _pieces(path: Path) -> list[_Piece]:
    """Every byte is in one piece. They are found last first, as a zip's directory is at its end."""
    pieces: list[_Piece] = []
    with _Head(path) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        stop = size = len(content)
        while stop:
            archive = _last_archive(file, content, stop)
            pieces += [_Piece(range(archive.span.stop, stop)), archive]
            stop = archive.span.start
    expanded = [piece.expanded for piece in pieces if piece.expanded is not None]
    limit = inputs.expansion_limit(size)
    if len(expanded) > 1 and sum(expanded) > limit:
        raise OpcheckError(f"its archives expand to {sum(expanded):,} bytes, over {limit:,}")
    return [piece for piece in reversed(pieces) if piece.span]


def append(path: Path, span: range, copy: Path) -> None:
    with path.open("rb") as source, copy.open("ab") as sink:
        sink.writelines(tensors.raw_blocks(source, span))


@contextmanager
def _alone(path: Path, span: range) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="opcheck-") as folder:
        append(path, span, archive := Path(folder, path.name))
        yield archive


def scan(path: Path, scan_archive: Callable[[Path], list[Entry]]) -> list[Entry]:
    if len(pieces := _pieces(path)) == 1:
        return scan_archive(path)
    entries: list[Entry] = []
    for piece in pieces:
        if piece.expanded is None:
            entries.append(tensors.unread(path.stem, piece.span))
        else:
            with _alone(path, piece.span) as archive:
                entries += scan_archive(archive)
    return entries


def flush(path: Path, copy: Path, flush_archive: Callable[[Path, Path], None]) -> None:
    if len(pieces := _pieces(path)) == 1:
        flush_archive(path, copy)
        return
    for piece in pieces:
        if piece.expanded is None:
            append(path, piece.span, copy)
            continue
        with _alone(path, piece.span) as archive:
            flush_archive(archive, flushed := archive.with_name(f"{archive.name}~"))
            append(flushed, range(flushed.stat().st_size), copy)


def mend_checksums(path: Path) -> None:
    """For an archive whose uncompressed members were changed in place."""
    with zipfile.ZipFile(path) as archive:
        members, entry = archive.infolist(), archive.start_dir
    with path.open("r+b") as file:

        def lengths(offset: int, count: int) -> int:
            file.seek(offset)
            return sum(int.from_bytes(file.read(2), "little") for _ in range(count))

        for member in members:
            start = member.header_offset + 30 + lengths(member.header_offset + 26, 2)
            checksum, local = 0, member.header_offset + 14
            for block in tensors.raw_blocks(file, range(start, start + member.file_size)):
                checksum = zlib.crc32(block, checksum)
            if member.flag_bits & _HAS_DESCRIPTOR:
                local = start + member.file_size + 4 * (file.read(4) == _DESCRIPTOR)
            for place in (local, entry + 16):
                file.seek(place)
                file.write(checksum.to_bytes(4, "little"))
            entry += 46 + lengths(entry + 28, 3)
