"""Compares each torch module that computes in 16 bits with its own float32 result.

No `forward` runs twice. While a sampled call runs, `shadows` repeats each of torch's operations on
float32 copies, so caches, running statistics, hooks and the random state are never touched.
`passes` decides which calls are sampled, `verdicts` judges them, and `incidents` follows a fault.
"""

import sys
from _thread import _local
from collections.abc import Callable
from typing import Any


class _Running(_local):
    call: Any = None
    """The innermost `LayerCall`. The rest of this package loads only with torch."""


running = _Running()


def is_module(value: Any) -> bool:
    return "torch" in sys.modules and issubclass(type(value), sys.modules["torch"].nn.Module)


def is_inside() -> bool:
    """Whether this code runs in a layer that is being watched."""
    return running.call is not None and bool(running.call.dtype)


def is_shadowed() -> bool:
    return running.call is not None and running.call.lane is not None


def on_narrow_output(action: Callable[[], None]) -> None:
    """Call `action` if the innermost running layer returns a 16-bit tensor."""
    if running.call is not None:
        running.call.on_narrow_output.append(action)
