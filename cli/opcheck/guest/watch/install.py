"""Starts watching in this interpreter, before the program's first line."""

import ast
import atexit
import builtins
import os
import sys
from contextlib import suppress
from functools import partial
from types import ModuleType

from . import compilers, launches, loaders
from .compiling import no_warnings
from .hooks import hooks
from .invocations import FOLDER_VARIABLE, INCLUDE
from .journal import journal
from .records import ProcessStart
from .rewrite import rewrite
from .scope import WatchScope
from .script import watch_script
from .sites import idle
from .switch import HOOKS, IDLE, set_switch


def install(loaded_before: set[str]) -> None:
    folder = os.environ[FOLDER_VARIABLE]
    with open(os.path.join(folder, INCLUDE), encoding="utf-8") as file:
        scope = WatchScope(file.read().split())
    journal.folder = folder
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=journal.forget)
    atexit.register(_finish)
    vars(builtins).update({HOOKS: hooks, IDLE: idle})
    set_switch(on=True)
    loaders.after_import(
        {
            "_pytest.assertion.rewrite": partial(loaders.watch_pytest, scope),
            "multiprocessing.util": partial(launches.watch_multiprocessing, scope),
            "numba.core.bytecode": compilers.spare_numba,
            "torch": _watch_torch,
            "torch._dynamo": compilers.spare_dynamo,
        }
    )
    loaders.watch_imports(scope)
    loaders.watch_run_path(scope)
    launches.watch_subprocess(scope)
    watch_script(scope)
    if not (os.path.isfile(sys.argv[0]) and scope.covers(sys.argv[0], "__main__")):
        loaders.watch_runner(scope)
    _unshadow(set(sys.modules) - loaded_before)
    journal.add(ProcessStart(_unwatched_text()))


def _watch_torch(_: ModuleType) -> None:
    from .layers import gradients, optimizers, passes

    passes.watch_modules()
    gradients.watch_gradients()
    optimizers.watch_optimizers()


def _unshadow(modules: set[str]) -> None:
    """If the program has a `token.py` of its own, it must not get the one that we imported."""
    script = sys.argv[0]
    folder = os.path.dirname(os.path.realpath(script)) if os.path.isfile(script) else "."
    for name in modules:
        stem = os.path.join(folder, name.partition(".")[0])
        if os.path.isfile(stem + ".py") or os.path.isfile(stem + "/__init__.py"):
            del sys.modules[name]


def _unwatched_text() -> str | None:
    """How this interpreter is given code that is in no file, if that code could matter."""
    if sys.argv[0] in ("", "-"):
        return "the code on standard input"
    if sys.argv[0] == "-c":
        with suppress(SyntaxError, ValueError, RecursionError), no_warnings():
            text = sys.orig_argv[-len(sys.argv)]
            if rewrite(ast.parse(text.removeprefix("-c")), "") is not None:
                return "the code after -c"
    return None


def _finish() -> None:
    # Shutdown resets the builtins before it runs the last finalizers, which may be hooked code.
    set_switch(on=False)
    journal.flush()
