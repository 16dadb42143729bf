"""Finds what 16-bit parameters lose inside an optimizer's `step`: its eps, or the update itself.

On a sampled step, a second optimizer of the same class takes that step on float32 copies of a few
rows. torch's own hooks are used, so that a step inside a library's trainer is seen too.
"""

import sys
from dataclasses import dataclass, field
from inspect import unwrap
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from . import stacks
from .arrays import dtype_of, is_narrow
from .guards import vanishes
from .journal import journal
from .layers.gradients import note_optimizer_step
from .records import AbsorbedSteps, LayerNotJudged, Unwatched, VanishedGuard
from .scope import is_within
from .shield import is_from_signal_handler, shielded
from .sites import next_due
from .tensors import TORCH, Unseen, why_unreadable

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
    if not isinstance(value, sys.modules["torch"].Tensor):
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


class _Optimizers:
    def __init__(self) -> None:
        self._tallies: WeakKeyDictionary[Any, _Tally] = WeakKeyDictionary()

    def report(self, event: str, reason: str = "") -> None:
        journal.add(Unwatched("torch.optim", reason))

    def before(self, optimizer: Any) -> None:
        note_optimizer_step(optimizer)
        tally = self._tallies.get(optimizer) or self._tallies.setdefault(optimizer, _Tally())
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

    def after(self, optimizer: Any) -> None:
        tally = self._tallies.get(optimizer)
        if tally is None or not tally.samples:
            return
        with Unseen():
            samples, tally.samples = [s for s in tally.samples if s.parameter.grad is not None], []
        if not samples or (span := stacks.user_line()) is None:
            return
        name, dtype = f"{type(optimizer).__name__}.step", dtype_of(samples[0].parameter)
        for sample in samples:
            eps, own = sample.group.get("eps", 0.0), dtype_of(sample.parameter)
            if vanishes(eps, own) and not sample.group.get("fused"):  # Fused, it is in float32.
                journal.add(
                    VanishedGuard(span=span, library="torch", op=name, dtype=own, value=eps)
                )
                return
        try:
            with TORCH.replaying(), Unseen():
                for sample in samples:
                    _add_up(tally, sample, _meant_update(optimizer, sample).abs().nan_to_num(0, 0))
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            journal.add(LayerNotJudged(name, "it could not be repeated in float32"))
        else:
            share = tally.lost / tally.meant if tally.meant else 0.0
            journal.add(
                AbsorbedSteps(
                    span=span, library="torch", op=name, dtype=dtype, steps=tally.steps, lost=share
                )
            )


def _add_up(tally: _Tally, sample: _Sample, meant: Any) -> None:
    is_unchanged = _first_rows(sample.parameter, sample.parameter) == sample.values
    weight = sample.parameter.numel() / max(1, meant.numel())
    tally.meant += weight * meant.sum().item()
    tally.lost += weight * meant[is_unchanged].sum().item()


def watch_optimizers(torch: ModuleType) -> None:
    from torch.optim.optimizer import (
        register_optimizer_step_post_hook,
        register_optimizer_step_pre_hook,
    )

    optimizers = _Optimizers()

    def hook_for(look: Any) -> Any:
        def hook(optimizer: Any, *_: Any) -> None:
            if not torch.compiler.is_compiling():
                shielded(look, optimizers, optimizer)

        return hook

    register_optimizer_step_pre_hook(hook_for(_Optimizers.before))
    register_optimizer_step_post_hook(hook_for(_Optimizers.after))
