"""Looks in the folders around a kernel's file for what that file needs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SOURCES = (".c", ".cc", ".cpp", ".cxx")
_MOST_PARENTS = 4


@dataclass(frozen=True)
class Provider:
    """A source file that defines a symbol."""

    source: Path
    initialiser: str | None
    """Its `void …init…(void)` that fills the symbol in, as is usual for a lookup table."""


def read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _folders(source: Path) -> Iterator[Path]:
    """The nearest first, and none above the repository's root."""
    for folder in source.absolute().parents[:_MOST_PARENTS]:
        yield from (folder, folder / "include", folder / "src")
        if (folder / ".git").exists():
            return


def folder_with(header: str, source: Path) -> Path | None:
    """A folder from which `header` can be included."""
    return next((folder for folder in _folders(source) if (folder / header).is_file()), None)


def provider(symbol: str, source: Path) -> Provider | None:
    """Goes by the text: a definition starts in the first column, and is not static or extern."""
    head = rf"^(?!static\b|extern\s+\w|typedef\b)(?:\w[^;(={{\n]*\W)?{symbol}\s*"
    definition = re.compile(rf"{head}(?:(?:\[[^;=]*\]\s*)?[=;]|\([^;{{]*\)[\s\w]*\{{)", re.M)
    filling = rf"\bvoid\s+(\w*init\w*)\s*\((?:void)?\)\s*\{{(?:(?!\n\}}).)*?\b{symbol}\b\s*[^\s(]"
    for file in (file for folder in _folders(source) for file in sorted(folder.glob("*.*"))):
        if file.suffix.lower() in SOURCES and file.is_file():
            text = read_source(file)
            if symbol in text and definition.search(text):
                filler = re.search(filling, text, re.DOTALL | re.IGNORECASE)
                return Provider(file, filler[1] if filler else None)
    return None
