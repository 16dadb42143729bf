"""One module for each output format. A renderer reads only the Report."""

import importlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from opcheck.render.screen import Screen
from opcheck.report import Report

FORMATS = {
    "text": (".txt",),
    "json": (".json",),
    "markdown": (".md", ".markdown"),
    "github": (),
    "sarif": (".sarif", ".sarif.json"),
    "junit": (".xml", ".junit"),
    "html": (".html", ".htm"),
}
"""Each format is the module of its name, with the file suffixes that ask for it."""


def format_for(path: Path) -> str | None:
    name = path.name.lower()
    matches = [(len(s), f) for f, suffixes in FORMATS.items() for s in suffixes if name.endswith(s)]
    return max(matches)[1] if matches else None


def renderer(format_name: str, screen: Screen) -> Callable[[Report], str]:
    """Load a format now, so that a missing extra is known before a long run and not after.

    Text needs no extra and is slow to load, so it waits: a watched program starts that much sooner.
    """
    if format_name == "text":
        return lambda report: str(_load("text").render(report, screen))
    module = _load(format_name)
    return lambda report: str(module.render(report))


def _load(format_name: str) -> ModuleType:
    return importlib.import_module(f"opcheck.render.{format_name}")
