"""PyTorch checkpoints, which the user's own torch opens in a worker, weights only."""

import re
import shutil
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opcheck.denormals import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats import zips
from opcheck.denormals.weights.tensors import Array, Count, Entry, Exempt, Unjudged
from opcheck.errors import OpcheckError
from opcheck.guest.channel import Message
from opcheck.process import Worker, WorkerLostError

MAP_ABOVE = 256 << 20
"""Larger files are mapped. Smaller ones are read, and then torch checks each record's size too."""

_DISTRIBUTED = ".distcp"
"""Archives one after another. The .metadata beside it has their offsets, which must not change."""
_RECORDS = (
    r"(data\.pkl|data/\w+|version|byteorder|\.format_version|\.storage_alignment"
    r"|\.data/(version|serialization_id))"
)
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

    def _replies(self, path: Path, **options: object) -> Iterator[Message]:
        worker = self._worker = self._worker or Worker("scans.checkpoints", python=self._python)
        try:
            reply = worker.ask({"path": str(path), **options}, timeout=self._timeout)
            while reply.body is not None:
                if "error" in reply.body:
                    raise OpcheckError(reply.body["error"])
                yield reply
                reply = worker.receive(timeout=self._timeout)
        except WorkerLostError:
            self._worker = None
            raise

    def scan(self, path: Path) -> list[Entry]:
        if _is_zip(path):
            return zips.scan(path, self._scan_archive)
        return list(_entries(path, self._replies(path, zip=False)))

    def flush(self, path: Path, copy: Path) -> None:
        if not _is_zip(path):
            for reply in self._replies(path, zip=False, copy=str(copy)):
                zips.append(path, range(*reply.body["unread"]), copy)
        elif path.suffix.lower() == _DISTRIBUTED:
            zips.flush(path, copy, self._flush_in_place)
        else:
            zips.flush(path, copy, self._flush_archive)

    def _scan_archive(self, path: Path) -> list[Entry]:
        members = _members(path)
        replies = self._replies(path, zip=True, map=_should_map(path, members))
        added = [Unjudged(m.filename, "a member that torch does not read") for m in _added(members)]
        return [*_entries(path, replies), *added]

    def _flush_archive(self, path: Path, copy: Path) -> None:
        list(self._replies(path, zip=True, map=_should_map(path, _members(path)), copy=str(copy)))
        _keep_additions(path, copy)

    def _flush_in_place(self, path: Path, copy: Path) -> None:
        if not _is_stored(_members(path)):
            raise OpcheckError(f"{path.name} is compressed, so its offsets cannot be kept")
        shutil.copyfile(path, copy)
        with zipfile.ZipFile(copy) as archive:
            orders = [archive.read(n) for n in archive.namelist() if n.endswith("/byteorder")]
        if orders not in ([], [sys.byteorder.encode()]):  # torch would swap it in place.
            raise OpcheckError(f"{path.name} is not in this machine's byte order")
        list(self._replies(copy, zip=True, in_place=True))
        zips.mend_checksums(copy)


def _entries(path: Path, replies: Iterator[Message]) -> Iterator[Entry]:
    for reply in replies:
        if "unread" in reply.body:
            yield tensors.unread(path.stem, range(*reply.body["unread"]))
            continue
        name, dtype = reply.body["name"] or path.stem, reply.body["dtype"]
        if "refused" in reply.body:
            yield Unjudged(name, reply.body["refused"], known_limit=False)
        elif "real" in reply.body:
            real, times = _REAL_TYPES[reply.body["real"]], reply.body["times"]
            (once,) = tensors.count(name, real, _blocks(replies, real))
            assert isinstance(once, Count)
            counts = {key: times * getattr(once, key) for key in ("size", "subnormal", "tiny")}
            yield replace(once, dtype=dtype, **counts)
        elif dtype.startswith(("int", "uint", "bool")):
            yield Exempt(name, dtype)
        else:
            yield tensors.not_judged(name, dtype)


def _blocks(replies: Iterator[Message], dtype: np.dtype[Any]) -> Iterator[Array]:
    while (reply := next(replies)).blobs:
        yield np.frombuffer(reply.blobs[0], dtype)


def _is_zip(path: Path) -> bool:
    return inputs.first_bytes(path).startswith(b"PK")


def _members(path: Path) -> list[zipfile.ZipInfo]:
    with inputs.open_archive(path) as archive:
        members = archive.infolist()
    if not members:
        raise OpcheckError("not a PyTorch checkpoint: it holds an empty zip archive")
    if any(member.filename.partition("/")[2] == "constants.pkl" for member in members):
        raise OpcheckError("a TorchScript archive, which holds code: save its state_dict instead")
    return members


def _is_stored(members: list[zipfile.ZipInfo]) -> bool:
    return all(member.compress_type == zipfile.ZIP_STORED for member in members)


def _should_map(path: Path, members: list[zipfile.ZipInfo]) -> bool:
    # torch would map a compressed record as it is, without a word.
    return _is_stored(members) and path.stat().st_size > MAP_ABOVE


def _folder(members: list[zipfile.ZipInfo]) -> str:
    """torch reads only what lies in the first member's folder."""
    return members[0].filename.partition("/")[0] + "/"


def _added(members: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    own = re.compile(re.escape(_folder(members)) + _RECORDS)
    return [m for m in members if not m.is_dir() and not own.fullmatch(m.filename)]


def _keep_additions(path: Path, copy: Path) -> None:
    """torch.save knows nothing of what another tool put in the archive."""
    with zipfile.ZipFile(path) as old:
        if not (added := _added(old.infolist())) and not old.comment:
            return
        with zipfile.ZipFile(copy, "a") as new:
            new.comment = old.comment
            before, after = _folder(old.infolist()), _folder(new.infolist())
            for member in added:
                name = member.filename
                name = after + name.removeprefix(before) if name.startswith(before) else name
                with old.open(member) as source, new.open(name, "w", force_zip64=True) as sink:
                    shutil.copyfileobj(source, sink)
