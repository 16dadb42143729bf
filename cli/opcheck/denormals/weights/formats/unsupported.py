"""Model formats that opcheck can name but not read, and how to convert each."""

import re
from pathlib import Path

_SAVEZ = "save the arrays with numpy.savez"
_ORIGINAL = "scan the model that it was converted from"
_FORMATS = {
    r"\.data-\d+-of-\d+": (
        "TensorFlow checkpoints",
        f"read it with tf.train.load_checkpoint, and {_SAVEZ}",
    ),
    # The exceptions are ONNX test data and the metadata of a SavedModel.
    r"(?<!put_\d)(?<!fingerprint)(?<!metadata)\.pb": (
        "TensorFlow and Caffe2 graphs",
        "convert it to ONNX, for TensorFlow with python -m tf2onnx.convert",
    ),
    r"\.tflite": ("TensorFlow Lite files", "convert it with python -m tf2onnx.convert --tflite"),
    r"\.msgpack": (
        "Flax checkpoints",
        f"read it with flax.serialization.msgpack_restore, and {_SAVEZ}",
    ),
    r"\.pdiparams": (
        "Paddle inference models",
        "convert it with paddle.save(paddle.load(PREFIX), 'model.pdparams')",
    ),
    r"\.pt2": (
        "torch.export archives",
        "convert it with torch.save(torch.export.load(FILE).state_dict, 'model.pt')",
    ),
    r"\.ot|\.jit|\.ptl|\.torchscript": (
        "TorchScript archives",
        "if you trust it, open it with torch.jit.load, and save its state_dict",
    ),
    r"\.params": ("MXNet files", f"read it with mxnet.nd.load, and {_SAVEZ}"),
    r"\.joblib": ("joblib files", f"if you trust it, read it with joblib.load, and {_SAVEZ}"),
    r"\.nemo": ("NeMo archives", "unpack it with tar, and scan the folder"),
    r"\.mar": ("TorchServe archives", "unzip it, and scan the folder"),
    r"\.ggml|/ggml-[^/]*\.bin": ("GGML files", _ORIGINAL),
    r"\.mlmodel|/weights/weight\.bin": ("Core ML models", _ORIGINAL),
    r"/openvino[^/]*\.bin": ("OpenVINO models", _ORIGINAL),
    r"\.ort": ("ORT files", _ORIGINAL),
    r"\.pte": ("ExecuTorch programs", _ORIGINAL),
    r"\.engine|\.plan|\.trt": ("TensorRT engines", _ORIGINAL),
    r"\.caffemodel": ("Caffe models", "convert it to ONNX"),
    r"\.ckpt|\.distcp|/pytorch_model[^/]*\.bin": (
        "checkpoints that torch.save did not write",
        f"load it with the program that wrote it, and {_SAVEZ}",
    ),
}
"""By a pattern for the end of the path."""


def refusal(path: Path) -> str | None:
    """The cause and the way to convert, if the file's name is that of such a format."""
    for pattern, (name, conversion) in _FORMATS.items():
        if re.search(f"({pattern})$", f"/{path.parent.name}/{path.name}", re.IGNORECASE):
            return f"{name} are not read: {conversion}"
    return None
