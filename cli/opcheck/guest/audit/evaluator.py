"""Runs calls, each given as the source of its inputs and an expression."""

import contextlib
import functools
import importlib
import os
import re
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from ..loading import LoadError, load_callable
from .functions import describe
from .installed import is_installed

Reply = tuple[dict[str, Any], list[bytearray]]

_BATCH_SECONDS = 0.5
_PLAIN = (np.ndarray, np.generic, int, float)
_DTYPE = re.compile(r"b?float\d+|u?int\d+|complex\d+|bool")


def dtype_name(array: Any, namespace: Any) -> str:
    if isinstance(array.dtype, np.dtype) and _DTYPE.fullmatch(name := array.dtype.type.__name__):
        return str(name)  # Far quicker than str(dtype).
    text = str(array.dtype)
    if found := _DTYPE.search(text.lower()):
        return found.group()
    # The Array API promises only that a dtype equals the namespace's attribute of its name.
    names = filter(_DTYPE.fullmatch, dir(namespace))
    return next((name for name in names if getattr(namespace, name) == array.dtype), text)


def _version(module: str) -> str:
    package = sys.modules[module.partition(".")[0]]
    return str(getattr(sys.modules[module], "__version__", getattr(package, "__version__", "")))


def _reason(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__


@functools.lru_cache(maxsize=4096)
def _compiled(source: str, mode: str) -> Any:
    return compile(source, "<opcheck>", mode)


def _holder(returned: Any, changed: list[str]) -> str | None:
    """Where the result is, if what was returned is no array."""
    if isinstance(returned, tuple) and returned:
        return "tuple"
    return "input" if returned is None and changed else None


def _is_same_memory(result: Any, array: Any) -> bool:
    """Whether the result is the input itself, or a view of all of it: work done in place."""
    if result is array or getattr(result, "shape", None) != array.shape:
        return result is array
    if hasattr(result, "data_ptr") and hasattr(array, "data_ptr"):
        return bool(result.data_ptr() == array.data_ptr())
    return isinstance(result, np.ndarray) and np.may_share_memory(result, array)


class Evaluator:
    def __init__(self, function: Any = None) -> None:
        self._function = function
        self._names: dict[str, Any] = {"np": np}
        self._loaded: dict[str, Any] = {}
        self._readers: dict[str, str] = {}
        self._models: dict[str, dict[str, Any]] = {}

    def answer(self, request: dict[str, Any]) -> Reply:
        verb: Callable[[dict[str, Any]], Reply] = getattr(self, f"_{request['verb']}")
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                return verb(request)
            except LoadError as error:
                return {"error": str(error)}, []
            except (Exception, SystemExit) as error:
                return {"error": _reason(error)}, []

    def _open(self, request: dict[str, Any]) -> Reply:
        # The user's file comes first: it may configure the framework before importing it.
        if request["call"] and self._function is None:
            self._function = load_callable(request["call"])
        if self._function is None:
            sys.path.append(os.getcwd())
        exec(request["imports"], self._names)
        installed = [name for name in request["optional_modules"] if is_installed(name)]
        for name in installed:
            self._names[name] = importlib.import_module(name)
        self._readers, self._models = request["readers"], {}
        defaults = eval(request["defaults"], self._names)
        return {
            "version": _version(request["module"]),
            "defaults": [dtype_name(array, self._names.get("xp")) for array in defaults],
            "installed": installed,
            "has_ml_dtypes": is_installed("ml_dtypes"),
            "function": self._adopt(request["call"]),
            "imported": [name for name in request["frameworks"] if name in sys.modules],
        }, []

    def _load(self, request: dict[str, Any]) -> Reply:
        exec(request["imports"], self._loaded)
        return {}, []

    def _find(self, request: dict[str, Any]) -> Reply:
        for name in request["names"]:
            with contextlib.suppress(AttributeError):
                if callable(found := eval(name, self._names)) and not isinstance(found, type):
                    return {"name": name}, []
        return {}, []

    def _describe(self, request: dict[str, Any]) -> Reply:
        return asdict(describe(eval(request["expression"], self._names))), []

    def _adopt(self, spec: str | None) -> dict[str, Any] | None:
        if self._function is None:
            return None
        description = describe(self._function, spec)
        self._names[description.name] = self._function
        return asdict(description)

    def _calls(self, request: dict[str, Any]) -> Reply:
        """Makes calls in turn, and stops early if they are slow. All values share one buffer."""
        replies, buffer, deadline = [], bytearray(), time.perf_counter() + _BATCH_SECONDS
        for call in request["calls"]:
            try:
                replies.append(self._call(call, buffer))
            except (Exception, SystemExit) as error:
                replies.append({"error": _reason(error)})
            if time.perf_counter() > deadline:
                break
        return {"replies": replies}, [buffer]

    def _call(self, request: dict[str, Any], buffer: bytearray) -> dict[str, Any]:
        model = request["model"]
        if model not in self._models:
            built = dict(self._names)
            exec(model, built)
            self._models[model] = built
        names = self._models[model] | self._loaded
        exec(_compiled(request["inputs"], "exec"), names)
        before = {name: self._bytes(names[name]) for name in request["watched"]}
        start = time.perf_counter()
        result = eval(_compiled(request["expression"], "eval"), names)
        changed = [name for name in before if self._bytes(names[name]) != before[name]]
        if not hasattr(result, "dtype") and type(result) not in (int, float):
            reason = f"it returned {type(result).__name__}, not an array or a number"
            return {"error": reason, "result_in": _holder(result, changed)}
        dtype, values = self._read(result)
        seconds = time.perf_counter() - start
        shape = values.shape
        if request["pick"] is not None and shape == tuple(request["shape"]):
            values = np.asarray(values[tuple(request["pick"])])
        elif request["pick"] is not None or values.size > request["limit"]:
            values = np.zeros(0)
        wide = {"i": "<i8", "u": "<u8"}.get(values.dtype.kind, "<f8")
        offset = len(buffer)
        buffer += values.astype(wide).tobytes()
        separate = (name for name in changed if not _is_same_memory(result, names[name]))
        return {
            "dtype": dtype,
            "shape": shape,
            "carrier": wide,
            "offset": offset,
            "count": values.size,
            "seconds": seconds,
            "native": not isinstance(result, _PLAIN),
            "changed": next(separate, None),
        }

    def _bytes(self, array: Any) -> bytes:
        return bytes(self._read(array)[1].tobytes())

    def _read(self, result: Any) -> tuple[str | None, Any]:
        if type(result) in (int, float):
            return None, np.asarray(result)
        dtype = dtype_name(result, self._names.get("xp"))
        if isinstance(result, _PLAIN):
            return dtype, np.asarray(result)
        reader = self._readers.get(dtype, self._readers["other"])
        return dtype, np.asarray(eval(_compiled(reader, "eval"), self._names, {"y": result}))
