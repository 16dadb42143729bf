"""Finds the checkpoints in files, folders and shard indexes, and tells their formats."""

import codecs
import enum
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opcheck.denormals import inputs
from opcheck.denormals.weights.formats import npy
from opcheck.errors import OpcheckError
from opcheck.guest.scans.checkpoints import LEGACY_MAGIC

INDEX_LIMIT = 100_000_000


class Format(enum.StrEnum):
    SAFETENSORS = "safetensors"
    NPY = "npy"
    NPZ = "npz"
    ONNX = "onnx"
    PYTORCH = "pytorch"
    INDEX = "index"


_BY_SUFFIX = {
    ".safetensors": Format.SAFETENSORS,
    ".npy": Format.NPY,
    ".npz": Format.NPZ,
    ".onnx": Format.ONNX,
    ".pt": Format.PYTORCH,
    ".pth": Format.PYTORCH,
}
_INDEX = re.compile(r"\.(safetensors|bin|pth?)\.index(\.\w+)?\.json$", re.IGNORECASE)
_MAYBE = (".bin", ".ckpt", ".tar", ".pkl", ".pickle")
"""PyTorch checkpoints go by these, and so does much else."""
_TRAINER_SETTINGS = "training_args.bin"
"""transformers saves this object beside each checkpoint."""
_OTHER_FORMATS = {
    **dict.fromkeys((".h5", ".hdf5", ".keras"), "HDF5 or Keras"),
    **dict.fromkeys((".gguf", ".ggml"), "GGUF"),
    **dict.fromkeys((".pdparams", ".pdiparams", ".pdopt"), "PaddlePaddle"),
    **dict.fromkeys((".mlmodel", ".mlpackage"), "Core ML"),
    **{".pb": "protobuf", ".tflite": "TensorFlow Lite", ".msgpack": "Flax", ".ot": "libtorch"},
    **{".ort": "ORT", ".pt2": "torch.export", ".distcp": "distributed", ".joblib": "joblib"},
}
_NOT_WEIGHTS = re.compile(
    r"\.(png|jpe?g|gif|webp|bmp|ico|wav|mp3|flac|ogg|mp4|webm|pdf|pyc|DS_Store|metadata)$",
    re.IGNORECASE,
)
"""The last is the index of a distributed checkpoint."""
READABLE = "safetensors, .npy, .npz, ONNX or PyTorch"


@dataclass(frozen=True)
class Source:
    path: Path
    relative: Path
    """Its place in a flushed copy that is a folder."""
    format: Format | None = None
    refusal: str | None = None
    limit: str | None = None
    """Why it is not read, though it may hold weights."""


@dataclass
class _Listing:
    sources: dict[str, Source] = field(default_factory=dict)

    def add(self, path: Path, relative: Path, *, named: bool) -> None:
        key = os.path.abspath(path)
        if key in self.sources and not (named and self.sources[key].format is None):
            return
        try:
            source = self.sources[key] = _identify(path, relative, named=named)
            for shard in _shards(path) if source.format is Format.INDEX else ():
                if not os.path.lexists(path.parent / shard):
                    self.refuse(path.parent / shard, f"missing, though {path.name} lists it")
                else:
                    self.add(
                        path.parent / shard, relative.parent / shard, named=_is_readable(shard)
                    )
        except OpcheckError as error:
            self.refuse(path, str(error))

    def refuse(self, path: Path, reason: str) -> None:
        self.sources[os.path.abspath(path)] = Source(path, Path(path.name), refusal=reason)


def _is_readable(shard: str) -> bool:
    return os.path.splitext(shard)[1].lower() not in _OTHER_FORMATS


def _by_content(path: Path, head: bytes, claimed: Format | None) -> Format | None:
    if head.startswith(npy.MAGIC):
        return Format.NPY
    if head.startswith(b"\x80") and LEGACY_MAGIC in head[:32]:
        return Format.PYTORCH
    if head[4:10] == b'\0\0\0\0{"':
        return Format.SAFETENSORS
    if head.startswith(b"PK\x03\x04"):
        first = head[30 : 30 + int.from_bytes(head[26:28], "little")]
        if first.endswith(b".npy"):
            return Format.NPZ
        if first.endswith(b"/data.pkl") or path.suffix.lower() in _MAYBE:
            return Format.PYTORCH
    elif claimed is Format.PYTORCH and not head.startswith(b"\x80"):
        raise OpcheckError("not a PyTorch checkpoint: it is neither a zip archive nor a pickle")
    return claimed


def _is_text(head: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(head)  # It may stop within a letter.
    except UnicodeDecodeError:
        return False
    return not re.search(r"[\x00-\x08]", text)


def _identify(path: Path, relative: Path, *, named: bool) -> Source:
    if path.name == _TRAINER_SETTINGS and not named:
        return Source(path, relative, limit="a trainer's pickled settings, not weights")
    suffix = path.suffix.lower()
    is_index = _INDEX.search(path.name) or (named and path.name.lower().endswith(".index.json"))
    claimed = Format.INDEX if is_index else _BY_SUFFIX.get(suffix)
    try:
        inputs.require(path)
        head = inputs.first_bytes(path)
        found, may_be_weights = _by_content(path, head, claimed), not _is_text(head)
    except OpcheckError as error:
        if named or claimed or suffix in _MAYBE or isinstance(error, inputs.ForbiddenError):
            raise
        if os.path.isfile(path) and os.path.getsize(path) and not _NOT_WEIGHTS.search(path.name):
            return Source(path, relative, limit=str(error))
        found, may_be_weights = None, False
    if found:
        return Source(path, relative, found)
    other = _OTHER_FORMATS.get(suffix) or ("TensorFlow" if ".data-0" in path.name else None)
    reason = f"{other} files are not read" if other else f"not a {READABLE} file"
    if named:
        raise OpcheckError(reason)
    listed = other or suffix in _MAYBE or (may_be_weights and not _NOT_WEIGHTS.search(path.name))
    return Source(path, relative, limit=reason if listed else None)


def _shards(index: Path) -> list[str]:
    with inputs.reading():
        if index.stat().st_size > INDEX_LIMIT:
            raise OpcheckError(f"an index of shards may have at most {INDEX_LIMIT:,} bytes")
        content = index.read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise OpcheckError(f"the index of shards is not valid JSON: {error}") from error
    shards = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(shards, dict) or not all(isinstance(s, str) for s in shards.values()):
        raise OpcheckError("the index of shards has no weight_map from tensors to files")
    names = sorted(set(shards.values()))
    if outside := [name for name in names if not inputs.stays_inside(name)]:
        raise OpcheckError(f"the shard {outside[0]} lies outside the index's folder")
    return [os.path.normpath(name) for name in names]


def find(paths: Sequence[Path]) -> list[Source]:
    """Every file, checkpoint or not. Hidden folders, such as .git, are left out."""
    listing = _Listing()
    for path in paths:
        if not os.path.isdir(path):
            listing.add(path, Path(path.name), named=True)
            continue
        top = Path(os.path.basename(os.path.abspath(path)) if len(paths) > 1 else "")
        for file in inputs.walk(path, listing.refuse, skip=lambda name: name.startswith(".")):
            if not file.name.startswith("._"):  # macOS keeps a file's attributes under such a name.
                listing.add(file, top / file.relative_to(path), named=False)
    return list(listing.sources.values())
