import pickle
import random
import subprocess
import sys
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest
from checkpoints import Marks, counts, refusal, scan, values


def state(*, flushed):
    tied = values(flushed=flushed).reshape(3, 4)
    return OrderedDict(
        {
            "fc.weight": tied,
            "tied": tied,
            "columns": values(np.float64, flushed=flushed).reshape(3, 4).T,
            "half": values(np.float16, flushed=flushed),
            "brain": values(ml_dtypes.bfloat16, flushed=flushed).view(np.uint16),
            "steps": np.arange(3),
            "empty": np.ones(0),
            "LR_Scheduler": {"last_lr": np.float64(0.1), "seen": {1, 2}, "name": "größe"},
        }
    )


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_each_protocol_is_counted_and_flushed(tmp_path, protocol):
    (tmp_path / "m.pdparams").write_bytes(pickle.dumps(state(flushed=False), protocol))
    report = scan(tmp_path / "m.pdparams", flush_to=tmp_path / "out")
    assert counts(report) == dict.fromkeys(["fc.weight", "tied", "columns", "half", "brain"], 3)
    assert not report.unchecked
    copy = pickle.loads((tmp_path / "out").read_bytes())
    with np.printoptions(floatmode="unique"):
        assert repr(copy) == repr(state(flushed=True))
    assert copy["tied"] is copy["fc.weight"]


def test_no_pickled_code_runs(tmp_path):
    content = pickle.dumps({"w": values(), "x": Marks(tmp_path / "ran")})
    (tmp_path / "m.pdparams").write_bytes(content)
    report = scan(tmp_path / "m.pdparams", flush_to=tmp_path / "out")
    assert "io.open, and no pickled code is ever run" in refusal(report)
    assert [path.name for path in tmp_path.iterdir()] == ["m.pdparams"]


@pytest.mark.parametrize("protocol", [2, 4])
def test_damaged_files_are_read_or_refused(tmp_path, protocol):
    original, path = pickle.dumps(state(flushed=False), protocol), tmp_path / "m.pdopt"
    path.write_bytes(original[:-99])
    assert "truncated" in refusal(scan(path))
    path.write_bytes(original + b"more")
    assert "4 bytes from offset" in refusal(scan(path))
    path.write_bytes(bytes(16) + values().tobytes())
    assert "use_binary_format=True" in refusal(scan(path))
    draw, outcomes = random.Random(7), set()
    for _ in range(150):
        content = bytearray(original)
        content[draw.randrange(len(content))] = draw.randrange(256)
        path.write_bytes(content)
        outcomes.add(bool(scan(path).unchecked))
    assert outcomes == {True, False}


PADDLE = """
import sys, numpy as np, paddle
layer = paddle.nn.Linear(3, 4)
if sys.argv[1] == "save":
    layer.weight.set_value(np.load("w.npy").reshape(3, 4))
    brain = paddle.to_tensor(np.array([1, 0x3F80], np.uint16))
    assert brain.dtype == paddle.bfloat16
    paddle.save({**layer.state_dict(), "brain": brain}, "in/flat.pdparams")
    nested = {"epoch": 3, "model": [layer.state_dict()], "static": layer.weight.get_tensor()}
    paddle.save(nested, "in/nested.pdparams", protocol=2)
else:
    flat, nested = paddle.load("out/flat.pdparams"), paddle.load("out/nested.pdparams")
    assert (flat["brain"].numpy().tolist(), nested["epoch"]) == ([0, 0x3F80], 3)
    np.save("weights.npy", [flat["weight"], nested["model"][0]["weight"], nested["static"]])
"""


@pytest.mark.slow
@pytest.mark.needs("paddle")
def test_paddle_loads_the_copy(tmp_path):
    np.save(tmp_path / "w.npy", values())
    subprocess.run([sys.executable, "-c", PADDLE, "save"], cwd=tmp_path, check=True)
    report = scan(tmp_path / "in", flush_to=tmp_path / "out")
    assert counts(report) == {"weight": 3, "brain": 1, "model.0.weight": 3, "static.data": 3}
    subprocess.run([sys.executable, "-c", PADDLE, "load"], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "weights.npy").tobytes() == 3 * values(flushed=True).tobytes()
