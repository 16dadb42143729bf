"""The file of JSON lines through which every watched process reports.

Records are written at once: pool workers and killed programs never reach their exit handlers.
"""

# Imported by name, so that a test which mocks `os.open` neither sees nor breaks the journal.
from _thread import get_native_id
from contextlib import suppress
from json import dumps
from os import O_APPEND, O_CREAT, O_WRONLY, close, unlink, urandom
from os import open as open_descriptor
from os import write as write_bytes
from sys import platform

from ..codec import encode
from .invocations import INTACT, JOURNAL
from .records import JournalLine


class Journal:
    def __init__(self) -> None:
        self.folder = ""
        self.forget()

    def forget(self) -> None:
        """Start new counts, as a forked child must."""
        self._lines: dict[object, JournalLine] = {}

    def add(self, record: object, *, supersedes: bool = False) -> None:
        """Count `record`. It is written the first time, and whenever its count doubles.

        Of equal records the first is kept, or else the last one that `supersedes`.
        """
        line = self._lines.get(record)
        if line is None:
            line = self._lines.setdefault(record, JournalLine(record, urandom(8).hex(), 0))
        line.count += 1
        if supersedes:
            line.record = record
        if line.count.bit_count() == 1:
            self._write(line)

    def flush(self) -> None:
        for line in list(self._lines.values()):
            if line.count.bit_count() > 1:
                self._write(line)

    def _write(self, line: JournalLine) -> None:
        # The newline comes first, so that a record cut short cannot spoil the next.
        data = ("\n" + dumps(encode(line))).encode()
        path, flags = f"{self.folder}/{JOURNAL}", O_WRONLY | O_APPEND
        if platform == "win32":  # Appending is not atomic there, so each thread has its own file.
            path, flags = f"{path}-{get_native_id()}", flags | O_CREAT
        # Opened each time: a program may close any descriptor, and reuse its number.
        try:
            descriptor = open_descriptor(path, flags)
            try:
                complete = write_bytes(descriptor, data) == len(data)
            finally:
                close(descriptor)
        except OSError:
            complete = False
        if not complete:
            with suppress(OSError):
                unlink(f"{self.folder}/{INTACT}")


journal = Journal()
