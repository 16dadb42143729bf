"""Finds the first node of a backward pass whose float16 gradient is infinite or NaN.

That node is then run again with its operations in float32. Loss scaling overflows on purpose, so
nothing is reported of gradients that the optimizer skips.
"""

import math
from collections import deque
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import torch

from .. import stacks
from ..arrays import dtype_of, is_finite
from ..journal import journal
from ..libraries import dtypes_met
from ..loaders import follow
from ..shield import drop_own_frame, repeating, shielded
from ..tensors import Unseen, quiet_mode
from .distance import distance
from .lanes import is_shadowable, tensors_in
from .records import GradientOverflow, LayerName
from .shadows import widened

_SUBJECT = "torch.autograd"

layer_nodes: deque[tuple[range, LayerName]] = deque(maxlen=1 << 14)
"""The sequence numbers of the nodes that each recent layer call made, inner layers first."""
_unresolved: dict[GradientOverflow, Any] = {}
"""Those that no optimizer has yet stepped past, each with a leaf whose gradient it spoilt."""


def _are_finite(values: Any) -> bool:
    with Unseen():
        return all(map(is_finite, filter(is_shadowable, tensors_in(values))))


class _InFloat32(quiet_mode()):  # type: ignore[misc]
    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return op(*widened(args, {}), **widened(kwargs or {}, {}))


class _BackwardPass:
    is_scaled = False
    """The program uses a GradScaler."""

    def __init__(self) -> None:
        self._handles: list[Any] = []
        self._leaves: list[Any] = []
        self._is_spoilt = False
        self._found: Any = None

    def begin(self, outputs: Any, gradients: Any) -> None:
        with Unseen():
            roots = [tensor.grad_fn for tensor in filter(is_shadowable, tensors_in(outputs))]
        if not _are_finite((outputs, gradients)):
            return  # The forward pass is to blame.
        waiting = list(filter(None, roots))
        seen = set(waiting)
        for node in waiting:
            if node.name().endswith("AccumulateGrad"):
                self._leaves.append(node.variable)
                continue
            self._handles.append(node.register_hook(partial(self._hook, node)))
            for earlier, _ in node.next_functions:
                if earlier is not None and earlier not in seen:
                    seen.add(earlier)
                    waiting.append(earlier)

    def _hook(self, node: Any, produced: Any, received: Any) -> None:
        if not self._is_spoilt:
            shielded(_SUBJECT, self._look, node, produced, received)

    def _look(self, node: Any, produced: Any, received: Any) -> None:
        for index, gradient in enumerate(produced):
            if dtype_of(gradient) == "float16" and not _are_finite(gradient):
                self._is_spoilt = True
                if _are_finite(received):
                    self._explain(node, received, gradient, index)
                return

    def _explain(self, node: Any, received: Any, gradient: Any, index: int) -> None:
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            return  # Python code may not be run twice. If it is the user's, its lines are watched.
        with repeating("float32"):
            with torch.no_grad(), torch._C.DisableTorchFunction(), _InFloat32():
                wide = node(*received)
            with Unseen():
                wide = wide[index] if type(wide) is tuple else wide
                off = distance(gradient, wide.float().sum_to_size(gradient.shape), masked=-math.inf)
        if off.worst == math.inf:
            number = node._sequence_nr()
            layer = next((name for nodes, name in list(layer_nodes) if number in nodes), None)
            self._found = partial(
                GradientOverflow, op=node.name(), layer=layer, got=off.got, want=off.want
            )

    def end(self, result: Any) -> None:
        for handle in self._handles:
            handle.remove()
        if self._found and (span := stacks.user_line()):
            with Unseen():
                spoilt = [leaf for leaf in self._leaves if not _are_finite(leaf.grad)]
            if spoilt or not _are_finite(result):
                journal.add(record := self._found(span=span, library="torch", dtype="float16"))
                _unresolved[record] = spoilt[0] if spoilt else None


def note_optimizer_step(optimizer: Any) -> None:
    for record, leaf in list(_unresolved.items()):
        if any(leaf is each for group in optimizer.param_groups for each in group["params"]):
            _unresolved.pop(record, None)
            with Unseen():
                fate = "skipped" if _are_finite(leaf.grad) else "applied"
            journal.add(replace(record, fate=fate))


def watch_gradients() -> None:
    """Wrap the call that both `backward` and `grad` end in. torch has it since version 2.4."""
    plain = getattr(torch.autograd, "_engine_run_backward", None)
    if plain is None or not hasattr(torch.amp, "GradScaler"):
        return

    @wraps(plain)
    def run_backward(*arguments: Any, **keywords: Any) -> Any:
        watched = result = None
        is_spared = _BackwardPass.is_scaled or torch.compiler.is_compiling()
        if "float16" in dtypes_met and not is_spared:
            shielded(_SUBJECT, (watched := _BackwardPass()).begin, *arguments[:2])
        try:
            return (result := plain(*arguments, **keywords))
        except BaseException as error:
            drop_own_frame(error)
            raise
        finally:
            if watched is not None:
                shielded(_SUBJECT, watched.end, result)

    def note_scaler(scaled: Any, scaler: Any, *_: Any) -> Any:
        _BackwardPass.is_scaled |= scaler.is_enabled()
        return scaled

    torch.autograd._engine_run_backward = run_backward
    follow(torch.amp.GradScaler, "scale", note_scaler)
