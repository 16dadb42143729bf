"""Repeats torch's operations in float32, beside the real ones, in each active lane."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import stacks
from ..libraries import NotJudgedError
from ..shield import drop_own_frame, repeating, shielded
from ..tensors import Unseen, draws_random_numbers, quiet_mode, why_unreadable
from .distance import distance
from .lanes import Deviation, Lane, first_cause, is_shadowable, storage_key, tensors_in

SUBJECT = "torch modules"

_MOVES_DATA = ("embedding", "index", "index_select", "gather", "cat", "stack", "clone", "repeat")
_IGNORES_VALUES = ("empty", "new_empty", "zeros", "new_zeros", "ones", "new_ones", "resize", "set_")
_SATURATES = ("tanh", "sigmoid", "softmax", "_softmax", "_safe_softmax", "erf", "exp")
_WHOLE_NUMBERS = ("arange", "_to_copy", "to", "type_as")
_COLUMNS = {"mm.default": {1: 1}, "addmm.default": {0: -1, 2: 1}, "linear.default": {1: 0, 2: 0}}
"""For a product: each argument that has an axis along the result's columns, and that axis."""
_BLOCK = 1 << 20
"""In values. A float32 copy of all of a large matrix would cost more than the product."""


def widened(value: Any, shadows: dict[int, Any]) -> Any:
    """An operation's argument for a run in float32. `shadows` has stand-ins for tensors, by id."""
    narrow = (torch.float16, torch.bfloat16)
    if type(value) in (list, tuple):
        return type(value)(widened(item, shadows) for item in value)
    if type(value) is dict:
        return {key: widened(item, shadows) for key, item in value.items()}
    if isinstance(value, torch.Tensor):
        # Always a copy: batch_norm writes to its statistics without declaring it.
        value = shadows.get(id(value), value.detach())
        return value.float() if value.dtype in narrow else value.clone()
    return torch.float32 if type(value) is torch.dtype and value in narrow else value


