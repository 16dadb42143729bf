"""Sends each file to the code for its format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from opcheck.denormals import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats import npy, npz, onnx, safetensors
from opcheck.denormals.weights.formats.flat import Flat
from opcheck.denormals.weights.formats.pytorch import Torch
from opcheck.denormals.weights.sources import Format, Source
from opcheck.denormals.weights.tensors import Entry


class _Reader(Protocol):
    def scan(self, path: Path, /) -> list[Entry]: ...
    def flush(self, path: Path, copy: Path, /) -> None: ...


_PLAIN: dict[Format, _Reader] = {
    Format.SAFETENSORS: Flat(safetensors.layout),
    Format.NPY: Flat(npy.layout),
    Format.NPZ: npz,
}


@dataclass(frozen=True)
class Scanned:
    source: Source
    entries: tuple[Entry, ...]
    data_files: frozenset[Path]
    """The other files that hold its values."""


def scan(source: Source, torch: Torch) -> Scanned:
    assert source.format is not None
    data_files: set[Path] = set()
    with inputs.reading():
        if source.format is Format.ONNX:
            entries, data_files = onnx.scan(source.path)
        elif source.format is Format.PYTORCH:
            entries = torch.scan(source.path)
        else:
            entries = _PLAIN[source.format].scan(source.path)
    return Scanned(source, tuple(tensors.with_distinct_names(entries)), frozenset(data_files))


def flush(source: Source, copy: Path, torch: Torch, *, alone: bool) -> None:
    """`alone`: the copy goes among other files, and not into a folder of its own."""
    assert source.format is not None
    if source.format is Format.ONNX:
        onnx.flush(source.path, copy, rename_data=alone)
    elif source.format is Format.PYTORCH:
        torch.flush(source.path, copy)
    else:
        _PLAIN[source.format].flush(source.path, copy)
