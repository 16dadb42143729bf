"""PyTorch checkpoints. The user's own torch opens them in a worker, with weights_only=True."""

import re
import shutil
import sys
import zipfile
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import cast

import numpy as np

from opcheck import inputs
from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats import zips
from opcheck.denormals.weights.tensors import COUNTED, Count, TensorResult, Unjudged
from opcheck.errors import OpcheckError
from opcheck.guest.scans.checkpoints import LEGACY_MAGIC, CheckpointRequest, TensorHeader
from opcheck.process import require_linux

MAP_ABOVE = 256 << 20
"""Larger files are memory-mapped. Smaller ones are read, so torch checks each record's size."""
SHARED_SUFFIXES = (".bin", ".ckpt", ".tar", ".pkl", ".pickle")
"""Used by PyTorch checkpoints, but also by many other kinds of file."""

_WORKER = "scans.checkpoints"
_RECORDS = (
    r"(data\.pkl|data/\w+|version|byteorder|\.format_version|\.storage_alignment"
    r"|\.data/(version|serialization_id))"
)


class TorchReader(zips.ZipReader):
    name, suffixes = "PyTorch", (".pt", ".pth")

    @classmethod
    def recognises(cls, head: bytes, suffix: str) -> bool:
        if member := zips.first_member(head):
            # torch.save writes data.pkl first, and torch.jit.save the first tensor.
            return member.endswith((b"/data.pkl", b"/data/0")) or suffix in SHARED_SUFFIXES
        return head.startswith(b"\x80") and LEGACY_MAGIC in head[:32]

    def scan(self, path: Path) -> Iterator[TensorResult]:
        return super().scan(path) if _is_zip(path) else self._entries(CheckpointRequest(path))

    def flush(self, path: Path, copy: Path) -> None:
        if _is_zip(path):
            super().flush(path, copy)
        else:
            list(self.workers.replies(_WORKER, CheckpointRequest(path, copy=copy)))

    def scan_archive(self, path: Path) -> Iterator[TensorResult]:
        members = _members(path)
        yield from self._entries(CheckpointRequest(path, mapped=_should_map(path, members)))
        for member in _foreign(members):
            yield Unjudged(member.filename, "torch does not read this member", known_limit=True)

    def flush_archive(self, path: Path, copy: Path) -> None:
        members = _members(path)
        if path.suffix.lower() == ".distcp":
            # The .metadata file beside it records byte offsets, so nothing may move.
            require_linux("flushing a distributed checkpoint")
            _require_plain_records(path)
            shutil.copyfile(path, copy)
            list(self.workers.replies(_WORKER, CheckpointRequest(copy, in_place=True)))
            zips.update_checksums(copy)
        else:
            request = CheckpointRequest(path, mapped=_should_map(path, members), copy=copy)
            list(self.workers.replies(_WORKER, request))
            _copy_foreign_members(path, copy)

    def _entries(self, request: CheckpointRequest) -> Iterator[TensorResult]:
        replies, stem = self.workers.replies(_WORKER, request), request.path.stem
        for reply in replies:
            header = reply.decode(TensorHeader)
            name = header.name or stem
            if header.refusal:
                yield Unjudged(name, header.refusal)
            elif header.dtype in COUNTED:
                blobs = (block.blobs[0] for block in takewhile(lambda r: r.blobs, replies))
                yield _count(name, header, blobs)
            else:
                yield tensors.not_judged(name, header.dtype)


def _count(name: str, header: TensorHeader, blobs: Iterable[bytearray]) -> Count:
    real, times = COUNTED[header.dtype].real.to_numpy(), header.repeats
    once = cast(Count, tensors.count(name, real, (np.frombuffer(b, real) for b in blobs))[0])
    totals = times * once.size, times * once.subnormal, times * once.tiny
    return Count(name, header.dtype, *totals, once.only_subnormal)


def _is_zip(path: Path) -> bool:
    head = inputs.first_bytes(path)
    if not head.startswith((b"PK", b"\x80")):
        raise OpcheckError("not a PyTorch checkpoint: it is neither a zip archive nor a pickle")
    if head.startswith(b"\x80") and LEGACY_MAGIC not in head[:32]:
        raise OpcheckError(
            "a plain pickle, which torch.save did not write. If you trust it, load it with "
            "pickle.load, and save it with torch.save"
        )
    return head.startswith(b"PK")


def _members(path: Path) -> list[zipfile.ZipInfo]:
    with inputs.open_archive(path) as archive:
        members = archive.infolist()
    if not members:
        raise OpcheckError("not a PyTorch checkpoint: it holds an empty zip archive")
    if any(member.filename.partition("/")[2] == "constants.pkl" for member in members):
        raise OpcheckError(
            "a TorchScript archive, which holds code. If you trust it, convert it with "
            "torch.save(torch.jit.load(FILE).state_dict(), 'weights.pt')"
        )
    return members


def _is_uncompressed(members: list[zipfile.ZipInfo]) -> bool:
    return all(member.compress_type == zipfile.ZIP_STORED for member in members)


def _should_map(path: Path, members: list[zipfile.ZipInfo]) -> bool:
    # torch would silently map a compressed record's bytes as if they were values.
    return _is_uncompressed(members) and path.stat().st_size > MAP_ABOVE


def _require_plain_records(path: Path) -> None:
    """Flushing in place needs the stored bytes to be the values themselves."""
    with zipfile.ZipFile(path) as archive:
        if not _is_uncompressed(archive.infolist()):
            raise OpcheckError(f"{path.name} is compressed, so its offsets cannot be kept")
        orders = [archive.read(n) for n in archive.namelist() if n.endswith("/byteorder")]
    if orders not in ([], [sys.byteorder.encode()]):
        raise OpcheckError(f"{path.name} is not in this machine's byte order")


def _folder(members: list[zipfile.ZipInfo]) -> str:
    """torch reads only the members in the first member's folder."""
    return members[0].filename.partition("/")[0] + "/"


def _foreign(members: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    """The members that another tool added to the archive."""
    own = re.compile(re.escape(_folder(members)) + _RECORDS)
    return [m for m in members if not m.is_dir() and not own.fullmatch(m.filename)]


def _copy_foreign_members(path: Path, copy: Path) -> None:
    with zipfile.ZipFile(path) as old:
        if not (foreign := _foreign(old.infolist())) and not old.comment:
            return
        with zipfile.ZipFile(copy, "a") as new:
            new.comment = old.comment
            before, after = _folder(old.infolist()), _folder(new.infolist())
            for member in foreign:
                name = member.filename
                name = after + name.removeprefix(before) if name.startswith(before) else name
                with old.open(member) as source, new.open(name, "w", force_zip64=True) as sink:
                    shutil.copyfileobj(source, sink)
