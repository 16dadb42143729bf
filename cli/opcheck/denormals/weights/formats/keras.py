""".keras: a zip archive of a model's configuration and its weights, in HDF5 or .npz files."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy as clone
from pathlib import Path

from opcheck import inputs
from opcheck.denormals.weights.formats import zips
from opcheck.denormals.weights.formats.hdf5 import Hdf5Reader
from opcheck.denormals.weights.formats.npz import NpzReader
from opcheck.denormals.weights.formats.reader import Reader
from opcheck.denormals.weights.tensors import TensorResult, Unjudged
from opcheck.errors import OpcheckError

_READERS: dict[str, type[Reader]] = {".h5": Hdf5Reader, ".npz": NpzReader}


@contextmanager
def _extracted(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[Path]:
    """HDF5 needs random access, which a compressed member does not give."""
    with tempfile.TemporaryDirectory(prefix="opcheck-") as folder:
        with archive.open(member) as source, Path(folder, "weights").open("wb") as sink:
            shutil.copyfileobj(source, sink)
        yield Path(folder, "weights")


class KerasReader(zips.ZipReader):
    name, suffixes = "Keras", (".keras",)

    def scan_archive(self, path: Path) -> Iterator[TensorResult]:
        with inputs.open_archive(path) as archive:
            if not any(Path(name).suffix in _READERS for name in archive.namelist()):
                raise OpcheckError("a Keras archive with no weights file in it")
            for member in archive.infolist():
                if reader := _READERS.get(Path(member.filename).suffix):
                    with _extracted(archive, member) as weights:
                        yield from reader(self.workers).scan(weights)
                elif not member.filename.endswith(("/", ".json", ".txt")):
                    yield Unjudged(member.filename, "not a Keras weights file", known_limit=True)

    def flush_archive(self, path: Path, copy: Path) -> None:
        with inputs.open_archive(path) as archive, zipfile.ZipFile(copy, "w") as flushed:
            flushed.comment = archive.comment
            for member in archive.infolist():
                with _extracted(archive, member) as content:
                    if reader := _READERS.get(Path(member.filename).suffix):
                        original, content = content, content.with_name("flushed")
                        reader(self.workers).flush(original, content)
                    with content.open("rb") as source, flushed.open(clone(member), "w") as sink:
                        shutil.copyfileobj(source, sink)
