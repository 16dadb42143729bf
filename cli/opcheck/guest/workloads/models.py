"""Runs an ONNX model in ONNX Runtime. As a worker, counts the subnormals in each of its values."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ..channel import Channel
from ..loading import LoadError

_BITS = {"tensor(float)": (np.uint32, 23), "tensor(double)": (np.uint64, 52)}


def _runtime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise LoadError(
            f"--onnx needs onnxruntime in the interpreter that runs it: {error}"
        ) from None
    return onnxruntime


def _feeds(inputs: list[dict[str, Any]]) -> dict[str, Any]:
    generator = np.random.default_rng(0)
    feeds = {}
    for spec in inputs:
        dtype, shape = np.dtype(spec["dtype"]), spec["shape"]
        if spec["file"]:
            values = np.load(spec["file"])
        elif dtype.kind == "f":
            values = generator.standard_normal(shape)
        else:
            # 1 is a valid token, mask, length and size, where a random integer seldom is.
            values = np.ones(shape, dtype)
        feeds[spec["name"]] = np.array(values, dtype, order="C")
    return feeds


def _session(model: str | bytes, settings: dict[str, str], *, optimize: bool) -> Any:
    runtime = _runtime()
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for key, value in settings.items():
        options.add_session_config_entry(key, value)
    try:
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise LoadError(f"ONNX Runtime cannot load the model: {error}") from error


def load_model(target: dict[str, Any], flush: bool) -> Callable[[], Any]:
    feeds = _feeds(target["inputs"])
    settings = {"session.set_denormal_as_zero": "1"} if flush else {}
    session = _session(target["model"], settings, optimize=True)
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(None, feeds), strict=True))


def _count(value: Any) -> int:
    """The CPU widens float16 to compute, so its subnormals cost nothing."""
    if not value.has_value() or value.data_type() not in _BITS:
        return 0
    unsigned, fraction_bits = _BITS[value.data_type()]
    doubled = value.numpy().reshape(-1).view(unsigned) << unsigned(1)
    subnormal = (doubled != 0) & (doubled < unsigned(2 << fraction_bits))
    return int(np.count_nonzero(subnormal))


def _count_all(target: dict[str, Any], model: bytes) -> dict[str, int]:
    folder = os.path.dirname(target["model"])
    settings = {"session.model_external_initializers_file_folder_path": folder}
    session = _session(model, settings, optimize=False)
    wrap = _runtime().OrtValue.ortvalue_from_numpy
    arrays = _feeds(target["inputs"])
    values = {name: wrap(array) for name, array in arrays.items()}
    names = [output.name for output in session.get_outputs()]
    values.update(zip(names, session.run_with_ort_values(names, values), strict=True))
    return {name: _count(value) for name, value in values.items()}


def serve(channel: Channel) -> None:
    for message in channel:
        try:
            channel.send({"counts": _count_all(message.body, bytes(message.blobs[0]))})
        except Exception as error:
            channel.send({"failure": str(error)})
