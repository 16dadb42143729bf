"""Loads and saves PyTorch checkpoints without running their code.

torch.load with weights_only=True knows only tensors and plain containers. A first pass over the
pickle finds every other class that it names, and torch is allowed a stub in place of each.
"""

import io
import pickle
import re
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

from .pickle_stubs import Stub, StubPickler, StubUnpickler, attributes, builds_data

_LEAST_TORCH = (2, 6)
"""Before this, a pickle could run code despite weights_only (CVE-2025-32434)."""
_LEGACY_HEADERS = 3
"""A legacy file starts with pickles of a magic number, a version and the system's type sizes."""
_REBUILD_SUBCLASS = "torch._tensor._rebuild_from_type_v2"
_REBUILD_WRAPPER = re.compile(r"_rebuild_(wrapper_subclass|njt)")
_IF_TRUSTED = "If you trust it, load it with torch.load(FILE, weights_only=False), and "


class RefusedError(Exception):
    """The message is meant for the user."""


@dataclass
class Checkpoint:
    root: Any = None
    stubs: dict[int, Stub] = field(default_factory=dict)
    """By id, the stub of each list or dict in `root` that was saved as some other class."""


class _SubclassStub(Stub):
    """A tensor that has attributes or a class of its own, such as a DTensor or a jagged tensor.

    The real class may need a GPU, a process group or the user's code. The arguments are the
    function that rebuilds the tensor, the class, that function's arguments, and the attributes.
    """

    def __init__(self, rebuild: Any, kind: Any, arguments: Any, state: Any) -> None:
        self.was_called, self._attributes = True, state
        name = getattr(rebuild, "member", rebuild.__name__)
        # A wrapper has no values of its own: its attributes hold the real tensors.
        self._tensor = None if _REBUILD_WRAPPER.fullmatch(name) else rebuild(*arguments)

    def parts(self) -> Iterator[tuple[Any, Any]]:
        yield ..., self._tensor
        yield from attributes(self._attributes)


class TorchLoader:
    def __init__(self) -> None:
        try:
            import torch
        except ImportError as error:
            raise RefusedError(
                f"reading a PyTorch checkpoint needs torch, and {sys.executable} cannot import it "
                f"({error}): install it, or name another environment with --python"
            ) from error
        if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _LEAST_TORCH:
            raise RefusedError(
                f"torch {torch.__version__} can run a pickle's code even when loading weights "
                "only: use 2.6 or later"
            )
        self.torch = torch
        self._devices: dict[int, str] = {}
        self._containers: list[tuple[Any, Stub]] = []
        torch.serialization.clear_safe_globals()
        # A built-in allowance would take precedence over the stub. Removing one is always safe.
        with suppress(AttributeError, KeyError):
            del torch._weights_only_unpickler._get_allowed_globals()[_REBUILD_SUBCLASS]
        # Everything is loaded to the CPU, but a copy must name the same devices as the input.
        torch.serialization.register_package(
            1, lambda storage: self._devices.get(storage.data_ptr()), lambda *_: None
        )

    def load(self, file: IO[bytes], *, zipped: bool, mapped: bool) -> Checkpoint:
        """Load the object at the file's position."""

        def keep_on_cpu(storage: Any, device: str) -> Any:
            self._devices[storage.data_ptr()] = device
            return storage

        self._devices.clear()
        self._containers.clear()
        preview = self._preview(file, zipped=zipped)
        try:
            with self.torch.serialization.safe_globals(self._allowed(preview)):
                source = file.name if mapped else file
                root = self.torch.load(source, keep_on_cpu, weights_only=True, mmap=mapped)
        except Exception as error:
            raise RefusedError(_load_failure(error, preview)) from error
        for plain, stub in self._containers:
            if isinstance(plain, list):
                stub.elements = plain
            else:
                stub.entries, stub.state = list(plain.items()), vars(plain) or None
        return Checkpoint(root, {id(plain): stub for plain, stub in self._containers})

    def save(self, checkpoint: Checkpoint, file: IO[bytes], *, zipped: bool) -> None:
        class Pickler(StubPickler):
            def save(self, value: Any, save_persistent_id: bool = True) -> None:
                pickler: Any = super()
                pickler.save(checkpoint.stubs.get(id(value), value), save_persistent_id)

        module = types.SimpleNamespace(__name__=pickle.__name__, Pickler=Pickler, dump=pickle.dump)
        self.torch.save(checkpoint.root, file, module, _use_new_zipfile_serialization=zipped)

    def _preview(self, file: IO[bytes], *, zipped: bool) -> StubUnpickler:
        """Unpickle into stubs alone. Errors are left for torch.load to meet and describe."""
        start, preview = file.tell(), StubUnpickler(file, "utf-8")
        with suppress(Exception):
            if zipped:
                record = self.torch._C.PyTorchFileReader(file).get_record("data.pkl")
                preview = StubUnpickler(io.BytesIO(record), "utf-8")
            for _ in range(1 if zipped else _LEGACY_HEADERS + 1):
                preview.load()
        file.seek(start)
        return preview

    def _allowed(self, preview: StubUnpickler) -> list[tuple[Any, str]]:
        """Each stub with its name. torch's own built-in allowances take precedence over these."""
        called = {call.real_name for call in preview.calls}
        preview.calls.clear()  # These two hold a copy of every numpy array.
        vars(preview)["memo"].clear()
        allowed = []
        for name, stub in preview.classes.items():
            if name == _REBUILD_SUBCLASS:
                allowed.append((type("Stub", (_SubclassStub, stub), {}), name))
            elif name not in called or builds_data(name):
                if plain := preview.containers.get(name):
                    stub = self._container_class(stub, plain, is_called=name in called)
                allowed.append((stub, name))
        return allowed

    def _container_class(self, stub: type[Stub], plain: type, *, is_called: bool) -> type[Stub]:
        """torch fills only real lists and dicts, so this class makes those in place of stubs."""

        def new(_: type, *arguments: Any) -> Any:
            instance = stub(*arguments) if is_called else stub.__new__(stub, *arguments)
            self._containers.append((plain(), instance))
            return self._containers[-1][0]

        return type("Stub", (stub,), {"__new__": new})


def _load_failure(error: Exception, preview: StubUnpickler) -> str:
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    if "Unsupported operand" in text and preview.protocol != 2:
        return (
            f"it was saved with pickle protocol {preview.protocol or '0 or 1'}, which torch cannot "
            f"load as weights only. {_IF_TRUSTED}save it again with pickle_protocol=2"
        )
    advice = f"{_IF_TRUSTED}save a state_dict of plain tensors"
    if found := re.search(r"GLOBAL (\S+)", text):
        return f"its pickle calls {found[1]}, and no pickled code is ever run. {advice}"
    if "Weights only load failed" in text:
        # The rest of torch's message is advice to turn the protection off.
        cause = re.search(r"WeightsUnpickler error:\s*(.*)", text)
        return f"torch cannot load it as weights only{f' ({cause[1]})' if cause else ''}. {advice}"
    first = re.split(r"\n|\. ", text)[0] or type(error).__name__
    return f"a truncated or damaged checkpoint: {first}"
