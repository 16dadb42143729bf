"""Swaps in watched code wherever a source file is loaded: import, runpy, pytest and runners.

Python first loads each file in its usual way, with its usual errors, warnings and cache. Watched
code exists in memory only.
"""

import __future__

import ast
import builtins
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from io import open_code
from types import CodeType, ModuleType
from typing import Any

from .compiling import watched_files, with_hooks
from .journal import journal
from .records import Unwatched
from .scope import WatchScope
from .shield import drop_own_frame

_LOADERS = ("importlib", "_frozen_importlib", "zipimport", "runpy", __name__.partition(".")[0])


def follow(owner: Any, name: str, then: Callable[..., Any]) -> None:
    """Pass what `owner.name` returns, and its arguments, through `then`."""
    first = getattr(owner, name)

    def both(*arguments: Any, **keywords: Any) -> Any:
        try:
            result = first(*arguments, **keywords)
        except BaseException as error:
            drop_own_frame(error)
            raise
        return then(result, *arguments, *keywords.values())

    setattr(owner, name, both)


def from_file(original: CodeType, path: str, module: str) -> CodeType:
    path = os.path.abspath(path)
    try:
        with open_code(path) as file:
            source = file.read()
    except OSError as error:
        journal.add(Unwatched(path, f"it could not be read: {error.strerror}"))
        return original
    return with_hooks(original, source, path, module)


def watch_imports(scope: WatchScope) -> None:
    def watched(code: CodeType | None, loader: SourceFileLoader, module: str | None) -> Any:
        path, module = os.fsdecode(loader.path), module or loader.name
        if code is None or not scope.covers(path, module):
            return code
        kind = type(loader)
        if any(getattr(kind, step) is not own for step, own in steps.items()):
            reason = f"{kind.__module__}.{kind.__name__} compiles it in a way of its own"
            journal.add(Unwatched(os.path.abspath(path), reason))
            return code
        return from_file(code, path, module)

    steps = {step: getattr(SourceFileLoader, step) for step in ("source_to_code", "get_data")}
    follow(SourceFileLoader, "get_code", watched)
    _pass_for_importlib(SourceFileLoader.get_code)


def _pass_for_importlib(wrapper: Any) -> None:
    """Python 3.10 puts a frame back when it raises again, but `import` drops importlib's own."""
    machinery = SourceFileLoader.source_to_code.__code__.co_filename
    wrapper.__code__ = wrapper.__code__.replace(co_filename=machinery)


def watch_run_path(scope: WatchScope) -> None:
    """This is also how a spawned child of multiprocessing gets the main script."""

    def watched(loaded: Any, *arguments: Any) -> Any:
        path = os.fsdecode(arguments[-1])
        if path.endswith(".pyc") or not scope.covers(path, "__main__"):
            return loaded
        if isinstance(loaded, tuple):  # Until Python 3.12, the file's name comes with its code.
            return from_file(loaded[0], path, "__main__"), *loaded[1:]
        return from_file(loaded, path, "__main__")

    follow(runpy, "_get_code_from_file", watched)


def watch_runner(scope: WatchScope) -> None:
    """coverage, cProfile, pdb and their kin pass the script's text to `compile` themselves.

    `compile` is wrapped only until the first of the user's files has loaded.
    """
    plain = builtins.compile

    def compile_watched(*arguments: Any, **keywords: Any) -> Any:
        caller = sys._getframe(1)
        # `compile` inherits its caller's `from __future__ import annotations`, which is now us.
        if len(arguments) < 4 and not keywords.get("dont_inherit"):
            inherited = caller.f_code.co_flags & __future__.annotations.compiler_flag
            keywords["flags"] = keywords.get("flags", 0) | inherited
        try:
            code = plain(*arguments, **keywords)
        except BaseException as error:
            drop_own_frame(error)
            raise
        if watched_files:
            if builtins.compile is compile_watched:
                builtins.compile = plain
            return code
        given = dict(zip(("source", "filename", "mode"), arguments, strict=False), **keywords)
        source, mode = given["source"], given["mode"]
        if type(code) is not CodeType or mode != "exec" or type(source) not in (str, bytes):
            return code
        # What importlib compiles goes into its cache, and our own compiling must stay plain.
        is_loader = str(caller.f_globals.get("__name__")).startswith(_LOADERS)
        path = code.co_filename
        if is_loader or not os.path.isfile(path) or not scope.covers(path, "__main__"):
            return code
        return with_hooks(code, source, os.path.abspath(path), "__main__")

    _pass_for_importlib(compile_watched)
    vars(builtins)["compile"] = compile_watched


def watch_pytest(scope: WatchScope, rewriter: ModuleType) -> None:
    """pytest has a loader of its own. Hooks go in after its asserts, and never meet its cache."""
    plain = rewriter.AssertionRewritingHook.exec_module

    def compiled(loader: Any, path: str, module: str) -> CodeType | None:
        """None leaves the file to pytest, which has its own words for one that is broken."""
        try:
            with open_code(path) as file:
                source = file.read()
            tree = ast.parse(source, path)
            rewriter.rewrite_asserts(tree, source, path, loader.config)
            return with_hooks(compile(tree, path, "exec", dont_inherit=True), tree, path, module)
        except (OSError, SyntaxError, ValueError):
            return None

    def exec_module(loader: Any, module: Any) -> None:
        __tracebackhide__ = True
        path, name = module.__spec__.origin, module.__spec__.name
        if scope.covers(path, name) and (code := compiled(loader, path, name)):
            exec(code, vars(module))
        else:
            plain(loader, module)

    rewriter.AssertionRewritingHook.exec_module = exec_module


def after_import(actions: Mapping[str, Callable[[ModuleType], None]]) -> None:
    """Run each action once its module has loaded. No other import gains a frame."""

    def arrange(created: None, loader: SourceFileLoader, spec: ModuleSpec) -> None:
        if spec.name in actions:
            follow(loader, "exec_module", lambda _, module: act(spec.name, module))

    def act(name: str, module: ModuleType) -> None:
        try:
            actions[name](module)
        except (AttributeError, ImportError) as error:
            journal.add(Unwatched(name, f"its version is not supported: {error}"))

    follow(SourceFileLoader, "create_module", arrange)
