"""Keeps hooks away from compilers that read bytecode. Those that read source never see them."""

import builtins
import sys
from types import CodeType, ModuleType
from typing import Any

from .compiling import without_hooks
from .loaders import follow
from .sites import idle
from .switch import IDLE, PickledByName


def spare_numba(bytecode: ModuleType) -> None:
    def plain(code: Any, function: Any) -> Any:
        return without_hooks(code) if isinstance(code, CodeType) else code

    follow(bytecode, "get_code_object", plain)


def spare_dynamo(_: ModuleType) -> None:
    """Make every expression idle inside torch.compile, which then traces it as it was written."""
    torch = sys.modules["torch"]
    is_traced = torch.compiler.is_dynamo_compiling
    # Frames that dynamo gives up on still run under its hook, which would compile the hooks.
    get_hook = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)

    class IdleWhileCompiled(PickledByName):
        def __contains__(self, expression: str) -> bool:
            return is_traced() or expression in idle or get_hook() is not None

        def __call__(self) -> None:
            """Dynamo takes a builtin only if it is a constant or can be called."""

    setattr(builtins, IDLE, IdleWhileCompiled())
