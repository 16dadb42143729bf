"""Finds the checkpoints in files, folders and shard indexes, and identifies their formats."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from opcheck import inputs
from opcheck.denormals.weights.formats import BY_SUFFIX, READABLE, READERS, unsupported
from opcheck.denormals.weights.formats.pytorch import SHARED_SUFFIXES
from opcheck.denormals.weights.formats.reader import Reader
from opcheck.denormals.weights.tensors import TensorResult
from opcheck.errors import OpcheckError

INDEX_LIMIT = 100_000_000
T = TypeVar("T")

_LIKELY_WEIGHTS = (*BY_SUFFIX, *SHARED_SUFFIXES)
_INDEX = re.compile(r"(\.\w+)?\.index(\.\w+)?\.json$")
"""Such as model.safetensors.index.fp16.json. The first group is the suffix of the shards."""
_TRAINER_SETTINGS = "training_args.bin"
"""transformers saves this object beside each checkpoint."""
_NOT_WEIGHTS = re.compile(
    r"\.(png|jpe?g|gif|webp|bmp|ico|wav|mp3|flac|ogg|mp4|webm|pdf|pyc|DS_Store|metadata)$",
    re.IGNORECASE,
)
""".metadata is the index of a distributed checkpoint."""
_BINARY = re.compile(rb"[\x00-\x08]")
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


@dataclass(frozen=True)
class WeightsFile:
    """A file that was named or found, whether or not it is a checkpoint, or a hidden folder."""

    path: Path
    relative: Path | None
    """Its path within a flushed copy that is a folder. None leaves it out of the copy."""
    reader: type[Reader] | None = None
    is_index: bool = False
    refusal: str | None = None
    """Why it is unchecked."""
    limit: str | None = None
    """Why it is listed under coverage: it is not read, though it may hold weights."""
    results: tuple[TensorResult, ...] = ()
    """Empty until it has been scanned."""

    def all(self, kind: type[T]) -> list[T]:
        return [result for result in self.results if isinstance(result, kind)]


def find(paths: Sequence[Path]) -> list[WeightsFile]:
    listing = _FileList()
    for path in paths:
        if os.path.isdir(path):
            top = Path(os.path.basename(os.path.abspath(path)) if len(paths) > 1 else "")
            listing.add_folder(path, top)
        else:
            listing.add(path, Path(path.name), named=True)
    return list(listing.files.values())


@dataclass
class _FileList:
    files: dict[str, WeightsFile] = field(default_factory=dict)
    """By absolute path, so that a file that is reached twice is scanned once."""

    def add_folder(self, folder: Path, top: Path) -> None:
        def skip(subfolder: Path) -> bool:
            if is_hidden := subfolder.name.startswith("."):
                hidden = _hidden_folder(subfolder, top / subfolder.relative_to(folder))
                self.files[os.path.abspath(subfolder)] = hidden
            return is_hidden

        unreadable: dict[Path, str] = {}
        found = [
            self.add(file, top / file.relative_to(folder), named=False)
            for file in inputs.walk(folder, unreadable.__setitem__, skip)
        ]
        found += [self._refuse(path, reason) for path, reason in unreadable.items()]
        if not any(file.reader or file.is_index or file.refusal for file in found):
            self._refuse(folder, f"it holds no {READABLE} file")

    def add(self, path: Path, relative: Path, *, named: bool) -> WeightsFile:
        key = os.path.abspath(path)
        if (known := self.files.get(key)) and (known.reader or known.is_index or not named):
            return known
        try:
            file = self.files[key] = _identify(path, relative, named=named)
            for shard in _shards(path) if file.is_index else ():
                if os.path.lexists(path.parent / shard):
                    self.add(path.parent / shard, relative.parent / shard, named=True)
                else:
                    self._refuse(path.parent / shard, f"missing, though {path.name} lists it")
        except OpcheckError as error:
            return self._refuse(path, str(error))
        return file

    def _refuse(self, path: Path, reason: str) -> WeightsFile:
        file = self.files[os.path.abspath(path)] = WeightsFile(path, None, refusal=reason)
        return file


def _hidden_folder(folder: Path, relative: Path) -> WeightsFile:
    """A hidden folder holds settings, caches or an environment, so it is copied but not scanned."""
    if folder.name == ".git":  # Its history is the input's, and holds the unflushed weights.
        return WeightsFile(folder, None)
    names = (name for _, _, files in os.walk(folder) for name in files)
    if any(Path(name).suffix.lower() in (*BY_SUFFIX, ".ckpt") for name in names):
        return WeightsFile(folder, relative, limit="a hidden folder is scanned only if it is named")
    return WeightsFile(folder, relative)


def _identify(path: Path, relative: Path, *, named: bool) -> WeightsFile:
    if path.name.startswith("._") and not named:  # macOS keeps a file's attributes in these.
        return WeightsFile(path, relative)
    if path.name == _TRAINER_SETTINGS and not named:
        return WeightsFile(path, relative, limit="a trainer's pickled settings, not weights")
    suffix, refusal = path.suffix.lower(), unsupported.refusal(path)
    index = _INDEX.search(path.name.lower())
    is_index = index and (named or index[1] in _LIKELY_WEIGHTS)
    is_expected = named or is_index or refusal or suffix in _LIKELY_WEIGHTS
    try:
        head = inputs.first_bytes(path)
        if is_expected and _WEB_PAGE.match(head):
            raise OpcheckError("a web page, not the file itself: download it again")
    except OpcheckError as error:
        if is_expected or isinstance(error, inputs.ForbiddenError):
            raise
        if os.path.isfile(path) and os.path.getsize(path) and not _NOT_WEIGHTS.search(path.name):
            return WeightsFile(path, relative, limit=str(error))
        return WeightsFile(path, relative)
    # Keras and others name their index differently.
    is_index = is_index or (suffix == ".json" and b'"weight_map"' in head)
    reader = next((r for r in READERS if r.recognises(head, suffix)), BY_SUFFIX.get(suffix))
    if reader or is_index:
        return WeightsFile(path, relative, reader, is_index=not reader)
    if refusal and (named or _BINARY.search(head)):
        return WeightsFile(path, relative, refusal=refusal)
    if named:
        raise OpcheckError(f"not a {READABLE} file: save its arrays with numpy.savez")
    is_binary = _BINARY.search(head) and not _NOT_WEIGHTS.search(path.name)
    return WeightsFile(path, relative, limit="not in a known weights format" if is_binary else None)


def _shards(index: Path) -> Iterator[str]:
    with inputs.reading():
        if index.stat().st_size > INDEX_LIMIT:
            raise OpcheckError(f"an index of shards may have at most {INDEX_LIMIT:,} bytes")
        content = index.read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise OpcheckError(f"the index of shards is not valid JSON: {error}") from error
    shards = document.get("weight_map") if isinstance(document, dict) else None
    places = shards.values() if isinstance(shards, dict) else ()
    # Keras lists the files of each layer, where others name the one file of each tensor.
    listed = [name for place in places for name in (place if isinstance(place, list) else [place])]
    if set(map(type, listed)) != {str}:
        raise OpcheckError("the index of shards has no weight_map from tensors to files")
    names = sorted(set(listed))
    if outside := [name for name in names if not inputs.stays_inside(name)]:
        raise OpcheckError(f"the shard {outside[0]} lies outside the index's folder")
    # A name is UTF-8 on disk, whatever the locale.
    return (os.path.normpath(os.fsdecode(name.encode(errors="replace"))) for name in names)
