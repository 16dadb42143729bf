import json
import subprocess
import sys

import numpy as np
import pytest
from checkpoints import FLOATS, counts, refusal, rows, safetensors_bytes, scan, values

from opcheck.denormals.weights.tensors import BLOCK_BYTES


def model(*, flushed=False):
    tensors = {name: (name, values(dtype, flushed=flushed)) for name, dtype in FLOATS.items()}
    return safetensors_bytes(
        {
            "odd": ("U8", np.arange(3, dtype=np.uint8)),
            **tensors,
            "complex": ("C64", values(flushed=flushed).view(np.complex64)),
            "steps": ("I32", np.arange(5, dtype=np.int32)),
            "fp8": ("F8_E4M3", np.ones(4, np.uint8)),
            "empty": ("F32", np.ones((0, 3), np.float32)),
            "scalar": ("F32", np.array(1, np.float32)),
        }
    )


def test_each_dtype_is_counted_and_flushed(tmp_path):
    (path := tmp_path / "model.safetensors").write_bytes(model())
    report = scan(path, flush_to=tmp_path / "out.safetensors")
    assert counts(report) == dict.fromkeys([*FLOATS, "complex"], 3)
    for finding in report.findings:
        assert (finding.evidence["tiny"], finding.evidence["share"]) == (2, 0.25)
        assert finding.severity == ("note" if finding.evidence["tensor"] == "F16" else "warning")
    assert [row["reason"] for row in rows(report, "coverage")] == ["F8_E4M3 values are not judged"]
    assert not report.unchecked
    assert path.read_bytes() == model()
    assert (tmp_path / "out.safetensors").read_bytes() == model(flushed=True)
    assert counts(scan(tmp_path / "out.safetensors")) == {"F16": 3}


def test_values_at_the_edges_of_blocks(tmp_path):
    block = BLOCK_BYTES // 4
    array = np.ones(2 * block + 5, np.float32)
    array[[0, block - 1, block, 2 * block, -1]] = -1e-40
    (path := tmp_path / "model").write_bytes(safetensors_bytes({"w": ("F32", array)}))
    assert counts(scan(path, flush_to=tmp_path / "out")) == {"w": 5}
    array[array < 0] = -0.0
    assert (tmp_path / "out").read_bytes() == safetensors_bytes({"w": ("F32", array)})


@pytest.mark.needs("safetensors")
def test_the_formats_own_library_agrees(tmp_path):
    from safetensors.numpy import load_file, save_file

    save_file({"w": values().reshape(3, 4), "n": np.arange(3)}, tmp_path / "in.safetensors")
    assert counts(scan(tmp_path / "in.safetensors", flush_to=tmp_path / "out")) == {"w": 3}
    assert load_file(tmp_path / "out")["w"].tobytes() == values(flushed=True).tobytes()


def edited(**fields):
    tensors = {"a": ("F32", values()), "b": ("F32", values())}
    return safetensors_bytes(tensors, lambda header: header["b"].update(fields))


def framed(text):
    return len(text).to_bytes(8, "little") + text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (edited()[:-1], "truncated"),
        (edited()[:30], "truncated"),
        (edited()[:3], "truncated"),
        (edited() + b"more", "4 bytes undescribed"),
        (edited(shape=[1 << 40, 1 << 40]), "does not fit F32"),
        (edited(shape=[1 << 38], data_offsets=[48, 48 + (1 << 40)]), "header is wrong"),
        (edited(shape=[-12]), "no valid shape"),
        (edited(shape="12"), "b.shape should be a list"),
        (edited(data_offsets=[44, 92]), "overlap"),
        (b"\xff" * 64, "the limit is 100,000,000"),
        (framed(b"[" * 100_000), "JSON header is damaged"),
        (framed(b'{"a": 1, "a": 2}'), "occurs twice"),
        (framed(b"[]"), "should be an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_headers_that_lie(tmp_path, content, cause):
    (tmp_path / "bad.safetensors").write_bytes(content)
    assert cause in refusal(scan(tmp_path / "bad.safetensors"))


def write_shards(folder, encoding="utf-8", **more):
    folder.mkdir()
    for name in "ab":
        (folder / f"{name}.safetensors").write_bytes(safetensors_bytes({name: ("F32", values())}))
    text = json.dumps(
        {"weight_map": {"a": "a.safetensors", "b": "b.safetensors", **more}}, indent=1
    )
    (folder / "model.safetensors.index.json").write_text(text, encoding, newline="\r\n")
    return folder / "model.safetensors.index.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_are_read_once_and_copied_with_their_index(tmp_path, encoding):
    index = write_shards(tmp_path / "modèle 1", encoding)
    assert len(scan(index.parent, index).findings) == 2
    assert counts(scan(index, flush_to=tmp_path / "out")) == {"a": 3, "b": 3}
    copy = scan(tmp_path / "out" / index.name)
    assert (len(copy.extent.checked), copy.findings, copy.unchecked) == (2, (), ())


@pytest.mark.parametrize(
    ("shard", "cause"), [("c.safetensors", "missing"), ("../c.safetensors", "outside")]
)
def test_a_bad_shard_is_named(tmp_path, shard, cause):
    report = scan(write_shards(tmp_path / "model", c=shard).parent)
    assert cause in refusal(report)
    assert counts(report) == {"a": 3, "b": 3}


def test_an_index_of_no_shards_does_not_pass(tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {}}')
    assert "no weight_map" in refusal(scan(tmp_path))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_tensor(tmp_path):
    size = 2 << 30
    header = {"w": {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size]}}
    with (tmp_path / "big.safetensors").open("wb") as file:
        file.write(framed(json.dumps(header).encode()))
        file.seek(size - values().nbytes, 1)
        file.write(values().tobytes())
    # Through a fresh parent: a child's peak starts from that of the process that forked it.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    )
    command = [sys.executable, "-m", "opcheck", "scan-weights", "--format=json", file.name]
    done = subprocess.run([sys.executable, "-c", measure, *command], capture_output=True)
    (tmp_path / "big.safetensors").unlink()
    assert json.loads(done.stdout)["findings"][0]["evidence"]["count"] == 3
    assert int(done.stderr) * 1024 < 300e6
