"""Finds the callable that `--call file.py:name` or `--call module:name` names."""

import difflib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class LoadError(Exception):
    """The message is meant for the user."""


def load_callable(spec: str) -> Callable[..., Any]:
    source, _, name = spec.rpartition(":")
    if not source or not name:
        raise LoadError(f"{spec!r} is not FILE.py:NAME or MODULE:NAME")
    is_file = source.lower().endswith(".py") or os.sep in source
    if is_file and not os.path.isfile(source):
        raise LoadError(f"{source}: no such file")
    try:
        found: Any = _import_file(source) if is_file else _import_module(source)
    except (Exception, SystemExit) as error:
        raise LoadError(f"importing {source} raised {type(error).__name__}: {error}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            near = difflib.get_close_matches(part, dir(found), n=1)
            hint = f": did you mean {near[0]}?" if near else ""
            raise LoadError(f"{source} has no {name!r}{hint}")
        found = getattr(found, part)
    if not callable(found):
        raise LoadError(f"{spec} is not callable: its type is {type(found).__name__}")
    return found  # type: ignore[no-any-return]


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    return importlib.import_module(name)


def _import_file(path: str) -> ModuleType:
    """Import it as a member of its package, if it has one, so that relative imports work."""
    path = os.path.abspath(path)
    root, packages = os.path.dirname(path), list[str]()
    while os.path.isfile(os.path.join(root, "__init__.py")) and root != os.path.dirname(root):
        root, package = os.path.split(root)
        packages.insert(0, package)
    sys.path.insert(0, root)
    # Neighbours stay importable by their bare names, as when the file is run as a script.
    sys.path.extend([os.path.dirname(path), os.getcwd()])
    if packages:
        importlib.import_module(".".join(packages))
    name = ".".join([*packages, os.path.splitext(os.path.basename(path))[0]])
    if name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == path:
            return sys.modules[name]
        name += "_under_test"
    loader = importlib.machinery.SourceFileLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
