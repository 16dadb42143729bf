"""Finds running statistics that overflow or stall. Call these within `Unseen`.

Neither shows in training, where a batch norm's output is right all the same. torch updates its
statistics inside one kernel, so a ledger repeats that update for a few channels.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch

from ...dtypes import DTYPES
from .. import stacks
from ..arrays import dtype_of, is_narrow
from ..journal import journal
from ..ledgers import Ledger
from .frames import LayerCall
from .lanes import is_shadowable
from .records import StalledStatistic
from .verdicts import are_sound, unconfirmed_overflow

_CHANNELS = 4
_MOST_ELEMENTS = 1 << 16
_NAMES = ("running_var", "running_mean")


@dataclass(eq=False)
class Statistic:
    ledger: Ledger
    values: list[float]
    largest_step: float = 0.0


def _probed(call: LayerCall, name: str) -> list[float]:
    return list(call.module._buffers[name][:_CHANNELS].tolist())


def _finite_buffers(module: Any) -> set[str]:
    """Of the float16 buffers that a call in training may update."""
    return {
        name
        for name, buffer in (module._buffers.items() if module.training else ())
        if dtype_of(buffer) == "float16" and is_shadowable(buffer)
        if buffer.numel() <= _MOST_ELEMENTS and buffer.max() < math.inf
    }


def before_batch(call: LayerCall) -> None:
    call.statistics = _finite_buffers(call.module)
    module, known = call.module, call.history.statistics
    is_norm = isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
    if not (is_norm and module.training and type(module.momentum) is float):
        known.clear()
        return
    for name in _NAMES:
        buffer = module._buffers.get(name)
        if not (is_narrow(dtype_of(buffer)) and is_shadowable(buffer)):
            known.pop(name, None)
        elif name not in known or known[name].values != _probed(call, name):  # It has been loaded.
            values = _probed(call, name)
            known[name] = Statistic(Ledger(values, values), values)


def after_batch(call: LayerCall, *, is_first: bool) -> None:
    """`is_first` unless a fault that may explain an overflow has been seen in this pass."""
    for name in call.statistics - _finite_buffers(call.module) if is_first else ():
        buffer = call.module._buffers.get(name)
        is_readable = dtype_of(buffer) == "float16" and is_shadowable(buffer)
        if is_readable and not are_sound([buffer]) and are_sound(call.inputs):
            journal.add(unconfirmed_overflow(call, buffer.max().item(), name))
    if not (call.history.statistics and call.inputs and is_shadowable(call.inputs[0])):
        return
    channels = call.inputs[0][:, :_CHANNELS].transpose(0, 1).flatten(1).float()
    batch = dict(zip(_NAMES, torch.var_mean(channels, dim=1), strict=True))
    for name, statistic in call.history.statistics.items():
        ledger, new, momentum = statistic.ledger, _probed(call, name), call.module.momentum
        forms = [(1 - momentum, momentum * value) for value in batch[name].tolist()]
        ledger.advance(statistic, statistic.values, forms, new, is_update=True)
        statistic.values, dtype = new, DTYPES[dtype_of(call.module._buffers[name])]
        is_stalled = math.isfinite(sum(new)) and ledger.blames(statistic, new, dtype)
        if is_stalled and (span := stacks.user_line()):
            ledger.reported = statistic
            where = {"span": span, "library": "torch", "op": name, "dtype": dtype.name}
            facts = ledger.facts(statistic, new) | where
            journal.add(StalledStatistic(layer=call.name, **facts), supersedes=True)
