"""A lane holds a float32 shadow for each storage that it has computed.

Views therefore need no work, and an operation in place shows through all of them. A tensor without
a shadow is taken as it is.
"""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ...dtypes import DType
from .. import stacks
from ..tensors import why_unreadable

_MOST_SHADOWS = 32
"""Training keeps every activation alive, and a lane must not grow with them."""


@dataclass(frozen=True)
class Deviation:
    """The operation at which a value first left its shadow."""

    op: str
    position: stacks.CodePosition | None
    got: float
    want: float | None
    maker: object
    """The innermost layer call at that time."""
    overflows: bool = False
    is_certain: bool = True
    """False if nothing is off yet, and this is merely the latest operation."""


@dataclass(slots=True)
class _Shadow:
    storage: Any
    """A weak reference, whose death removes this entry."""
    real: Any
    """The storage as it was. A write that the dispatcher never saw shows as a difference."""
    wide: Any
    deviation: Deviation | None
    maker: object


def _region(flat: Any, tensor: Any) -> Any:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _whole_storage(tensor: Any) -> Any:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def storage_key(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


def is_shadowable(tensor: Any) -> bool:
    is_float = tensor.dtype in (torch.float16, torch.bfloat16, torch.float32)
    return is_float and not why_unreadable(tensor) and tensor.numel() > 0


class Lane:
    """Use it within `Unseen`."""

    def __init__(self, dtype: DType, *, follows_only: bool = False) -> None:
        self.dtype = dtype
        self.follows_only = follows_only
        """It computes only what depends on the shadows that it has."""
        self.failed_op: str | None = None
        self._shadows: dict[int, _Shadow] = {}

    def _find(self, tensor: Any) -> _Shadow | None:
        shadow = self._shadows.get(storage_key(tensor)) if is_shadowable(tensor) else None
        if shadow is None or shadow.real.dtype != tensor.dtype:
            return None
        return shadow if shadow.real.nbytes == tensor.untyped_storage().nbytes() else None

    def get(self, tensor: Any) -> tuple[Any, Deviation | None] | None:
        """The float32 values of `tensor`, and where it left them."""
        if (shadow := self._find(tensor)) is None:
            return None
        bits = torch.int16 if tensor.element_size() == 2 else torch.int32
        key = storage_key(tensor)
        self._shadows.pop(key, None)
        if not torch.equal(_region(shadow.real, tensor).view(bits), tensor.detach().view(bits)):
            return None
        self._shadows[key] = shadow  # Now the most recently used.
        return _region(shadow.wide, tensor), shadow.deviation

    def put(self, tensor: Any, wide: Any, deviation: Deviation | None, maker: object) -> None:
        tensor, key = tensor.detach(), storage_key(tensor)
        if (shadow := self._find(tensor)) is None:
            flat, shadows = _whole_storage(tensor), self._shadows
            storage = weakref.ref(tensor.untyped_storage(), lambda _: shadows.pop(key, None))
            shadow = _Shadow(storage, flat.clone(), flat.to(wide.dtype, copy=True), None, maker)
            shadows[key] = shadow
            if len(shadows) > _MOST_SHADOWS:
                shadows.pop(next(iter(shadows)), None)
        else:
            _region(shadow.real, tensor).copy_(tensor)
        _region(shadow.wide, tensor).copy_(wide)
        is_partial = shadow.real.numel() > wide.numel()
        shadow.deviation = first_cause(deviation, shadow.deviation if is_partial else None)

    def forget(self, maker: object, kept: set[int]) -> None:
        """Drop what the layer call `maker` has computed, but for the storages in `kept`."""
        for key, shadow in list(self._shadows.items()):
            if shadow.maker is maker and key not in kept:
                self._shadows.pop(key, None)

    def clear(self) -> None:
        self._shadows.clear()


def first_cause(*deviations: Deviation | None) -> Deviation | None:
    """An overflow comes before a drift, and that before a mere latest operation."""
    return max(filter(None, deviations), key=lambda c: (c.overflows, c.is_certain), default=None)


def tensors_in(value: Any, depth: int = 3) -> Iterator[Any]:
    """In tuples, lists, dicts and dataclasses, without running any of their code."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        yield value
    elif depth:
        items: Any = ()
        if issubclass(kind, tuple | list):
            items = (tuple if issubclass(kind, tuple) else list).__iter__(value)
        elif issubclass(kind, dict):
            items = dict.values(value)
        elif "__dataclass_fields__" in vars(kind) and "__slots__" not in vars(kind):
            items = vars(value).values()
        for item in items:
            yield from tensors_in(item, depth - 1)
