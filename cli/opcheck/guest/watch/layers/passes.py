"""Follows the calls of modules through a forward pass, and decides which are shadowed."""

import math
import weakref
from _thread import _local
from functools import wraps
from itertools import chain
from typing import Any

import torch

from ...dtypes import DTYPES
from .. import stacks
from ..journal import journal
from ..libraries import dtype_name, dtypes_met
from ..records import LineOverflow
from ..shield import drop_own_frame, shielded
from ..tensors import TORCH, Unseen, is_intercepted, why_unreadable
from . import running, statistics, verdicts
from .frames import LayerCall
from .gradients import layer_nodes
from .histories import history_of, note_owner
from .incidents import Incident
from .lanes import Deviation, Lane, is_shadowable, storage_key, tensors_in
from .records import LayerFault
from .shadows import SUBJECT, ShadowMode, hide_from_compiler

_HALVES = ("float16", "bfloat16")
_MOST_INCIDENTS = 4
_WIDE_CALLS = 8


class _ForwardPass(_local):
    """The module calls that are running in this thread."""

    def __init__(self) -> None:
        self._incidents: list[Incident] = []
        self._is_spoilt = False
        """A layer has given infinity or NaN, so later ones that do are not to blame."""
        self._mode: Any = None

    def enter(self, module: Any, arguments: Any, keywords: Any) -> LayerCall | None:
        if running.call is None and _stays_wide(module, arguments, keywords):
            return None
        parent, inputs = running.call, list(tensors_in((arguments, keywords), depth=4))
        call = LayerCall(module, parent, history_of(module), inputs)
        _find_dtype(call)
        call.is_resting = parent is not None and parent.is_resting
        if call.dtype and not self._is_spared(call):
            with Unseen():
                self._begin(call)
        call.first_node = torch.autograd._get_sequence_nr()
        running.call = call
        self._update_mode()
        return call

    def _begin(self, call: LayerCall) -> None:
        parent, inputs, history = call.parent, call.inputs, call.history
        if parent and not call.is_leaf:
            self._judge(parent, inputs)
        for incident in self._incidents:
            incident.enter(call)
        first = next((t for t in inputs if t.is_floating_point()), None)
        size = inputs[0].numel() if inputs and not why_unreadable(inputs[0]) else 0
        peak = _peak(parent, first)
        call.measured = first, peak
        is_due = history.is_due(call.dtype, size, peak if peak < math.inf else 0.0)
        # A parent's lane runs on through a leaf, so the leaf's own faults must be known.
        if is_due or (parent and parent.lane and call.is_leaf):
            self.shadow(call)
        if call.module._buffers:
            statistics.before_batch(call)
        if parent is None:
            call.is_resting = call.lane is None and history.may_rest()

    def _is_spared(self, call: LayerCall) -> bool:
        """bfloat16 overflows only where float32 does, so its values need not be read every time."""
        is_inner = call.parent is not None and not call.parent.lane and not call.lane
        is_plain = call.dtype == "bfloat16" and not call.module._buffers
        return call.is_resting and is_inner and is_plain and not self._incidents

    def shadow(self, call: LayerCall) -> bool:
        """Give `call` a lane, if it can have one. That works in the middle of a call too."""
        reason = next(filter(None, map(why_unreadable, call.inputs)), None)
        if isinstance(call.module, torch.jit.ScriptModule):
            reason = "it is compiled by TorchScript"
        elif self._mode is None and torch._C._len_torch_dispatch_stack():
            reason = "it runs under one of the program's dispatch modes"
        if reason:
            call.count_not_judged(reason)
        else:
            call.lane = call.lane or Lane(DTYPES[call.dtype])
        return not reason

    def leave(self, call: LayerCall, result: Any) -> None:
        if self._is_spared(call) and not call.on_narrow_output:
            return
        outputs = list(tensors_in(result))
        narrow = next((t for t in outputs if TORCH.dtype(t) in _HALVES), None)
        if narrow is not None:
            for action in call.on_narrow_output:
                action()
            call.dtype = call.dtype or TORCH.dtype(narrow)
        if not call.dtype:
            return
        nodes = range(call.first_node, torch.autograd._get_sequence_nr())
        if nodes and call.dtype == "float16":
            layer_nodes.append((nodes, call.name))
        with Unseen():
            outputs = list(filter(is_shadowable, outputs))
            is_sound = not self._judge(call, outputs) and not call.is_judged
            if call.lane and outputs:
                verdicts.note_output(call, outputs[0])
            if narrow is not None and is_shadowable(narrow):
                self._test_output(call, narrow)
            if call.module._buffers:
                statistics.after_batch(call, is_first=not (call.is_judged or self._is_spoilt))
            for incident in self._incidents:
                incident.leave(call, outputs)
            if call.parent and call.parent.lane:
                call.parent.lane.forget(call, set(map(storage_key, outputs)) if is_sound else set())

    def _test_output(self, call: LayerCall, output: Any) -> None:
        """This runs on every call, since one batch in hundreds may overflow."""
        low, high = (bound.item() for bound in output.detach().aminmax())
        if not high < math.inf:
            if call.lane:
                call.history.is_excused |= not (call.is_judged or self._is_spoilt)
            elif not self._is_spoilt and (fault := verdicts.find_unshadowed_overflow(call, high)):
                self._report(call, fault, [output])
                call.history.next_sample = 0
            self._is_spoilt = True
        elif parent := call.parent:
            peak = _size(low, high, call.dtype)
            parent.measured, parent.dtype = (output, peak), parent.dtype or call.dtype
            # What the parent does with an unusually large result may overflow.
            if parent.history.is_inner_record(call.dtype, peak) and not parent.lane:
                self.shadow(parent)

    def _judge(self, call: LayerCall, tensors: list[Any]) -> bool:
        fault = verdicts.find_fault(call, tensors)
        if fault:
            self._report(call, fault, tensors)
        return fault is not None

    def _report(self, call: LayerCall, fault: LayerFault, tensors: list[Any]) -> None:
        call.is_judged = True
        if not any(incident.claims(call, fault, tensors) for incident in self._incidents):
            journal.add(fault)
            if len(self._incidents) < _MOST_INCIDENTS:
                self._incidents.append(Incident(call, fault, tensors))

    def end(self, call: LayerCall) -> None:
        """After `leave`, or after an exception."""
        running.call = call.parent
        if call.lane:
            call.lane.clear()
        call.inputs, call.measured, call.lane = [], (None, 0.0), None
        incidents = self._incidents
        if call.parent is None:
            self._incidents, self._is_spoilt = [], False
        self._update_mode()
        for incident in incidents if call.parent is None else ():
            incident.close()

    def _update_mode(self) -> None:
        """Keep our dispatch mode on while any lane is active, and only then."""
        call, lanes = running.call, [incident.lane for incident in self._incidents]
        if call is not None:
            above = call.parent.lane if call.parent and call.is_leaf else None
            lanes += filter(None, (call.lane, above))
        if not lanes and self._mode is None:
            return
        depth = torch._C._len_torch_dispatch_stack()
        # Modes must be left in the reverse order of entering, so ours goes only at the bottom.
        if self._mode is None and depth == 0:
            self._mode = ShadowMode().__enter__()
        if self._mode is not None:
            self._mode.lanes, self._mode.maker = lanes, call
            if not lanes and depth == 1 and torch._C._get_dispatch_stack_at(0) is self._mode:
                self._mode.__exit__(None, None, None)
                self._mode = None


