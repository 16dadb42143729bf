"""HDF5, in which Keras stores its weights.

h5py runs in a worker, because the HDF5 library can crash or hang on a damaged file.
"""

import importlib.util
import itertools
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
    name, suffixes, magic = "HDF5", (".h5", ".hdf5"), (b"\x89HDF\r\n\x1a\n",)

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


def _is_partly_written(dataset: Any) -> bool:
    if not dataset.chunks:
        return not dataset.id.get_storage_size()
    across = (math.ceil(n / step) for n, step in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() < math.prod(across))


def _tile(dataset: Any) -> list[int]:
    """The shape of one read: as many whole chunks as fit in a block. Only filters force more."""
    limit, tile = tensors.BLOCK_BYTES // dataset.dtype.itemsize, list(dataset.chunks or ())
    if not tile or (math.prod(tile) > limit and not dataset.id.get_create_plist().get_nfilters()):
        tile = [1] * dataset.ndim
    for axis in reversed(range(dataset.ndim)):
        tile[axis] = min(tile[axis] * max(limit // math.prod(tile), 1), dataset.shape[axis])
    return tile


def _regions(dataset: Any) -> Iterator[Region]:
    """Cover the stored values in bounded pieces. A dataset may declare far more than it stores."""
    corners: list[tuple[int, ...]] = []
    tile = dataset.chunks
    if dataset.size and not _is_partly_written(dataset):
        tile = _tile(dataset)
        corners += itertools.product(*map(range, itertools.repeat(0), dataset.shape, tile))
    elif tile:
        dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
    for corner in corners:
        yield tuple(slice(at, at + length) for at, length in zip(corner, tile, strict=True))


def _fills_with_subnormals(dataset: Any) -> bool:
    """Whether it has unwritten parts that read as a subnormal value."""
    is_plain = dataset.size and dataset.dtype.kind in "fc"
    return is_plain and _is_partly_written(dataset) and tensors.flush(np.array(dataset.fillvalue))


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
        if _fills_with_subnormals(dataset):
            return [Unjudged(name, "its unwritten parts read as its fill value, a subnormal")]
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
