"""PyTorch checkpoints, which the user's own torch opens in a worker, weights only."""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opcheck.denormals import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.tensors import Array, Count, Entry, Exempt, Unjudged
from opcheck.errors import OpcheckError
from opcheck.guest.channel import Message
from opcheck.process import Worker, WorkerLostError

LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
MAP_ABOVE = 256 << 20
"""Larger files are mapped. Smaller ones are read, and then torch checks each record's size too."""

_REAL_TYPES: dict[str, np.dtype[Any]] = {
    "bfloat16": tensors.BFLOAT16,
    **{name: np.dtype(name) for name in ("float16", "float32", "float64")},
}


class Torch:
    """One worker serves all the files of a run, since importing torch takes seconds."""

    def __init__(self, python: str, timeout: float) -> None:
        self._python = python
        self._timeout = timeout
        self._worker: Worker | None = None

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _replies(self, path: Path, copy: Path | None = None) -> Iterator[Message]:
        request = {"path": str(path), "copy": copy and str(copy), **_options(path)}
        worker = self._worker = self._worker or Worker("scans.checkpoints", python=self._python)
        try:
            reply = worker.ask(request, timeout=self._timeout)
            while reply.body is not None:
                if "error" in reply.body:
                    raise OpcheckError(reply.body["error"])
                yield reply
                reply = worker.receive(timeout=self._timeout)
        except WorkerLostError:
            self._worker = None
            raise

    def scan(self, path: Path) -> list[Entry]:
        entries: list[Entry] = []
        replies = self._replies(path)
        for reply in replies:
            name, dtype = reply.body["name"] or path.stem, reply.body["dtype"]
            if "refused" in reply.body:
                entries.append(Unjudged(name, reply.body["refused"], known_limit=False))
            elif "real" in reply.body:
                real, times = _REAL_TYPES[reply.body["real"]], reply.body["times"]
                (once,) = tensors.count(name, real, _blocks(replies, real))
                assert isinstance(once, Count)
                counts = {key: times * getattr(once, key) for key in ("size", "subnormal", "tiny")}
                entries.append(replace(once, dtype=dtype, **counts))
            elif dtype.startswith(("int", "uint", "bool")):
                entries.append(Exempt(name, dtype))
            else:
                entries.append(tensors.not_judged(name, dtype))
        return entries

    def flush(self, path: Path, copy: Path) -> None:
        list(self._replies(path, copy))


def _blocks(replies: Iterator[Message], dtype: np.dtype[Any]) -> Iterator[Array]:
    while (reply := next(replies)).blobs:
        yield np.frombuffer(reply.blobs[0], dtype)


def _options(path: Path) -> dict[str, bool]:
    if not inputs.first_bytes(path).startswith(b"PK"):
        return {"zip": False, "map": False}
    with inputs.open_archive(path) as archive:
        members = archive.infolist()
    if any(member.filename.partition("/")[2] == "constants.pkl" for member in members):
        raise OpcheckError("a TorchScript archive, which holds code: save its state_dict instead")
    # torch would map a compressed record as it is, without a word.
    stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
    return {"zip": True, "map": stored and path.stat().st_size > MAP_ABOVE}
