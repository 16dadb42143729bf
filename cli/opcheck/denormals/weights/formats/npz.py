""".npz: a zip archive of .npy files."""

import copy
import shutil
import zipfile
from pathlib import Path
from typing import IO

from opcheck.denormals import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats import npy, zips
from opcheck.denormals.weights.tensors import Entry, Stored, Unjudged


def _header(stream: IO[bytes], member: zipfile.ZipInfo) -> tuple[Stored | Unjudged, bytes]:
    name = member.filename.removesuffix(".npy")
    is_array = stream.read(len(npy.MAGIC)) == npy.MAGIC
    stream.seek(0)
    if not is_array and name == member.filename:
        return Unjudged(name, "a member that is no .npy array"), b""
    return npy.read_header(stream, name, member.file_size)


def scan(path: Path) -> list[Entry]:
    return zips.scan(path, _scan_archive)


def flush(path: Path, output: Path) -> None:
    zips.flush(path, output, _flush_archive)


def _scan_archive(path: Path) -> list[Entry]:
    entries: list[Entry] = []
    with inputs.open_archive(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith("/"):
                continue
            with archive.open(member) as stream:
                tensor, _ = _header(stream, member)
                if isinstance(tensor, Unjudged):
                    entries.append(tensor)
                    continue
                blocks = (block for block, _ in tensors.blocks(stream, tensor))
                entries += tensors.count(tensor.name, tensor.dtype, blocks)
                if extra := member.file_size - tensor.offset - tensor.size * tensor.dtype.itemsize:
                    reason = f"{extra:,} bytes lie beyond its shape"
                    entries.append(Unjudged(tensor.name, reason, known_limit=False))
    return entries


def _flush_archive(path: Path, output: Path) -> None:
    with inputs.open_archive(path) as archive, zipfile.ZipFile(output, "w") as flushed:
        flushed.comment = archive.comment
        for member in archive.infolist():
            with archive.open(member) as source, flushed.open(copy.copy(member), "w") as sink:
                tensor, header = _header(source, member)
                sink.write(header)
                if isinstance(tensor, Stored):
                    for block, raw in tensors.blocks(source, tensor):
                        tensors.flush(block)
                        sink.write(raw)
                shutil.copyfileobj(source, sink)
