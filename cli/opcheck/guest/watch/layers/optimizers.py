"""Finds what 16-bit parameters lose inside an optimizer's `step`: its eps, or the update itself.

On a sampled step, a second optimizer of the same class takes that step on float32 copies of a few
rows. torch's own hooks are used, so that a step inside a library's trainer is seen too.
"""

import sys
from dataclasses import dataclass, field
from functools import partial
from inspect import unwrap
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .. import stacks
from ..arrays import dtype_of, is_narrow
from ..guards import vanishes
from ..journal import journal
from ..records import VanishedGuard
from ..scope import is_within
from ..shield import repeating, shielded
from ..sites import next_due
from ..tensors import TORCH, Unseen, why_unreadable
from .gradients import note_optimizer_step
from .records import AbsorbedSteps

_MOST_PARAMETERS, _MOST_ELEMENTS = 16, 1 << 14


@dataclass
class _Sample:
    """The first rows of a parameter and of its state, in float32, as they were before a step."""

    parameter: Any
    group: dict[str, Any]
    values: Any
    state: dict[str, Any]


@dataclass
class _Tally:
    steps: int = 0
    due: int = 1
    samples: list[_Sample] = field(default_factory=list)
    meant: float = 0.0
    """The total size of the sampled updates."""
    lost: float = 0.0
    """Of those that left their weight as it was."""


def _first_rows(value: Any, parameter: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.shape == parameter.shape and value.numel() > _MOST_ELEMENTS:
        value = value[: max(1, _MOST_ELEMENTS // value[0].numel())]
    return value.detach().float().clone()


def _torch_class(optimizer: Any) -> Any:
    """The class of torch's whose `step` it uses, or None: no other code may be run twice."""
    kind = next(base for base in type(optimizer).__mro__ if "step" in vars(base))
    return kind if is_within(kind.__module__, "torch.optim") else None


def _meant_update(optimizer: Any, sample: _Sample) -> Any:
    weights, kind = sample.values.clone(), _torch_class(optimizer)
    weights.grad = _first_rows(sample.parameter.grad, sample.parameter)
    plain = {"params": [weights], "fused": False, "foreach": False, "capturable": False}
    twin = object.__new__(kind)
    vars(twin).update(
        defaults=optimizer.defaults,
        state={weights: sample.state},
        param_groups=[sample.group | plain],
    )
    unwrap(kind.step)(twin)  # Without the program's hooks.
    return weights - sample.values


_tallies: WeakKeyDictionary[Any, _Tally] = WeakKeyDictionary()


def _before_step(optimizer: Any) -> None:
    note_optimizer_step(optimizer)
    tally = _tallies.get(optimizer) or _tallies.setdefault(optimizer, _Tally())
    tally.steps += 1
    if tally.steps < tally.due or _torch_class(optimizer) is None:
        return
    tally.due = next_due(tally.steps)
    with Unseen():
        narrow = [
            (parameter, group)
            for group in optimizer.param_groups
            for parameter in group["params"]
            if is_narrow(dtype_of(parameter)) and parameter.requires_grad
            if not why_unreadable(parameter)
        ]
        # An odd stride takes in both weights and biases.
        for parameter, group in narrow[:: len(narrow) // _MOST_PARAMETERS | 1]:
            state = optimizer.state.get(parameter, {})
            state = {key: _first_rows(value, parameter) for key, value in state.items()}
            values = _first_rows(parameter, parameter)
            tally.samples.append(_Sample(parameter, group, values, state))


def _after_step(optimizer: Any) -> None:
    tally = _tallies.get(optimizer)
    if tally is None or not tally.samples:
        return
    with Unseen():
        samples, tally.samples = [s for s in tally.samples if s.parameter.grad is not None], []
    if not samples or (span := stacks.user_line()) is None:
        return
    where: Any = {"span": span, "library": "torch", "op": f"{type(optimizer).__name__}.step"}
    for sample in samples:
        eps, dtype = sample.group.get("eps", 0.0), dtype_of(sample.parameter)
        if vanishes(eps, dtype) and not sample.group.get("fused"):  # Fused, it is in float32.
            journal.add(VanishedGuard(**where, dtype=dtype, got=0.0, want=eps))
            return
    with repeating("float32"), TORCH.replaying(), Unseen():
        for sample in samples:
            meant = _meant_update(optimizer, sample).abs().nan_to_num(0, 0)
            is_unchanged = _first_rows(sample.parameter, sample.parameter) == sample.values
            weight = sample.parameter.numel() / max(1, meant.numel())
            tally.meant += weight * meant.sum().item()
            tally.lost += weight * meant[is_unchanged].sum().item()
    share = tally.lost / tally.meant if tally.meant else 0.0
    journal.add(AbsorbedSteps(**where, dtype=dtype, steps=tally.steps, lost=share))


def watch_optimizers() -> None:
    def hook(look: Any, optimizer: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            shielded("torch.optim", look, optimizer)

    hooks = sys.modules["torch.optim.optimizer"]
    hooks.register_optimizer_step_pre_hook(partial(hook, _before_step))
    hooks.register_optimizer_step_post_hook(partial(hook, _after_step))
