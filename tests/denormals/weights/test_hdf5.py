"""HDF5 files, and the Keras formats that are built on them."""

import os
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from checkpoints import counts, refusal, rows, scan, values

from opcheck.denormals.weights.tensors import BLOCK_BYTES

needs_h5py = pytest.mark.needs("h5py")


def arrays(*, flushed):
    wide = np.ones((2, 3, BLOCK_BYTES // 4 + 5), np.float32)
    wide[1, 2, -12:] = values(flushed=flushed)
    record = np.ones(12, [("id", "u1"), ("w", "f8")])
    record["w"] = values(np.float64, flushed=flushed)
    return {
        "layer/kernel": values(flushed=flushed).reshape(3, 4),
        "packed": values(flushed=flushed).reshape(3, 4),
        "swapped": values(flushed=flushed).astype(">f4"),
        "half": values(np.float16, flushed=flushed),
        "brain": values(ml_dtypes.bfloat16, flushed=flushed).view("V2"),
        "scalar": values(flushed=flushed)[1],
        "record": record,
        "wide": wide,
        "rows": wide,
        "one chunk": wide,
        "steps": np.arange(3),
    }


def write(path):
    import h5py

    with h5py.File(path, "w") as file:
        for name, array in arrays(flushed=False).items():
            chunks = {"packed": (2, 3), "rows": (1, 2, 999), "one chunk": array.shape}.get(name)
            compression = "gzip" if name == "packed" else None
            file.create_dataset(name, data=array, chunks=chunks, compression=compression)
        file["brain"].attrs["dtype"] = "bfloat16"
        file["names"], file["nothing"] = ["a", "b"], h5py.Empty("f4")
        file["z_tied"], file["alias"], file["z_loop"] = file["wide"], h5py.SoftLink("/half"), file
        file.create_dataset("unwritten", (10**12,), "f4", chunks=(12,))[:12] = values()
    return path


@needs_h5py
def test_every_layout_is_counted_once_and_flushed(tmp_path):
    import h5py

    before = write(tmp_path / "w").read_bytes()
    report = scan(tmp_path / "w", flush_to=tmp_path / "out")
    names = ["layer/kernel", "packed", "swapped", "half", "brain", "record.w", "wide", "unwritten"]
    assert counts(report) == {**dict.fromkeys([*names, "rows", "one chunk"], 3), "scalar": 1}
    sizes = {row["tensor"]: row["values"] for row in rows(report, "tensors")}
    assert sizes["rows"] == sizes["one chunk"] == sizes["wide"] == 6 * (BLOCK_BYTES // 4 + 5)
    assert (report.unchecked, rows(report, "coverage")) == ((), [])
    assert (tmp_path / "w").read_bytes() == before
    with h5py.File(tmp_path / "out") as copy:
        for name, array in arrays(flushed=True).items():
            assert copy[name][...].tobytes() == array.tobytes(), name
        assert (copy["packed"].compression, copy["names"][0]) == ("gzip", b"a")


@needs_h5py
def test_a_subnormal_fill_value_is_unchecked_where_it_shows(tmp_path):
    import h5py

    with h5py.File(tmp_path / "m.h5", "w") as file:
        for name, written in {"part": 2, "whole": 4}.items():
            file.create_dataset(name, (4,), "f4", chunks=(2,), fillvalue=1e-40)[:written] = 1
    (entry,) = scan(tmp_path / "m.h5").unchecked
    assert (entry.subject.split()[-1], "fill value" in entry.reason) == ("part", True)


@needs_h5py
def test_values_in_other_files_are_unchecked_and_never_written(tmp_path):
    import h5py

    (raw := tmp_path / "raw").write_bytes(values().tobytes())
    with h5py.File(other := tmp_path / "other.h5", "w") as file:
        file["w"] = values()
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["own"], file["link"] = values(), h5py.ExternalLink(other, "w")
        file.create_dataset("external", (12,), "f4", external=[(str(raw), 0, 48)])
        layout = h5py.VirtualLayout((12,), "f4")
        layout[:] = h5py.VirtualSource(str(other), "w", (12,))
        file.create_virtual_dataset("virtual", layout)
    before = raw.read_bytes(), other.read_bytes()
    report = scan(tmp_path / "m.h5", flush_to=tmp_path / "out.h5")
    assert counts(report) == {"own": 3}
    assert [e.subject.split()[-1] for e in report.unchecked] == ["external", "link", "virtual"]
    assert (raw.read_bytes(), other.read_bytes()) == before


@needs_h5py
def test_damaged_files_are_read_or_refused(tmp_path):
    import h5py

    with h5py.File(tmp_path / "good.h5", "w") as file:
        file["w"] = values()
    original, draw = (tmp_path / "good.h5").read_bytes(), random.Random(6)
    for number in range(40):
        content = bytearray(original)
        content[draw.randrange(900)] = draw.randrange(256)
        (tmp_path / f"{number}.h5").write_bytes(content)
    (tmp_path / "cut.h5").write_bytes(original[:-9])
    with zipfile.ZipFile(tmp_path / "empty.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    report = scan(tmp_path)
    found = {Path(entry.subject).name: entry.reason for entry in report.unchecked}
    assert ("truncated" in found["cut.h5"], "no weights" in found["empty.keras"]) == (True, True)
    assert not any("worker" in reason and "Error" in reason for reason in found.values()), found
    assert 3 < len(found) < 40


def test_without_the_extra_the_file_is_unchecked(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "m.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    assert 'needs the "weights" extra' in refusal(scan(tmp_path))


KERAS = """
import sys, keras, numpy as np
if sys.argv[1] == "save":
    layers = [keras.layers.Dense(4), keras.layers.Dense(3, dtype="bfloat16")]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.set_weights([np.load("w.npy").reshape(3, 4), np.ones(4), np.ones((4, 3)), np.ones(3)])
    model.layers[1].bias.assign(np.array([1, 0x3F80, 0], "u2").view("bfloat16"))
    model.save("in/model.keras")
    model.save_weights("in/model.weights.h5")
    model.save_weights("sharded.weights.json", max_shard_size=5e-8)
    keras.Sequential([keras.Input((3,)), layers[0]]).save("in/legacy.h5")
else:
    model = keras.saving.load_model("out/model.keras")
    kernels = [model.get_weights()[0], keras.saving.load_model("out/legacy.h5").get_weights()[0]]
    assert model.get_weights()[3].view("u2").tolist() == [0, 0x3F80, 0]
    model.load_weights("out/model.weights.h5")
    np.save("kernels.npy", [*kernels, model.get_weights()[0]])
"""


@pytest.mark.slow
@pytest.mark.needs("keras", "h5py", "jax")
def test_keras_loads_the_copy_of_each_of_its_formats(tmp_path):
    def keras(step):
        env = {**os.environ, "KERAS_BACKEND": "numpy", "KERAS_HOME": str(tmp_path)}
        subprocess.run([sys.executable, "-c", KERAS, step], cwd=tmp_path, env=env, check=True)

    (tmp_path / "in").mkdir()
    np.save(tmp_path / "w.npy", values())
    keras("save")
    report = scan(tmp_path / "in", flush_to=tmp_path / "out")
    assert sorted(finding.evidence["count"] for finding in report.findings) == [1, 1, 3, 3, 3]
    assert (report.unchecked, rows(report, "coverage")) == ((), [])
    assert sorted(counts(scan(tmp_path / "sharded.weights.json")).values()) == [1, 3]
    keras("load")
    assert np.load(tmp_path / "kernels.npy").tobytes() == 3 * values(flushed=True).tobytes()
