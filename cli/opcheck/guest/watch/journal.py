"""The file of JSON lines through which every watched process reports.

Records are written at once: pool workers and killed programs never reach their exit handlers.
"""

# Imported by name, so that a test which mocks `os.open` neither sees nor breaks the journal.
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from json import dumps
from os import O_APPEND, O_WRONLY, close, getpid, unlink, urandom
from os import open as open_descriptor
from os import write as write_bytes
from typing import Any

FOLDER_VARIABLE = "OPCHECK_WATCH"
JOURNAL = "journal"
INCLUDE = "include"
INTACT = "intact"
"""A file that is removed when a record is lost, which works even on a full disk."""


@dataclass
class _Tally:
    record: dict[str, Any]
    count: int = 0
    written: int = 0


class Journal:
    def __init__(self) -> None:
        self.open("")

    def open(self, folder: str) -> None:
        self._folder = folder
        self.forget()

    def forget(self) -> None:
        """Start new counts, as a forked child must."""
        self._tallies: dict[Hashable, _Tally] = {}
        self._process = f"{getpid()}-{urandom(4).hex()}"

    def write(self, kind: str, **facts: Any) -> None:
        # The newline comes first, so that a record cut short cannot spoil the next.
        line = ("\n" + dumps({"kind": kind, **facts})).encode()
        # Opened each time: a program may close any descriptor, and reuse its number.
        try:
            descriptor = open_descriptor(f"{self._folder}/{JOURNAL}", O_WRONLY | O_APPEND)
            try:
                complete = write_bytes(descriptor, line) == len(line)
            finally:
                close(descriptor)
        except OSError:
            complete = False
        if not complete:
            with suppress(OSError):
                unlink(f"{self._folder}/{INTACT}")

    def tally(self, kind: str, site: str, variant: Hashable = None, /, **facts: Any) -> None:
        """Count an event. Its first facts are kept, and written whenever the count doubles."""
        key = (kind, site, variant)
        tally = self._tallies.get(key)
        if tally is None:
            identity = f"{self._process}-{urandom(6).hex()}"
            record = {"kind": kind, "site": site, "tally": identity, **facts}
            tally = self._tallies.setdefault(key, _Tally(record))
        tally.count += 1
        if tally.count >= 2 * tally.written:
            self._write_tally(tally)

    def flush(self) -> None:
        for tally in list(self._tallies.values()):
            if tally.count > tally.written:
                self._write_tally(tally)

    def _write_tally(self, tally: _Tally) -> None:
        tally.written = tally.count
        self.write(**tally.record, count=tally.count)


journal = Journal()
