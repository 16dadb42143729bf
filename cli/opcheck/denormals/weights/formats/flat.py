"""Scans and flushes any format in which each tensor lies in the file as one run of bytes."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.tensors import Entry, Stored, Unjudged


@dataclass(frozen=True)
class Flat:
    layout: Callable[[IO[bytes], str], Iterable[Stored | Unjudged]]
    """Where a file's tensors lie, given the name for one that has none."""

    def scan(self, path: Path) -> list[Entry]:
        entries: list[Entry] = []
        with path.open("rb") as file:
            for tensor in self.layout(file, path.stem):
                entries += (
                    tensors.count_stored(file, tensor) if isinstance(tensor, Stored) else [tensor]
                )
        return entries

    def flush(self, path: Path, copy: Path) -> None:
        shutil.copyfile(path, copy)
        with copy.open("r+b") as file:
            for tensor in self.layout(file, path.stem):
                if isinstance(tensor, Stored):
                    tensors.flush_stored(file, tensor)
