"""Keeps --output from replacing an input or another file that is not a report."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from opcheck import render
from opcheck.errors import OpcheckError

_NAMING_FILES = ("call", "program", "flush_to", "convert_to")
"""The parameters whose text may name a file. Any that holds a Path does too."""

# Inputs that a run may read without their being named: in a folder, or through an import.
_INPUT_NAME = re.compile(
    r"\.(?:[ch](?:c|h|pp|xx|\+\+)?|cp|cuh?|in[cl]|[it]pp|cppm|ixx|ino|tcc|py|toml|index\.json"
    r"|so|dll|dylib|whl)$|^compile_commands\.json$",
    re.IGNORECASE,
)


def _paths(value: Any, *, in_text: bool) -> Iterator[str]:
    if isinstance(value, tuple):
        for item in value:
            yield from _paths(item, in_text=in_text)
    elif isinstance(value, Path):
        yield str(value)
    elif isinstance(value, str) and in_text:
        # The whole text, or the FILE of FILE:NAME or --option=FILE.
        yield from filter(None, (value, value.rpartition(":")[0], value.partition("=")[2]))


def _is_named_like_an_input(path: Path) -> bool:
    if _INPUT_NAME.search(path.name):
        return True
    if render.format_for(path):  # The usual case, which should not wait for numpy.
        return False
    from opcheck.denormals.weights.formats import BY_SUFFIX

    return path.suffix.lower() in BY_SUFFIX


def _is_binary(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b"\0" in file.read(4096)
    return False


def refuse_to_overwrite(output: Path, parameters: Mapping[str, Any]) -> None:
    if os.path.exists(output) and not os.path.isfile(output):
        return
    target = os.path.realpath(output)
    for name, value in parameters.items():
        for path in _paths(value, in_text=name in _NAMING_FILES):
            if name != "output" and os.path.realpath(path) == target:
                raise OpcheckError(f"--output would overwrite {path}, which this run also uses")
    if _is_named_like_an_input(Path(target)):
        raise OpcheckError(f"--output {output} is named like an input: choose a report's name")
    if _is_binary(output):
        raise OpcheckError(f"--output would overwrite {output}, which is a binary file")
