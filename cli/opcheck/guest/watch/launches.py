"""Tells when a command starts a Python that the watcher cannot reach."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from . import invocations
from .invocations import BLOCKING_OPTIONS, FOLDER_VARIABLE, STARTUP, Invocation, is_python
from .journal import journal
from .loaders import follow
from .records import UnwatchedChild
from .scope import WatchScope

_RUNNERS = ("pytest", "unittest", "torchrun", "accelerate")
"""They run the user's code without naming a file of it."""
_SHELLS = ("sh", "bash", "dash", "zsh")


def watch_subprocess(scope: WatchScope) -> None:
    """Not by an audit hook, which would slow every `id()` and `open()` of the program."""

    def note(_: None, event: str, *details: Any) -> None:
        if event == "subprocess.Popen" and len(details) == 4:
            _note_launch(scope, *details[1:])

    follow(sys, "audit", note)


def watch_multiprocessing(scope: WatchScope, util: ModuleType) -> None:
    def note(pid: int, path: object, argv: Sequence[Any], *_: object) -> int:
        _note_launch(scope, argv, None, None)
        return pid

    follow(util, "spawnv_passfds", note)


def _note_launch(scope: WatchScope, argv: Sequence[Any], cwd: Any, env: Any) -> None:
    # A command that makes no sense is for the launch itself to refuse.
    with suppress(TypeError, ValueError, AttributeError, OSError):
        given = os.environ if env is None else env
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        for words in _commands([os.fsdecode(word) for word in argv]):
            if child := unwatched_child(scope, words, os.fsdecode(cwd or "."), variables):
                journal.add(child)


def _commands(argv: list[str]) -> list[list[str]]:
    """`argv`, or the commands in it if it is a shell's line."""
    if len(argv) < 3 or os.path.basename(argv[0]) not in _SHELLS or argv[1] != "-c":
        return [argv]
    words = shlex.shlex(argv[2], posix=True, punctuation_chars=";&|()")
    words.whitespace_split = True
    commands: list[list[str]] = [[]]
    for word in words:
        if word.strip(";&|()"):
            commands[-1].append(word)
        else:
            commands.append([])
    return commands


def unwatched_child(
    scope: WatchScope, words: Sequence[str], cwd: str, variables: Mapping[str, str]
) -> UnwatchedChild | None:
    """None unless the command `words` starts a Python that the watcher cannot reach."""
    variables, rest = dict(variables), list(words)
    while rest and (rest[0] in ("env", "/usr/bin/env", "exec", "-i") or "=" in rest[0]):
        if is_python(rest[0]) and os.path.isfile(rest[0]):
            break
        name, _, value = rest.pop(0).partition("=")
        if name == "-i":
            variables.clear()
        elif "$" not in value:
            variables[name] = value
    if not rest or not is_python(rest[0]):
        return None
    invocation = invocations.parse_invocation(rest[1:])
    if invocation.blocking:
        cause = f"-{invocation.blocking} {BLOCKING_OPTIONS[invocation.blocking]}"
    elif STARTUP not in variables.get("PYTHONPATH", "").split(os.pathsep):
        cause = "its PYTHONPATH does not keep the inherited one"
    elif FOLDER_VARIABLE not in variables:
        cause = f"its environment lacks {FOLDER_VARIABLE}"
    else:
        return None
    is_own = "--multiprocessing-fork" in rest or _runs_own_code(scope, invocation, rest[1:], cwd)
    return UnwatchedChild(tuple(rest), os.path.abspath(cwd), cause, is_own)


def _runs_own_code(scope: WatchScope, invocation: Invocation, words: list[str], cwd: str) -> bool:
    if os.path.basename(invocation.script or invocation.module or "") in _RUNNERS:
        return True
    names = [word for word in words if word == invocation.script or word.endswith(".py")]
    if invocation.module is not None:
        stem = invocation.module.replace(".", os.sep)
        names += [f"{stem}.py", os.path.join(stem, "__main__.py")]
    paths = (os.path.abspath(os.path.join(cwd, name)) for name in names)
    return any(os.path.exists(path) and scope.covers(path, "__main__") for path in paths)
