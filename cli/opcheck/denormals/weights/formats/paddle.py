"""Paddle checkpoints: pickles of numpy arrays, which are read into stubs without paddle."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.formats.reader import Reader
from opcheck.denormals.weights.tensors import TensorResult
from opcheck.errors import OpcheckError
from opcheck.guest.dtypes import FLOATS
from opcheck.guest.scans import pickle_stubs
from opcheck.guest.scans.pickle_stubs import ArrayStub, Stub, StubPickler, StubUnpickler
from opcheck.kernels.arrays import Array

_BINARY_VERSION = bytes(4)
"""How Paddle's other format starts."""


def _is_tensor_wrapper(stub: Stub) -> bool:
    """paddle.save writes a static graph's tensor as the call eval("data", {"data": array})."""
    return stub.real_name == "builtins.eval" and stub.arguments[:1] == ("data",)


def _load(file: IO[bytes]) -> tuple[Any, int]:
    """The saved object, and the pickle's protocol."""
    if file.read(4) == _BINARY_VERSION:
        raise OpcheckError(
            "a damaged file, or one saved with use_binary_format=True, which is not read: load it "
            "with paddle.load, and save it again without that option"
        )
    file.seek(0)
    unpickler = StubUnpickler(file)
    try:
        root = unpickler.load()
    except Exception as error:  # pickle documents that it may raise any kind of error.
        is_opcode = isinstance(error, KeyError)
        cause = f"unknown opcode {error}" if is_opcode else str(error) or "it ends early"
        raise OpcheckError(f"a truncated or damaged pickle: {cause}") from error
    for call in unpickler.calls:
        if not pickle_stubs.builds_data(call.real_name) and not _is_tensor_wrapper(call):
            raise OpcheckError(
                f"its pickle calls {call.real_name}, and no pickled code is ever run. If you trust "
                "it, load it with paddle and save its state_dict alone"
            )
    return root, unpickler.protocol


def _values(stub: ArrayStub, data: bytes | bytearray) -> Array:
    try:
        dtype = np.dtype(stub.typestr)
        # Paddle saves bfloat16 as uint16, and loads every uint16 array as bfloat16.
        return np.frombuffer(data, FLOATS["bfloat16"].to_numpy() if dtype == "<u2" else dtype)
    except (TypeError, ValueError) as error:
        raise OpcheckError(f"a damaged pickle: {error}") from error


def _arrays(root: Any) -> Iterator[tuple[str, ArrayStub]]:
    return ((name, v) for name, v in pickle_stubs.walk(root) if isinstance(v, ArrayStub))


class PaddleReader(Reader):
    name, suffixes = "Paddle", (".pdparams", ".pdopt", ".pdema", ".pdstates", ".pdtensor", ".pdz")

    def scan(self, path: Path) -> Iterator[TensorResult]:
        with path.open("rb") as file:
            root, _ = _load(file)
            rest = range(file.tell(), path.stat().st_size)
        for name, stub in _arrays(root):
            if data := stub.data():
                values = _values(stub, data)
                yield from tensors.count(name or path.stem, values.dtype, [values])
        if rest:
            yield tensors.unread(path.stem, rest)

    def flush(self, path: Path, copy: Path) -> None:
        with path.open("rb") as file, copy.open("wb") as sink:
            root, protocol = _load(file)
            for _, stub in _arrays(root):
                if (data := bytearray(stub.data())) and tensors.flush(_values(stub, data)):
                    stub.new_data = data
            StubPickler(sink, protocol).dump(root)
            shutil.copyfileobj(file, sink)
