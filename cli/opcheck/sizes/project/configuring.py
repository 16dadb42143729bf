"""Recognises a project's build system, to say how to get its compile database."""

import functools
import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opcheck import files
from opcheck.report import display_path
from opcheck.sizes.project.roots import top_of
from opcheck.sizes.project.scope import NEVER_OWN, is_shared
from opcheck.sizes.sources import Sources

# Visual Studio's generator, the default on Windows, writes no database.
_GENERATOR = " -G Ninja" if sys.platform == "win32" else ""
_COMMANDS = {
    "CMakeLists.txt": f"cmake -B build{_GENERATOR} -DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
    "meson.build": "meson setup build",
    "configure": "./configure && bear -- make",
    "configure.ac": "autoreconf -i && ./configure && bear -- make",
    "MODULE.bazel": "bazel run @hedron_compile_commands//:refresh_all",
    "WORKSPACE": "bazel run @hedron_compile_commands//:refresh_all",
    "setup.py": "bear -- python setup.py build_ext --force",
    "Makefile": "bear -- make -B",
}
_TEMPLATE = re.compile(r"(.+\.h(?:h|pp|xx)?)\.(?:in|cmake|cmake\.?in|in\.cmake|meson|generic)")
_TRIAL = re.compile(rb"\btry_(?:compile|run)\s*\(", re.IGNORECASE)
_AUTOCONF_HEADER = re.compile(r"A[CM]_CONFIG_HEADERS?\(\[?([\w./-]+)")


@dataclass(frozen=True)
class BuildSystem:
    root: str
    command: str
    """Run from the working directory, it writes a database where build-check looks for one."""


def build_system_of(folder: str) -> BuildSystem | None:
    """The outermost one of the project that `folder` is in."""
    top = top_of(folder)
    for root in [top, *(os.path.join(top, *parts) for parts in _prefixes(folder, top))]:
        for name, command in _COMMANDS.items():
            if os.path.isfile(os.path.join(root, name)):
                move = "" if root == os.getcwd() else f"cd {shlex.quote(display_path(root))} && "
                return BuildSystem(root, f"({move}{command})" if move else command)
    return None


@functools.cache
def header_templates(root: str) -> Mapping[str, str]:
    """By the header's file name, the files such as config.h.in that a build makes headers from."""
    found = {}
    if os.path.isfile(script := os.path.join(root, "configure.ac")):
        names = _AUTOCONF_HEADER.findall(files.read_text(Path(script), "replace"))
        found = {os.path.basename(name): script for name in names}
    for folder, subfolders, names in () if is_shared(root) else os.walk(root):
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and n not in NEVER_OWN)
        for name in sorted(names):
            if header := _TEMPLATE.fullmatch(name):
                found[header[1]] = os.path.join(folder, name)
    return found


def is_probe(path: str, sources: Sources) -> bool:
    """Whether the source is for try_compile. Such a file may be meant to fail on 32 bits."""
    folder = Path(path).parent
    scripts = folder.glob("*.cmake") if folder.name.lower() == "cmake" else ()
    return any(_TRIAL.search(sources.content(str(script))) for script in scripts)


def _prefixes(folder: str, top: str) -> list[tuple[str, ...]]:
    parts = Path(folder).relative_to(top).parts
    return [parts[:count] for count in range(1, len(parts) + 1)]
