"""Flattens a result into named arrays and texts, without arithmetic: a flush mode may be on."""

import dataclasses
import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

_DEEPEST = 20
Leaf = tuple[dict[str, Any], bytes]


def _array(name: str, value: Any) -> Iterator[Leaf]:
    import numpy as np

    # numpy would walk anything with a length, such as a whole data set.
    if not hasattr(value, "__array__"):
        value = memoryview(value)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = value.dequantize() if value.is_quantized else value.to_dense()
        # Widening bfloat16 only shifts its bits.
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":
        array = (array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)
    if array.dtype.kind in "biufc":
        yield {"name": name, "dtype": array.dtype.str, "shape": array.shape}, array.tobytes()
    elif array.dtype.names:
        for field in array.dtype.names:
            yield from _array(f"{name}[{field!r}]", array[field])
    else:
        yield from flatten(array.tolist(), name, _DEEPEST - array.ndim - 1)


def _floats(name: str, values: Any, shape: list[int]) -> Leaf:
    import array

    return {"name": name, "dtype": "=f8", "shape": shape}, array.array("d", values).tobytes()


def _children(value: Any, name: str) -> list[tuple[str, Any]] | None:
    if isinstance(value, Mapping):
        return [(f"{name}[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return [(f"{name}[{index}]", item) for index, item in enumerate(value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(f"{name}.{f.name}", getattr(value, f.name)) for f in dataclasses.fields(value)]
    if isinstance(value, complex):
        return [(f"{name}.real", value.real), (f"{name}.imag", value.imag)]
    if hasattr(value, "tocsr") and hasattr(value, "nnz"):
        return [(f"{name}.data", value.tocsr().data)]
    return None


def flatten(value: Any, name: str = "result", depth: int = 0) -> Iterator[Leaf]:
    """(description, bytes) for each part. A part with no known form is described as opaque."""
    if value is None:
        return
    if type(value) is float:
        yield _floats(name, [value], [])
    elif isinstance(value, (list, tuple)) and value and all(type(x) is float for x in value):
        yield _floats(name, value, [len(value)])
    elif isinstance(value, (list, tuple)) and value and all(type(x) is int for x in value):
        yield {"name": name, "stream": True}, "\n".join(map(hex, value)).encode()
    elif isinstance(value, (bytes, bytearray)):
        yield {"name": name, "stream": True}, bytes(value)
    elif isinstance(value, (str, numbers.Integral)):
        yield {"name": name, "stream": True}, str(value).encode(errors="replace")
    elif depth < _DEEPEST and (children := _children(value, name)) is not None:
        for child_name, child in children:
            yield from flatten(child, child_name, depth + 1)
    else:
        try:
            if depth >= _DEEPEST:
                raise RecursionError
            yield from list(_array(name, value))
        except Exception:
            yield {"name": name, "opaque": type(value).__name__}, b""
