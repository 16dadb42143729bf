"""One module for each weights format. To add one, subclass `Reader` and list it here."""

from opcheck.denormals.weights.formats import (
    gguf,
    hdf5,
    keras,
    npy,
    npz,
    onnx,
    paddle,
    pytorch,
    safetensors,
)
from opcheck.denormals.weights.formats.reader import Reader

READERS: tuple[type[Reader], ...] = (
    safetensors.SafetensorsReader,
    npy.NpyReader,
    npz.NpzReader,
    onnx.OnnxReader,
    pytorch.TorchReader,
    gguf.GgufReader,
    keras.KerasReader,
    hdf5.Hdf5Reader,
    paddle.PaddleReader,
)
BY_SUFFIX = {suffix: reader for reader in READERS for suffix in reader.suffixes}
READABLE = f"{', '.join(reader.name for reader in READERS[:-1])} or {READERS[-1].name}"
"""The formats' names, for messages."""