_pass = _ForwardPass()


def _find_dtype(call: LayerCall) -> None:
    """Leaves `dtype` empty for a call that has no sign of 16 bits."""
    history = call.history
    history.calls += 1
    if torch._C._is_any_autocast_enabled():
        device = next(filter(torch.is_autocast_enabled, ("cuda", "xpu", "mps")), "cpu")
        call.dtype, call.under_autocast = dtype_name(torch.get_autocast_dtype(device)), True
    if call.dtype in _HALVES:
        return
    call.dtype = _first_half(call.inputs) or (call.parent.dtype if call.parent else "")
    if not call.dtype and call.parent is None:
        if history.calls.bit_count() == 1:
            weights = chain(call.module.parameters(), call.module.buffers())
            history.has_narrow_weights = _first_half(weights)
        call.dtype = history.has_narrow_weights


def _stays_wide(module: Any, arguments: Any, keywords: Any) -> bool:
    """A quick test that spares a float32 program: its first passes had no 16 bits, nor has this."""
    history = history_of(module)
    if history.calls < _WIDE_CALLS or not dtypes_met.isdisjoint(_HALVES) or is_intercepted():
        return False
    if history.calls == _WIDE_CALLS:
        history.calls += 1
        if part := [part for part in module.modules() if part._parameters][:1]:
            history.first_with_weights = weakref.ref(part[0])
    part = history.first_with_weights()
    weights = () if part is None else part._parameters.values()
    plain = torch.Tensor, torch.nn.Parameter
    for value in (*weights, *arguments, *keywords.values()):
        if (value.dtype.itemsize == 2) if type(value) in plain else _first_half(tensors_in(value)):
            return False
    return True


