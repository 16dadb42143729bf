"""What is remembered of each module between its calls: its owner, its name and its samples."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .records import LayerName

_GAP = 8
"""A module's calls are sampled at the powers of this."""
_LARGER = {"float16": 1.25, "bfloat16": 4.0}
"""Values that pass their record by this factor make a call due. bfloat16 has range to spare."""


@dataclass(slots=True)
class LayerHistory:
    module: Any
    """A weak reference, whose death removes this entry."""
    owner: Callable[[], Any] = lambda: None
    """The module that it was first made a part of."""
    name: LayerName | None = None
    calls: int = 0
    has_narrow_weights: str = ""
    """Their dtype, as last seen."""
    first_with_weights: Callable[[], Any] = lambda: None
    """The module itself, or a part of it."""
    narrow_calls: int = 0
    next_sample: int = 1
    largest_size: int = 0
    largest_input: float = 0.0
    largest_inner: float = 0.0
    """Of what its own layers have returned."""
    peak: float = -1.0
    error: float = 0.0
    statistics: dict[str, Any] = field(default_factory=dict)
    """What `statistics` follows of a batch norm."""
    is_excused: bool = False
    """Its result has been infinite in float32 too."""

    def is_due(self, dtype: str, size: int, peak: float) -> bool:
        """Whether to shadow a call whose first input has this size and largest value."""
        self.narrow_calls += 1
        is_new = size >= 2 * self.largest_size > 0 or peak > _LARGER[dtype] * self.largest_input
        if not is_new and self.narrow_calls < self.next_sample:
            return False
        if self.narrow_calls >= self.next_sample:
            self.next_sample = _GAP * self.narrow_calls
        self.largest_size = max(self.largest_size, size)
        self.largest_input = max(self.largest_input, peak)
        return True

    def may_rest(self) -> bool:
        """Whether a model has run so often that only some of its passes need a close look."""
        return self.narrow_calls > 2 * _GAP and self.narrow_calls % _GAP > 0

    def is_inner_record(self, dtype: str, peak: float) -> bool:
        is_record = peak > _LARGER[dtype] * self.largest_inner
        self.largest_inner = peak if is_record else self.largest_inner
        return is_record


_histories: dict[int, LayerHistory] = {}


def history_of(module: Any) -> LayerHistory:
    key = id(module)
    if key not in _histories:
        pop = _histories.pop
        _histories[key] = LayerHistory(weakref.ref(module, lambda _: pop(key, None)))
    return _histories[key]


def note_owner(owner: Any, name: str, module: Any) -> None:
    """torch calls this whenever a module becomes a part of another."""
    if module is not None and history_of(module).owner() is None:
        history_of(module).owner = weakref.ref(owner)


def whole_model(root: Any) -> Any:
    """The outermost module that holds `root`: `generate` calls a model's encoder directly."""
    seen = {id(root)}
    while (owner := history_of(root).owner()) is not None and id(owner) not in seen:
        if not any(part is root for part in owner._modules.values()):
            break
        seen.add(id(root := owner))
    return root
