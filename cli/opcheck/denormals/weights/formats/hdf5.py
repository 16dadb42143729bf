"""HDF5, in which Keras stores its weights.

h5py runs in a worker, because the HDF5 library can crash or hang on a damaged file.
"""

import importlib.util
import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats.reader import Reader
from opcheck.denormals.weights.tensors import Count, Exempt, TensorResult, Unjudged
from opcheck.errors import MissingExtraError, OpcheckError
from opcheck.guest.channel import Channel
from opcheck.guest.dtypes import FLOATS
from opcheck.kernels.arrays import Array

Region = tuple[slice, ...]


@dataclass(frozen=True)
class Hdf5Request:
    path: Path
    flush: bool = False
    """Flush `path` in place, instead of counting."""


class Hdf5Reader(Reader):
    name, suffixes = "HDF5", (".h5", ".hdf5")

    @staticmethod
    def recognises(head: bytes, suffix: str) -> bool:
        return head.startswith(b"\x89HDF\r\n\x1a\n")

    def scan(self, path: Path) -> Iterator[TensorResult]:
        if not importlib.util.find_spec("h5py"):
            raise MissingExtraError("reading HDF5 and Keras files", "weights")
        for message in self.workers.replies(__name__, Hdf5Request(path)):
            yield message.decode(Count | Exempt | Unjudged)  # type: ignore[arg-type]

    def flush(self, path: Path, copy: Path) -> None:
        shutil.copyfile(path, copy)
        list(self.workers.replies(__name__, Hdf5Request(copy, flush=True)))


def serve(channel: Channel) -> None:
    import h5py

    for message in channel:
        request = message.decode(Hdf5Request)
        try:
            with h5py.File(request.path, "r+" if request.flush else "r", locking=False) as file:
                for name, dataset in _datasets(file):
                    results = _count(name, dataset)
                    if request.flush and any(isinstance(r, Count) and r.subnormal for r in results):
                        _flush(name, dataset)
                    for result in results:
                        channel.send(result)
            channel.send(None)
        except OpcheckError as error:
            channel.send(str(error))
        except (OSError, RuntimeError, LookupError, ValueError, TypeError) as error:
            channel.send(f"a truncated or damaged HDF5 file: {error}")


def _datasets(file: Any) -> Iterator[tuple[str, Any]]:
    """Each dataset once. One whose values are in another file is never opened or written."""
    import h5py

    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda path, info: links.append((path, info.type)), info=True)
    seen = set()
    for path, kind in links:
        name = path.decode(errors="replace")
        elsewhere = Unjudged(name, "its values are in another file: scan that one")
        if kind == h5py.h5l.TYPE_EXTERNAL:
            yield name, elsewhere
        dataset = file[path] if kind == h5py.h5l.TYPE_HARD else None
        if isinstance(dataset, h5py.Dataset):
            address = h5py.h5o.get_info(dataset.id).addr
            if address not in seen:
                yield name, elsewhere if dataset.external or dataset.is_virtual else dataset
            seen.add(address)


def _dtype(dataset: Any) -> np.dtype[Any]:
    """HDF5 has no bfloat16, so Keras stores opaque bytes and names the type in an attribute."""
    is_bfloat16 = dataset.dtype.name == "void16" and str(dataset.attrs.get("dtype")) == "bfloat16"
    dtype: np.dtype[Any] = FLOATS["bfloat16"].to_numpy() if is_bfloat16 else dataset.dtype.base
    return dtype


def _regions(dataset: Any) -> Iterator[Region]:
    """Cover the stored values in bounded pieces. A dataset may declare far more than it stores."""
    if dataset.chunks:
        corners: list[tuple[int, ...]] = []
        dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
        for corner in corners:
            yield tuple(slice(at, at + n) for at, n in zip(corner, dataset.chunks, strict=True))
    elif dataset.id.get_storage_size():
        yield from _slabs(dataset.shape, max(tensors.BLOCK_BYTES // dataset.dtype.itemsize, 1))


def _slabs(shape: tuple[int, ...], limit: int) -> Iterator[Region]:
    """Split an array into contiguous regions of at most `limit` elements."""
    if math.prod(shape) <= limit:
        yield ()
        return
    rows = max(limit // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], rows):
        for rest in _slabs(shape[1:], limit):
            yield slice(start, start + rows), *rest


def _read(dataset: Any, region: Region) -> Array:
    return np.asarray(dataset[region or ...]).view(_dtype(dataset))


def _count(name: str, dataset: Any) -> list[TensorResult]:
    import h5py

    if isinstance(dataset, Unjudged):
        return [dataset]
    try:
        if h5py.check_string_dtype(dataset.dtype) or h5py.check_ref_dtype(dataset.dtype):
            return [Exempt(name)]
        if h5py.check_vlen_dtype(dataset.dtype) is not None:
            return [tensors.not_judged(name, "variable-length")]
        blocks = (_read(dataset, region) for region in _regions(dataset))
        return tensors.count(name, _dtype(dataset), blocks)
    except (OSError, TypeError) as error:
        cause = "h5py cannot read it, as it is damaged or needs a compression plugin"
        return [Unjudged(name, f"{cause}: {error}")]


def _flush(name: str, dataset: Any) -> None:
    for region in _regions(dataset):
        if tensors.flush(block := _read(dataset, region)):
            if dataset.scaleoffset is not None:
                raise OpcheckError(f"rewriting {name} would change it: its compression is lossy")
            dataset[region or ...] = block.view(dataset.dtype.base)
