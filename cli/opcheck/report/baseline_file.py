"""Baseline format version 1: JSON, sorted, with an entry a line."""

import fcntl
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from opcheck import files
from opcheck.errors import OpcheckError
from opcheck.report import records
from opcheck.report.baseline import Baseline, Entry
from opcheck.report.saved import read_versioned

VERSION = 1


def read(path: Path) -> Baseline:
    data = read_versioned(path, "baseline", "version", VERSION, "run with --update-baseline")
    baseline: Counter[Entry] = Counter()
    try:
        if not isinstance(data.get("entries"), list):
            raise records.MalformedError("it has no list of entries")
        for index, item in enumerate(data["entries"]):
            entry = records.decode(Entry, item, f"entries[{index}]")
            if type(count := item.get("count", 1)) is not int or count < 1:
                raise records.MalformedError(f"entries[{index}].count should be 1 or more")
            baseline[entry] += count
    except records.MalformedError as error:
        raise OpcheckError(f"{path} is not an opcheck baseline: {error}") from error
    return baseline


def write(path: Path, baseline: Baseline) -> None:
    lines = []
    for entry in sorted(baseline):
        item = {key: value for key, value in records.encode(entry).items() if value not in ("", [])}
        lines.append("\n    " + json.dumps({**item, "count": baseline[entry]}, ensure_ascii=False))
    text = f'{{\n  "version": {VERSION},\n  "entries": [{",".join(lines)}\n  ]\n}}\n'
    # What UTF-8 cannot hold comes out as \udcff, which is JSON's own escape for it.
    files.write_atomically(path, text.encode("utf-8", "backslashreplace"))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep two runs from losing each other's update. The file is replaced, so lock its folder."""
    with ExitStack() as stack:
        with suppress(OSError):  # Some network file systems have no such locks.
            folder = os.open(Path(os.path.realpath(path)).parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
