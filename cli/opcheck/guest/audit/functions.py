"""What the user's function takes, where it is defined, and how a script can get hold of it."""

import inspect
import keyword
import linecache
import os
import re
import sys
import sysconfig
from dataclasses import dataclass
from typing import Any

from ..loading import LoadError
from . import signatures
from .signatures import FormalParameter, LayerInfo

_TAKEN = re.compile(
    "[xyabqkv]|logits|labels|groups|weight|bias|out|before|loaded|copy|np|print|repr|str|range|hasattr"
)
"""Names that the scripts use for other things."""


@dataclass(frozen=True)
class DefinitionLine:
    path: str
    line: int
    text: str
    name: str


@dataclass(frozen=True)
class FunctionInfo:
    name: str
    """What scripts call it."""
    parameters: tuple[FormalParameter, ...] | None
    """None if it has no signature to read."""
    definition: DefinitionLine | None
    imports: str
    """The source with which a reproducer gets hold of it."""
    dtypes: tuple[str, ...] | None
    """The only dtypes that it has code for, if that is known."""
    layer: LayerInfo | None
    """Set for an instance of a torch module."""
    constructor: tuple[FormalParameter, ...] | None
    """Set for the class of a torch module."""


def describe(function: Any, spec: str | None = None) -> FunctionInfo:
    source, _, path = (spec or f":{getattr(function, '__name__', '')}").rpartition(":")
    name = path.rpartition(".")[2]
    if _TAKEN.fullmatch(name) or not name.isidentifier():
        name = "function"
    is_module, is_class = signatures.is_module(function), isinstance(function, type)
    if is_class and not is_module:
        raise LoadError(f"{path} is a class: make an instance in a file, and name that with --call")
    return FunctionInfo(
        name,
        signatures.call_parameters(function),
        _definition(function),
        _imports(source, path, name) if spec else "",
        signatures.loop_dtypes(function),
        signatures.describe_layer(function) if is_module and not is_class else None,
        signatures.parameters_of(function) if is_module and is_class else None,
    )


def _definition(function: Any) -> DefinitionLine | None:
    inner = inspect.unwrap(signatures.body_of(function))
    code = getattr(getattr(inner, "func", inner), "__code__", None)
    libraries = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    if code is None or code.co_filename.startswith(libraries):
        return None
    lines = linecache.getlines(code.co_filename)
    if "site-packages" in code.co_filename or not 0 < code.co_firstlineno <= len(lines):
        return None
    # co_firstlineno is that of the first decorator.
    numbers = range(code.co_firstlineno, len(lines) + 1)
    number = next((i for i in numbers if f"def {code.co_name}" in lines[i - 1]), numbers[0])
    text = lines[number - 1].rstrip("\r\n")
    return DefinitionLine(code.co_filename, number, text, code.co_name)


def _module_of(path: str) -> tuple[str, str] | None:
    """The folder to import the file from, and its name there."""
    for name, module in list(sys.modules.items()):
        if vars(module).get("__file__") == path if inspect.ismodule(module) else False:
            parts = name.split(".")
            root = os.path.splitext(path)[0]
            importable = all(p.isidentifier() and not keyword.iskeyword(p) for p in parts)
            if importable and path.endswith(".py") and root.endswith(os.path.join("", *parts)):
                return os.path.dirname(root[: len(root) - len(name) + 1]), name
    return None


def _imports(source: str, path: str, name: str) -> str:
    first, dot, rest = path.partition(".")
    if os.path.isfile(source):
        file = os.path.abspath(source)
        found = _module_of(file)
        if found is None:
            return (
                f"import runpy, sys\nsys.path.insert(0, {os.path.dirname(file)!r})\n"
                f"{name} = runpy.run_path({file!r})[{first!r}]{dot}{rest}"
            )
        folder, source = found
    else:
        folder = os.getcwd()
    top = os.path.join(folder, source.partition(".")[0])
    local = os.path.exists(top) or os.path.exists(top + ".py")
    lines = [f"import sys\nsys.path.insert(0, {folder!r})"] if local else []
    lines.append(f"from {source} import {first}")
    return "\n".join(lines + [f"{name} = {path}"] * (name != path))
