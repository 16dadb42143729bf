"""Finds a library's bundled dependencies. System libraries are not searched for."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from opcheck import inputs
from opcheck.denormals.libs.image import Image
from opcheck.errors import OpcheckError

_OPEN_IMAGES = 128
"""Each holds a file descriptor."""


class Libraries:
    """Opens libraries, and finds their dependencies by run path or among the `known` files."""

    def __init__(self, known: Iterable[Path]) -> None:
        self._known = {path.name: path for path in known}
        self._open = functools.lru_cache(_OPEN_IMAGES)(Image)

    def open(self, path: Path) -> Image:
        with inputs.reading():
            return self._open(Path(os.path.realpath(path)))

    def bundled(self, path: Path) -> Iterator[Path]:
        """The direct dependencies that the library's own run path leads to."""
        image = self.open(path)
        return (found for name in image.needed if (found := _on_run_path(name, image, path)))

    def with_dependencies(self, path: Path) -> list[Image]:
        """The library, then its dependencies, breadth first as the loader looks for symbols."""
        queue = [(path, self.open(path))]
        images = {queue[0][1].path: queue[0][1]}
        for place, image in queue:
            for name in image.needed:
                beside = place.parent / name
                found = _on_run_path(name, image, place) or (
                    beside if os.path.isfile(beside) else self._known.get(name)
                )
                # A dependency that cannot be opened is reported when it is scanned itself.
                with suppress(OpcheckError):
                    other = self.open(found) if found else image
                    if found and other.path not in images and other.machine == image.machine:
                        images[other.path] = other
                        queue.append((found, other))
        return list(images.values())


def _on_run_path(name: str, image: Image, place: Path) -> Path | None:
    for entry in image.search_path:
        for origin in dict.fromkeys((os.path.abspath(place.parent), str(image.path.parent))):
            folder = entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
            if os.path.isabs(folder) and os.path.isfile(found := os.path.join(folder, name)):
                tidy = os.path.normpath(found)
                return Path(tidy if os.path.exists(tidy) else found)
    return None


def start_order(paths: Sequence[Path]) -> dict[Path, tuple[Path, ...]]:
    """Order libraries that loaded together, dependencies first, each with its dependents."""
    needs: dict[Path, list[str]] = {path: [] for path in paths}
    named = {path.name: path for path in paths}
    for path in paths:
        with suppress(OpcheckError, OSError):
            image = Image(path)
            needs[path] = [os.path.basename(name) for name in image.needed]
            named.setdefault(image.soname or path.name, path)
    order: dict[Path, tuple[Path, ...]] = {}

    def visit(path: Path, chain: tuple[Path, ...]) -> None:
        if path not in order and path not in chain:
            for name in needs[path]:
                if name in named:
                    visit(named[name], (*chain, path))
            order[path] = chain

    needed = {named.get(name) for names in needs.values() for name in names}
    # Latest first: a library that a constructor dlopens is listed after the one that opens it.
    for path in [*(path for path in reversed(paths) if path not in needed), *paths]:
        visit(path, ())
    return order