def _first_half(tensors: Any) -> str:
    return next((dtype for tensor in tensors if (dtype := TORCH.dtype(tensor)) in _HALVES), "")


def _size(low: float, high: float, dtype: str) -> float:
    """The largest size, apart from a mask's."""
    return max(high, -low if low > DTYPES[dtype].lowest else 0.0)


def _peak(parent: LayerCall | None, tensor: Any) -> float:
    if parent and parent.measured[0] is tensor:
        return parent.measured[1]
    if tensor is None or not is_shadowable(tensor):
        return 0.0
    low, high = tensor.detach().aminmax()
    return _size(low.item(), high.item(), TORCH.dtype(tensor))


def watch_modules() -> None:
    """Wrap `Module._call_impl`. A global forward hook would see no keywords and no exceptions."""
    plain, is_compiling = torch.nn.Module._call_impl, torch.compiler.is_compiling
    compiler_hook = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)

    @wraps(plain)
    def call_module(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return plain(self, *args, **kwargs)
        call = None
        if compiler_hook() is None and not torch._C._get_tracing_state():
            call = shielded(SUBJECT, _pass.enter, self, args, kwargs)
        try:
            result = plain(self, *args, **kwargs)
            if call is not None:
                shielded(SUBJECT, _pass.leave, call, result)
            return result
        except BaseException as error:
            drop_own_frame(error)
            raise
        finally:
            if call is not None:
                shielded(SUBJECT, _pass.end, call)

    hide_from_compiler(call_module, with_callees=False)
    hide_from_compiler(ShadowMode.__torch_dispatch__, with_callees=True)
    torch.nn.Module._call_impl = call_module
    torch.nn.modules.module.register_module_module_registration_hook(note_owner)


def adopt_overflow(tensor: Any, values: Any, overflow: LineOverflow) -> bool:
    """Let the running layer's result decide whether an overflow on one of its lines matters."""
    call = running.call
    if call is None or overflow.library != "torch" or overflow.dtype not in _HALVES:
        return False
    call.dtype = call.dtype or overflow.dtype
    with Unseen():
        if not _pass.shadow(call) or call.lane is None or overflow.want is None:
            return False
        position, got, want = stacks.outside_torch(), overflow.got, overflow.want
        deviation = Deviation(overflow.op, position, got, want, call, overflows=True)
        call.lane.put(tensor, TORCH.from_values(values, tensor).float(), deviation, call)
    _pass._update_mode()
    return True
