"""Finds several samples of a model's inputs: .npy files, .npz files and folders of either."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from opcheck.errors import OpcheckError
from opcheck.guest.dtypes import FLOATS
from opcheck.models import inputs

_Files = tuple[tuple[str, Path], ...]
"""The files of one sample, each with the input that it is for, or "" if the file says."""


@dataclass(frozen=True)
class InputSample:
    """It is read again for each use, so that a large folder need not fit in memory."""

    name: str
    """Its file or folder. Empty if no file is particular to it."""
    files: _Files
    graph: onnx.GraphProto
    dims: Mapping[str, int]

    def read(self) -> tuple[dict[str, NDArray[Any]], list[str]]:
        """An array for each input, and notices of what was generated or assumed."""
        given: dict[str, inputs.GivenArray] = {}
        for name, path in self.files:
            given |= _read(self.graph, name, path)
        # numpy's files cannot hold bfloat16, so such inputs are given in float32.
        signature = onnx.GraphProto(input=self.graph.input)
        signature.initializer.extend(onnx.TensorProto(name=t.name) for t in self.graph.initializer)
        coarse = [
            v for v in signature.input if v.type.tensor_type.elem_type == FLOATS["bfloat16"].onnx
        ]
        for value in coarse:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        arrays, notices = inputs.complete(signature, given, self.dims)
        for name in {value.name for value in coarse} & arrays.keys():
            arrays[name] = arrays[name].astype(FLOATS["bfloat16"].to_numpy())
        return arrays, notices

    def load(self) -> dict[str, NDArray[Any]]:
        """The arrays, with 16-bit floats widened to float32."""
        return {name: inputs.widened(array) for name, array in self.read()[0].items()}


@dataclass(frozen=True)
class SampleSet:
    samples: tuple[InputSample, ...]
    names: frozenset[str]
    """The inputs that get a value."""
    notices: tuple[str, ...]
    """What was generated or assumed."""


def find_samples(
    graph: onnx.GraphProto, sources: Sequence[tuple[str, Path]], dims: Mapping[str, int]
) -> SampleSet:
    """`sources` are (input, path) pairs. Without an input's name, the path holds whole samples.

    Lists of samples are paired up in order, and a single file serves every sample.
    """
    columns: dict[str, list[tuple[Path, _Files]]] = {}
    for given, path in sources:
        name = given and inputs.resolve_input(graph, given)
        columns.setdefault(name, []).extend(_listed(graph, name, path))
    lengths = {len(column) for column in columns.values()} - {1}
    if len(lengths) > 1:
        counts = ", ".join(f"{len(c)} for {name or 'all inputs'}" for name, c in columns.items())
        raise OpcheckError(f"--input gives different numbers of samples: {counts}")
    longest = max(columns.values(), key=len, default=[])
    samples = [
        InputSample(
            str(longest[at][0]) if longest else "",
            tuple(file for _, c in sorted(columns.items()) for file in c[at % len(c)][1]),
            graph,
            dims,
        )
        for at in range(len(longest) or 1)
    ]
    names, notices = set(), []
    for sample in samples:
        arrays, remarks = sample.read()
        names.add(frozenset(arrays))
        notices += remarks
    if len(names) > 1:
        raise OpcheckError("an input that has a default must be in every sample, or in none")
    return SampleSet(tuple(samples), names.pop(), tuple(dict.fromkeys(notices)))


def _listed(graph: onnx.GraphProto, name: str, path: Path) -> list[tuple[Path, _Files]]:
    """Each sample at `path`, with its files."""
    if not path.is_dir():
        return [(path, ((name, path),))]
    try:
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise OpcheckError(f"cannot read {path}: {error.strerror}") from error
    files = [entry for entry in entries if entry.suffix.lower() in (".npy", ".npz")]
    names = {value.name for value in graph.input}
    if not name and files and all(f.stem in names and f.suffix.lower() == ".npy" for f in files):
        return [(path, tuple((file.stem, file) for file in files))]
    if not (parts := files or [e for e in entries if e.is_dir() and not e.is_symlink()]):
        raise OpcheckError(f"{path} holds no .npy or .npz file")
    return [sample for entry in parts for sample in _listed(graph, name, entry)]


def _read(graph: onnx.GraphProto, name: str, path: Path) -> dict[str, inputs.GivenArray]:
    required = inputs.required_inputs(graph)
    only = name or (required[0] if len(required) == 1 else "")
    if path.suffix.lower() != ".npz":
        array = inputs.read_array(path)
        if not only:
            raise OpcheckError(
                f"which input is {path} for? Write --input NAME=FILE, or put {', '.join(required)} "
                "in one .npz"
            )
        return {only: (str(path), array)}
    try:
        with np.load(path) as archive:
            arrays = {key: (f"{key} in {path}", np.asarray(archive[key])) for key in archive}
    except OSError as error:
        raise OpcheckError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # zipfile and numpy raise many kinds.
        raise OpcheckError(f"{path} is not a .npz archive of numbers: {error}") from error
    wanted = [name] if name else [value.name for value in graph.input]
    found = {key: arrays.pop(key) for key in wanted if key in arrays}
    if only and not found and len(arrays) == 1:
        return {only: arrays.popitem()[1]}
    # A spare array, such as labels, is harmless unless it may be a misspelt input.
    missing = [key for key in ([name] if name else required) if key not in found]
    if missing and (arrays or not found):
        held = ", ".join([*found, *arrays]) or "nothing"
        raise OpcheckError(f"{path} has no array {missing[0]!r}: it holds {held}")
    return found
