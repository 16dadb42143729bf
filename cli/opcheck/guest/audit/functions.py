"""What the user's function takes, where it is defined, and how a script can get hold of it."""

import inspect
import keyword
import linecache
import os
import sys
import sysconfig
from typing import Any

# Names that the scripts use for other things.
_TAKEN = {"x", "y", "a", "b", "weight", "bias", "np", "print", "repr", "range", "hasattr"}


def describe(function: Any, spec: str | None) -> dict[str, Any]:
    source, _, path = (spec or f":{getattr(function, '__name__', '')}").rpartition(":")
    name = path.rpartition(".")[2]
    if name in _TAKEN or not name.isidentifier():
        name = "function"
    return {
        "name": name,
        "parameters": _parameters(function),
        "definition": _definition(function),
        "imports": _imports(source, path, name) if spec else "",
    }


def _inner(function: Any) -> Any:
    """A torch.nn.Module or a torch.library.custom_op hides its signature behind __call__."""
    return getattr(function, "forward", None) or getattr(function, "_init_fn", function)


def _parameters(function: Any) -> list[dict[str, Any]] | None:
    try:
        parameters = inspect.signature(_inner(function)).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        {"name": each.name, "kind": each.kind.name, "required": each.default is each.empty}
        for each in parameters
    ]


def _definition(function: Any) -> dict[str, Any] | None:
    inner = inspect.unwrap(_inner(function))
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
    return {"path": code.co_filename, "line": number, "text": text, "name": code.co_name}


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
