"""Writes the mixed model, if it verifies."""

from collections.abc import Collection
from pathlib import Path

import onnx

from opcheck import inputs
from opcheck.dtypes.graph.network import Kept
from opcheck.dtypes.graph.sessions import plain_reason
from opcheck.dtypes.graph.trials import Trials
from opcheck.dtypes.graph.writing import data_path, write_model
from opcheck.errors import OpcheckError
from opcheck.guest.loading import LoadError
from opcheck.guest.models import open_session, runtime

_REASON_LENGTH = 200


def convert(
    trials: Trials, kept: Kept | None, original: Path, data_files: Collection[Path], path: Path
) -> list[str]:
    """Returns notices, or raises OpcheckError and leaves no file. No trial can run afterwards."""
    network = trials.network
    if trials.not_finite or not all(node.is_runnable for node in network.nodes):
        raise OpcheckError("a part of the model could not be verified")
    if kept is None:
        raise OpcheckError("no choice of float32 nodes brings the outputs within tolerance")
    trials.emulator.forget_weights()
    try:
        write_model(network, kept, path, external=bool(data_files))
        inputs.keep_private(original, path)
        for source in data_files if data_path(path).exists() else ():
            inputs.keep_private(source, data_path(path))
        if network.dtype.name == "float16":  # The CPU provider has hardly any bfloat16 kernels.
            _load(path)
        if not (objection := checker_objection(path)):
            return []
        # ONNX Runtime's own operators in the default domain, for one, never pass the checker.
        if not checker_objection(original):
            raise OpcheckError(f"onnx's checker refuses it: {objection}")
    except (OpcheckError, OSError) as error:
        for file in (path, data_path(path)):
            file.unlink(missing_ok=True)
        raise OpcheckError(getattr(error, "strerror", error)) from error
    return [f"onnx's checker refuses the written model, as it does the original: {objection}"]


def _load(path: Path) -> None:
    level = runtime().GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        open_session(str(path), {"session.disable_prepacking": "1"}, graph_optimization_level=level)
    except LoadError as error:
        raise OpcheckError(f"ONNX Runtime cannot load it: {plain_reason(error)}") from None


def checker_objection(path: Path) -> str:
    """Empty if onnx's checker accepts the model."""
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return str(error).strip().splitlines()[0][:_REASON_LENGTH]
    return ""
