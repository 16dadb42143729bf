"""Loads a workload, then calls it in timed batches, all in one flush mode."""

import ctypes
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ..channel import Channel
from ..loading import LoadError, load_callable
from .values import flatten


def _waiter() -> Callable[[Any], object]:
    """JAX returns before it has computed, and MLX computes only when asked."""
    if "jax" in sys.modules:
        return sys.modules["jax"].block_until_ready  # type: ignore[no-any-return]
    if "mlx.core" in sys.modules:
        return sys.modules["mlx.core"].eval  # type: ignore[no-any-return]
    return id


def _describe(error: BaseException) -> str:
    text = f"raised {type(error).__name__}: {error}"
    here = os.path.dirname(__file__)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if here not in f.filename]
    own = [frame for frame in frames if "-packages" not in frame.filename] or frames
    return f"{text} (at {own[-1].filename}:{own[-1].lineno})" if own else text


def _cpu_nanoseconds() -> int:
    """Of this process and the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time_ns() + int((children.ru_utime + children.ru_stime) * 1e9)


class _CallRunner:
    """Each method is a request that opcheck can send."""

    function: Callable[[], Any]
    result: Any = None

    def load(self, target: dict[str, Any], flush: bool) -> dict[str, Any]:
        if "call" in target:
            self.function = load_callable(target["call"])
        else:
            from .models import load_model

            self.function = load_model(target, flush)
        return {}

    def census(self, mode: int, begin: bool, trap: bool) -> dict[str, Any]:
        """Has the preload library set and log the state of every thread."""
        if function := getattr(ctypes.CDLL(None), "opcheck_preload_census", None):
            function.argtypes = [ctypes.c_int, ctypes.c_bool, ctypes.c_bool]
            function.restype = ctypes.c_bool
        return {"preloaded": bool(function and function(mode, begin, trap))}

    def clocks(self) -> dict[str, Any]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        return {"own": time.process_time(), "children": children}

    def run(self, calls: int) -> dict[str, Any]:
        function, wait = self.function, _waiter()
        start = _cpu_nanoseconds()
        for _ in range(calls):
            self.result = None
            self.result = function()
            wait(self.result)
        if isinstance(self.result, (GeneratorType, CoroutineType, AsyncGeneratorType)):
            raise LoadError("the call returned a generator or coroutine, whose code never ran")
        return {"nanoseconds": _cpu_nanoseconds() - start}


def serve(channel: Channel) -> None:
    runner = _CallRunner()
    for message in channel:
        verb, arguments = message.body
        try:
            if verb == "result":
                leaves = list(flatten(runner.result))
                channel.send({"leaves": [leaf for leaf, _ in leaves]}, [data for _, data in leaves])
            else:
                channel.send(getattr(runner, verb)(**arguments))
        except LoadError as error:
            channel.send({"refusal": str(error)})
        except BaseException as error:
            channel.send({"failure": _describe(error)})
