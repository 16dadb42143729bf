"""How to read torch tensors, unseen by the program's modes, autograd and random generators."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from .libraries import ArrayLibrary, NotJudgedError, dtype_name

_EAGER_DEVICES = ("cpu", "cuda", "mps", "xpu")


class Unseen:
    """Within this, no mode or subclass learns what is asked of a tensor, and autograd is off."""

    def __enter__(self) -> None:
        core = sys.modules["torch"]._C
        self._guards = core.DisableTorchFunction(), core._DisableTorchDispatch()
        for guard in self._guards:
            guard.__enter__()
        self._had_grad = core.is_grad_enabled()
        core._set_grad_enabled(False)

    def __exit__(self, *error: object) -> None:
        sys.modules["torch"]._C._set_grad_enabled(self._had_grad)
        for guard in self._guards[::-1]:
            guard.__exit__(None, None, None)


def is_intercepted() -> bool:
    """Whether autocast, a trace or a mode of the program's takes part in torch's calls."""
    core = sys.modules["torch"]._C
    return bool(
        core._is_any_autocast_enabled()
        or core._is_torch_function_mode_enabled()
        or core._get_tracing_state()
    )


def why_unreadable(tensor: Any) -> str | None:
    """Call it within `Unseen`."""
    torch = sys.modules["torch"]
    if torch._C._get_tracing_state() or torch._C._are_functorch_transforms_active():
        return "under a torch trace or transform only dtypes are seen"
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return f"a {type(tensor).__name__} may have rules of its own"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "the tensor is sparse or nested"
    if not tensor.is_cpu and tensor.device.type not in _EAGER_DEVICES:
        return f"the tensor is on the {tensor.device.type} device"
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return "a CUDA graph is being captured"
    return None


def draws_random_numbers(operation: Any, arguments: Any, keywords: Any) -> bool:
    """For one of the dispatcher's operations. Attention draws none without dropout."""
    if sys.modules["torch"].Tag.nondeterministic_seeded not in operation.tags:
        return False
    for index, parameter in enumerate(operation._schema.arguments):
        if parameter.name in ("dropout_p", "train"):
            given = arguments[index] if index < len(arguments) else keywords.get(parameter.name, 0)
            return given is None or bool(given)
    return True


@cache
def quiet_mode() -> Any:
    """A base for dispatch modes that neither import torch's compiler nor turn it off."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class QuietMode(TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True
        _should_skip_dynamo = classmethod(lambda _: False)
        ignore_compile_internals = classmethod(lambda _: True)

    return QuietMode


@cache
def _no_random_numbers() -> Any:
    class NoRandomNumbers(quiet_mode()):  # type: ignore[misc]
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if draws_random_numbers(op, args, kwargs or {}):
                raise NotJudgedError("it draws random numbers")
            return op(*args, **kwargs or {})

    return NoRandomNumbers


class TorchTensors(ArrayLibrary):
    scales_in_float32 = True

    def dtype(self, array: Any) -> str:
        core = sys.modules["torch"]._C
        if core._has_torch_function_unary(array):
            with core.DisableTorchFunction():
                return dtype_name(array.dtype)
        return dtype_name(array.dtype)

    def shape(self, array: Any) -> tuple[int, ...]:
        core = sys.modules["torch"]._C
        with core.DisableTorchFunction():
            # Asking a traced tensor for its size adds to the trace, and a symbolic size to guards.
            if core._get_tracing_state() or array.is_nested:
                return (1,) * int(array.dim())
            return super().shape(array)

    def is_under_autocast(self, array: Any) -> bool:
        return bool(sys.modules["torch"]._C._is_any_autocast_enabled())

    def allows_fast_path(self, array: Any) -> bool:
        torch = sys.modules["torch"]
        return type(array) in (torch.Tensor, torch.nn.Parameter) and not is_intercepted()

    def _plain(self, tensor: Any) -> Any:
        if reason := why_unreadable(tensor):
            raise NotJudgedError(reason)
        return tensor.detach()

    def values(self, array: Any) -> Any:
        import numpy

        torch = sys.modules["torch"]
        with Unseen():
            plain = self._plain(array).resolve_conj().resolve_neg().cpu()
            if self.dtype(plain).startswith("float8"):
                plain = plain.float()
            bits = plain.dtype == torch.bfloat16
            try:
                # Not .numpy(), after which the tensor could never be resized.
                values = numpy.from_dlpack(plain.view(torch.int16) if bits else plain)
            except (BufferError, RuntimeError):
                raise NotJudgedError(f"numpy cannot read this {self.dtype(plain)} tensor") from None
        return values.view(numpy.uint16) if bits else values

    def extremes(self, array: Any) -> tuple[float, float]:
        with Unseen():
            plain = self._plain(array)
            if not plain.numel():
                return 0.0, 0.0
            low, high = (plain.float() if plain.element_size() == 1 else plain).aminmax()
            return low.item(), high.item()

    def probe(self, array: Any, shape: tuple[int, ...], places: list[int]) -> list[float]:
        with Unseen():
            plain = self._plain(array)
            if plain.numel() == 1:
                return [float(plain.item())] * len(places)
            try:
                indices = sys.modules["torch"].tensor(places, device=plain.device)
                return list(map(float, plain.expand(shape).take(indices).tolist()))
            except RuntimeError:
                raise NotJudgedError("its elements cannot be picked out") from None

    def owner(self, array: Any) -> Any:
        with Unseen():
            return array.untyped_storage()

    def is_same(self, array: Any, detached: Any) -> bool:
        with Unseen():
            if not isinstance(detached, sys.modules["torch"].Tensor) or why_unreadable(array):
                return False
            return bool(array.dtype == detached.dtype and array.is_set_to(detached))

    def detached(self, array: Any) -> Any:
        with Unseen():
            return self._plain(array)

    def copy(self, array: Any) -> Any:
        with Unseen():
            return self._plain(array).clone()

    def cast(self, array: Any, dtype: str) -> Any:
        with Unseen():
            return self._plain(array).to(self.named_dtype(dtype))

    def from_values(self, values: Any, like: Any) -> Any:
        with Unseen():
            return sys.modules["torch"].from_numpy(values).to(like.device)

    def named_dtype(self, name: str) -> Any:
        return getattr(sys.modules["torch"], name)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        from torch.utils._python_dispatch import _disable_current_modes

        torch = sys.modules["torch"]
        with (
            super().replaying(),
            torch._C.DisableTorchFunction(),
            _disable_current_modes(),
            torch.no_grad(),
            torch._C._DisableAutocast(),
            _no_random_numbers()(),
        ):
            yield


TORCH = TorchTensors("torch")
