"""Follows a layer's fault to the end of the forward pass. Call these within `Unseen`.

A lane starts from the layer's float32 result, and so computes what the rest of the model should
have got. That shows which layers inherit the fault, and where the values fit the dtype again.
"""

import math
from collections import Counter
from functools import partial
from typing import Any

from ...dtypes import DTYPES
from ..journal import journal
from .distance import MASKED, distance, peak
from .frames import LayerCall
from .histories import whole_model
from .lanes import Lane, is_shadowable
from .records import LayerAftermath, LayerFault, LayerName
from .verdicts import drifts, is_far, is_softmax


class Incident:
    def __init__(self, call: LayerCall, fault: LayerFault, tensors: list[Any]) -> None:
        self.fault = fault
        self.lane = Lane(DTYPES[call.dtype], follows_only=True)
        self._call = call
        self._heirs: set[int] = set()
        self._also_faulty: dict[LayerName, None] = {}
        self._pending = {call}
        """Running calls that must be in float32, or lie within one that is."""
        self._has_unfit_input: set[LayerCall] = set()
        self._keep: dict[LayerName, Any] = {}
        self._fits_again = True
        self._is_absorbed = False
        for tensor in filter(is_shadowable, tensors):
            wide, _ = (call.lane and call.lane.get(tensor)) or (tensor.float(), None)
            self.lane.put(tensor, wide, None, None)

    def _fits(self, tensors: list[Any]) -> bool:
        """Whether their right values are within the range of their dtypes."""
        shadows = ((t, self.lane.get(t)) for t in tensors)
        narrow = ((t, found[0]) for t, found in shadows if found and t.element_size() == 2)
        return all(peak(wide, MASKED) <= self.lane.dtype.largest for _, wide in narrow)

    def enter(self, call: LayerCall) -> None:
        if any(map(self.lane.get, call.inputs)):
            self._heirs.add(id(call.module))
            if not self._fits(call.inputs):
                self._has_unfit_input.add(call)
                self._pending.add(call)

    def claims(self, call: LayerCall, fault: LayerFault, tensors: list[Any]) -> bool:
        """Take a later `fault` as a part of this one, if it is downstream and of the same kind."""
        is_downstream = id(call.module) in self._heirs or any(map(self.lane.get, tensors))
        if not (is_downstream and (self.fault.overflows or fault.span == self.fault.span)):
            return False
        self._also_faulty[call.name] = None
        self._pending.add(call)
        return True

    def _note_absorption(self, call: LayerCall, outputs: list[Any]) -> None:
        """An infinity must be gone from the enclosing layer's result. A drift in softmax need only
        be gone from the model's: a sound DINOv2 has rows of attention that are 90 eps off."""
        fault, op = self.fault, self.fault.op or ""
        if fault.error == math.inf and call is self._call.parent and not self._also_faulty:
            is_off = partial(is_far, dtype=fault.dtype)
        elif not fault.overflows and is_softmax(op) and call.parent is None:
            is_off = partial(drifts, dtype=fault.dtype, op=op)
        else:
            return
        found = [distance(t, shadow[0]) for t in outputs if (shadow := self.lane.get(t))]
        self._is_absorbed = bool(found) and not any(map(is_off, found))

    def leave(self, call: LayerCall, outputs: list[Any]) -> None:
        self._note_absorption(call, outputs)
        # Without a float32 result, an infinite output may be right in size.
        is_unknown = self.fault.want is None and call.parent is not None
        fits = self._fits(outputs) and not is_unknown and call not in self._has_unfit_input
        if call in self._pending or not fits:
            if call.parent is not None and not fits:
                self._pending.add(call.parent)
            else:
                parts = {id(part) for part in call.module.modules()}
                self._keep = {name: m for name, m in self._keep.items() if id(m) not in parts}
                self._keep[call.name] = call.module
                self._fits_again = fits and self.fault.want is not None
        self._pending.discard(call)
        self._has_unfit_input.discard(call)

    def close(self) -> None:
        model = whole_model(self._call.root.module)
        uses = Counter(id(p) for _, p in model.named_parameters(remove_duplicate=False))
        for layer in self._keep.values():
            uses.subtract(id(p) for _, p in layer.named_parameters(remove_duplicate=False))
        aftermath = LayerAftermath(
            layer=self.fault.layer,
            inheritors=len(self._heirs),
            also_faulty=tuple(name for name in self._also_faulty if name != self.fault.layer),
            keep=tuple(self._keep),
            fits_again=self._fits_again,
            shares_weights=any(uses[id(p)] for m in self._keep.values() for p in m.parameters()),
            is_absorbed=self._is_absorbed,
        )
        journal.add(aftermath)
        self.lane.clear()
