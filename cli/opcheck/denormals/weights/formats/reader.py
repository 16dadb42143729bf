"""What a weights format has to provide."""

import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, ClassVar

from opcheck.denormals.weights import tensors
from opcheck.denormals.weights.tensors import Stored, TensorResult
from opcheck.errors import OpcheckError
from opcheck.guest.channel import Message
from opcheck.process import Worker, WorkerLostError


class WorkerPool(ExitStack):
    """Keeps one worker per module for the whole run, since importing torch takes seconds."""

    def __init__(self, python: str, timeout: float) -> None:
        super().__init__()
        self._python = python
        self._timeout = timeout
        self._workers: dict[str, Worker] = {}

    def replies(self, module: str, request: object) -> Iterator[Message]:
        """A worker ends its replies with None, or with a string that says what went wrong."""
        if module not in self._workers:
            python = sys.executable if module.startswith("opcheck.") else self._python
            self._workers[module] = self.enter_context(Worker(module, python=python))
        try:
            reply = self._workers[module].ask(request, timeout=self._timeout)
            while isinstance(reply.body, dict):
                yield reply
                reply = self._workers[module].receive(timeout=self._timeout)
        except WorkerLostError:
            del self._workers[module]
            raise
        if reply.body:
            raise OpcheckError(reply.body)


class Reader(ABC):
    """Scans and flushes one format. It raises OpcheckError for a file that it cannot read."""

    name: ClassVar[str]
    """What messages call the format."""
    suffixes: ClassVar[tuple[str, ...]]
    """A file with such a suffix has this format, unless a reader recognises its content."""
    magic: ClassVar[tuple[bytes, ...]] = ()
    """What its files can start with, if that tells them from all others."""

    def __init__(self, workers: WorkerPool) -> None:
        self.workers = workers

    @classmethod
    def recognises(cls, head: bytes, suffix: str) -> bool:
        """Whether a file that starts with `head` has this format."""
        return head.startswith(cls.magic)

    @abstractmethod
    def scan(self, path: Path) -> Iterable[TensorResult]: ...

    @abstractmethod
    def flush(self, path: Path, copy: Path) -> None:
        """Write a copy in which the subnormals are zero."""

    def flush_alone(self, path: Path, copy: Path) -> None:
        """The same, for a copy that gets no folder of its own and so must rename its side files."""
        self.flush(path, copy)


class FlatReader(Reader):
    """For a format that stores each tensor as one run of bytes. A copy keeps all other bytes."""

    @abstractmethod
    def layout(self, file: IO[bytes], path: Path) -> Iterable[Stored | TensorResult]:
        """Each tensor's place, and `unread` for bytes that are left over.

        `file` starts at 0, and the caller moves its position after each tensor.
        """

    def scan(self, path: Path) -> Iterator[TensorResult]:
        with path.open("rb") as file:
            for part in self.layout(file, path):
                yield from tensors.count_stored(file, part) if isinstance(part, Stored) else [part]

    def flush(self, path: Path, copy: Path) -> None:
        shutil.copyfile(path, copy)
        with copy.open("r+b") as file:
            for part in self.layout(file, path):
                if isinstance(part, Stored):
                    tensors.flush_stored(file, part)