def _product_in_blocks(op: Any, arguments: Any, keywords: Any, shadows: dict[int, Any]) -> Any:
    """A product with a large matrix in float32, some columns at a time. None for anything else."""
    if (axes := _COLUMNS.get(op.__name__)) is None:
        return None
    given = [shadows.get(id(value), value) for value in arguments]
    cut = {i: axis for i, axis in axes.items() if i < len(given) and given[i] is not None}
    size = max((given[i].numel() for i in cut), default=0)
    widths = {given[i].shape[axis] if given[i].dim() else 0 for i, axis in cut.items()}
    if size <= _BLOCK or len(widths) > 1:
        return None
    step = max(1, _BLOCK * widths.pop() // size)
    wide = [None if i in cut else widened(value, {}) for i, value in enumerate(given)]
    results = []
    for blocks in zip(*(given[i].split(step, axis) for i, axis in cut.items()), strict=True):
        for i, block in zip(cut, blocks, strict=True):
            wide[i] = widened(block, {})
        results.append(op(*wide, **keywords))
    return torch.cat(results, -1)


class _TorchOperation:
    """One operation of the dispatcher, and its float32 twin in each lane."""

    def __init__(self, op: Any, arguments: Any, keywords: Any, mode: Any) -> None:
        self._op, self._arguments, self._keywords = op, arguments, keywords
        self._name: str = op.overloadpacket.__name__
        self._lanes: list[Lane] = mode.lanes
        self._maker = mode.maker
        self._inputs = list(tensors_in((arguments, keywords)))
        self._twins: list[tuple[Lane, list[Any], Deviation | None]] = []

    def _written(self, arguments: Any, keywords: Any) -> list[Any]:
        given = (
            arguments[index] if index < len(arguments) else keywords.get(parameter.name)
            for index, parameter in enumerate(self._op._schema.arguments)
            if parameter.alias_info and parameter.alias_info.is_write
        )
        return list(tensors_in(list(given)))

    def before(self) -> None:
        """An operation in place must be repeated while its inputs are intact."""
        with Unseen():
            self._run_twins(self._written(self._arguments, self._keywords))

    def after(self, result: Any) -> None:
        with Unseen():
            if self._op._schema.is_mutable:
                outputs = self._written(self._arguments, self._keywords)
            else:
                outputs = list(tensors_in(result))
                own = {storage_key(t) for t in self._inputs if not why_unreadable(t)}
                if all(why_unreadable(t) or storage_key(t) in own for t in outputs):
                    return  # Views.
                self._run_twins(outputs)
            for lane, twins, inherited in self._twins:
                for real, wide in zip(outputs, twins, strict=False):
                    if is_shadowable(real) and wide.shape == real.shape:
                        wide = self._with_masks_as_given(real, wide.float())
                        lane.put(real, wide, self._blame(lane, real, wide, inherited), self._maker)

    def _run_twins(self, outputs: list[Any]) -> None:
        if self._name.startswith(_IGNORES_VALUES) or not any(map(is_shadowable, outputs)):
            return
        if any(map(why_unreadable, self._inputs)):
            for lane in self._lanes:
                lane.failed_op = self._name
            return
        if draws_random_numbers(self._op, self._arguments, self._keywords):
            return
        is_narrow = any(t.element_size() == 2 and is_shadowable(t) for t in outputs)
        as_given = None
        for lane in self._lanes:
            found = {id(t): shadow for t in self._inputs if (shadow := lane.get(t))}
            if not found and (lane.follows_only or not is_narrow or self._name in _MOVES_DATA):
                continue
            try:
                with repeating("float32"):
                    if found:
                        twins = self._twin({key: wide for key, (wide, _) in found.items()})
                    else:
                        twins = as_given = as_given or self._twin({})
            except NotJudgedError:
                lane.failed_op = self._name
            else:
                inherited = first_cause(*(deviation for _, deviation in found.values()))
                self._twins.append((lane, twins, inherited))

    def _twin(self, shadows: dict[int, Any]) -> list[Any]:
        product = _product_in_blocks(self._op, self._arguments, self._keywords, shadows)
        if product is not None:
            return [product]
        arguments, keywords = widened((self._arguments, self._keywords), shadows)
        if self._name in ("_softmax", "_log_softmax"):
            arguments = (*arguments[:2], False)  # half_to_float
        unclamped = arguments[0].clone() if self._name.startswith(("clamp", "clip")) else None
        result = self._op(*arguments, **keywords)
        twins = self._written(arguments, keywords) or list(tensors_in(result))
        if unclamped is not None and unclamped.shape == twins[0].shape:
            # A clamp to float16's range hides an overflow, and float32 has no need of it.
            share = twins[0].abs() / torch.finfo(torch.float16).max
            at_limit = (share > 0.9) & (share <= 1)
            twins = [unclamped.where(at_limit & unclamped.isfinite(), twins[0])]
        return twins

    def _with_masks_as_given(self, real: Any, wide: Any) -> Any:
        """A score plus float16's lowest value is masked, however the sum has been rounded."""
        if self._name.rstrip("_") != "add" or real.dtype != torch.float16:
            return wide
        lowest = torch.finfo(torch.float16).min
        masks = [t == lowest for t in self._inputs if t.dtype == torch.float16]
        masked = masks[0] | masks[-1] if masks else None
        if masked is None or not masked.any():
            return wide
        return real.float().clamp(min=torch.finfo(torch.float32).min).where(masked, wide)

    def _blame(
        self, lane: Lane, real: Any, wide: Any, inherited: Deviation | None
    ) -> Deviation | None:
        if lane.follows_only:
            return None
        off, eps = distance(real, wide), 2 * lane.dtype.roundoff
        overflows = off.worst == math.inf
        if inherited and inherited.overflows:
            if overflows or not self._name.startswith(_SATURATES):
                return inherited
        elif inherited and inherited.is_certain and not overflows:
            is_still_off = off.worst > eps or inherited.op in _WHOLE_NUMBERS
            if is_still_off:
                return inherited
        # Merged positions are close to exact, and do their harm later, as in a cosine.
        merges = self._name in _WHOLE_NUMBERS and off.worst > 0 and wide.round().equal(wide)
        is_certain = merges or off.worst > 4 * eps
        op, position = self._name.lstrip("_"), stacks.outside_torch()
        return Deviation(op, position, off.got, off.want, self._maker, overflows, is_certain)


class ShadowMode(quiet_mode()):  # type: ignore[misc]
    lanes: Sequence[Lane] = ()
    maker: object = None
    """The innermost layer call."""

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, twin = kwargs or {}, None
        # Other namespaces hold collectives and custom kernels, which must run only once.
        if self.lanes and op.namespace == "aten" and torch.Tag.inplace_view not in op.tags:
            twin = _TorchOperation(op, args, kwargs, self)
            if op._schema.is_mutable:
                shielded(SUBJECT, twin.before)
        try:
            with torch._C.DisableTorchFunction():
                result = op(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            drop_own_frame(error)  # That of `op.__call__`.
            raise
        if twin is not None:
            shielded(SUBJECT, twin.after, result)
        return result


def hide_from_compiler(function: Any, *, with_callees: bool) -> None:
    """Otherwise torch.compile would take a frame of ours for the program's."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if with_callees else default)
        frames.set_code_exec_strategy(function.__code__, strategy)
    else:  # Before torch 2.7.
        frames.skip_code(function.__code__)
