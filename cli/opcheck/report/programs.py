"""A program's command line as a name that is the same from every folder."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

_PYTHON = re.compile(r"python[\d.]*t?")
_OPTION = re.compile(r"(?:--?[\w-]+=)?")


def respelled(argv: Sequence[str], spell: Callable[[str], str], start: Path = Path()) -> list[str]:
    """With `spell` applied to each path in it. `start` is the folder that it runs in."""

    def respell(word: str) -> str:
        option = match[0] if (match := _OPTION.match(word)) else ""
        path = word[len(option) :]
        is_path = path.startswith(("./", "../")) or (path and os.path.exists(start / path))
        return option + spell(str(start / path)) if is_path else word

    # A program's bare name is looked up in PATH.
    program = respell(argv[0]) if os.sep in argv[0] else argv[0]
    return [program, *map(respell, argv[1:])]


def program_name(argv: Sequence[str], spell: Callable[[str], str]) -> str:
    """Any environment's interpreter is "python"."""
    program, *arguments = respelled(argv, spell)
    is_python = _PYTHON.fullmatch(os.path.basename(argv[0]))
    return shlex.join(["python" if is_python else program, *arguments])
