"""Keeps each unit's outcome until the file, an include, a flag or a tool changes.

The cache is only ever a short cut: what cannot be read or written is worked out again.
"""

import dataclasses
import functools
import hashlib
import json
import os
import time
import types
import typing
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from opcheck import __version__, files
from opcheck.errors import OpcheckError
from opcheck.report import Machine
from opcheck.sizes import toolchain
from opcheck.sizes.project.plan import Plan, Unit
from opcheck.sizes.records import Outcome
from opcheck.sizes.sources import Sources
from opcheck.sizes.targets import Target

_KEEP_SECONDS = 30 * 24 * 3600


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@functools.cache
def _tools() -> str:
    """Also covers opcheck's own code, which changes without its version in a working copy."""
    zig = toolchain.zig().stat()
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return f"{__version__} {zig.st_size} {zig.st_mtime_ns} {_digest(code).decode()}"


class Cache:
    def __init__(self, plan: Plan, sources: Sources) -> None:
        self._plan = plan
        self._sources = sources
        self._folder = platformdirs.user_cache_path("opcheck") / "build-check"

    def get(self, unit: Unit, target: Target) -> Outcome | None:
        path = self._path(unit, target)
        try:
            stamp, document = json.loads(zlib.decompress(path.read_bytes()))
            outcome: Outcome = _decoder(Outcome)(document)
            if stamp != self._stamp(unit, outcome):
                return None
        except (OSError, ValueError, TypeError, KeyError, AttributeError, zlib.error):
            return None
        with suppress(OSError):
            os.utime(path)
        return outcome

    def put(self, unit: Unit, target: Target, outcome: Outcome) -> None:
        document = json.dumps([self._stamp(unit, outcome), outcome], default=_encode)
        with suppress(OSError, OpcheckError):
            self._folder.mkdir(parents=True, exist_ok=True)
            files.write_atomically(self._path(unit, target), zlib.compress(document.encode(), 1))

    def prune(self) -> None:
        with suppress(OSError):
            for path in self._folder.iterdir():
                if path.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    path.unlink()

    def _path(self, unit: Unit, target: Target) -> Path:
        cpu = Machine.current().cpu if "-march=native" in unit.flags.x86 else ""
        return self._folder / _digest(ascii((_tools(), unit, target, cpu)).encode()).decode()

    def _stamp(self, unit: Unit, outcome: Outcome) -> str:
        """The reach is there for a new header that hides one that was included."""
        reach = self._plan.includes.reach(unit.path, unit.flags)
        states = [
            (path, self._plan.scope.is_own(path), self._sources.derived(path, _digest))
            for path in outcome.includes
        ]
        return _digest(ascii((reach, states)).encode()).decode()


def _encode(record: Any) -> list[Any]:
    return [getattr(record, field.name) for field in dataclasses.fields(record)]


@functools.cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    """The inverse of `_encode` and JSON for a type of records.py."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple:
        item = _decoder(arguments[0])
        return lambda items: tuple(map(item, items))
    if origin is Mapping:
        value = _decoder(arguments[1])
        return lambda mapping: {key: value(entry) for key, entry in mapping.items()}
    if origin is types.UnionType:
        present = _decoder(arguments[0])
        return lambda entry: None if entry is None else present(entry)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = [(name, _decoder(hint)) for name, hint in typing.get_type_hints(kind).items()]
        return lambda row: kind(**{n: read(v) for (n, read), v in zip(fields, row, strict=True)})
    return kind  # type: ignore[no-any-return]
