""".npz: a zip archive of .npy files."""

import shutil
import zipfile
from collections.abc import Iterator
from copy import copy as clone
from pathlib import Path
from typing import IO

from opcheck import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats import npy, zips
from opcheck.denormals.weights.tensors import Stored, TensorResult, Unjudged


def _header(stream: IO[bytes], member: zipfile.ZipInfo) -> Stored | Unjudged:
    name = member.filename.removesuffix(".npy")
    is_array = stream.read(len(npy.MAGIC)) == npy.MAGIC
    stream.seek(0)
    if not is_array and name == member.filename:
        return Unjudged(name, "this member is not a .npy array", known_limit=True)
    return npy.read_header(stream, name, member.file_size)


class NpzReader(zips.ZipReader):
    name, suffixes = ".npz", (".npz",)

    @classmethod
    def recognises(cls, head: bytes, suffix: str) -> bool:
        return zips.first_member(head).endswith(b".npy")

    def scan_archive(self, path: Path) -> Iterator[TensorResult]:
        with inputs.open_archive(path) as archive:
            for member in (m for m in archive.infolist() if not m.filename.endswith("/")):
                with archive.open(member) as stream:
                    tensor = _header(stream, member)
                    if isinstance(tensor, Unjudged):
                        yield tensor
                        continue
                    yield from tensors.count_stored(stream, tensor)
                    if rest := range(tensor.end, member.file_size):
                        yield tensors.unread(tensor.name, rest)

    def flush_archive(self, path: Path, copy: Path) -> None:
        with inputs.open_archive(path) as archive, zipfile.ZipFile(copy, "w") as flushed:
            flushed.comment = archive.comment
            for member in archive.infolist():
                with archive.open(member) as source, flushed.open(clone(member), "w") as sink:
                    tensor = _header(source, member)
                    source.seek(0)
                    if isinstance(tensor, Stored):
                        sink.write(source.read(tensor.offset))
                        for block in tensors.blocks(source, tensor):
                            tensors.flush(block)
                            sink.write(block.tobytes())
                    shutil.copyfileobj(source, sink)
