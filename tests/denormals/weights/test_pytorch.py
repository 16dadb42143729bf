import argparse
import datetime
import functools
import venv
import zipfile
from collections import OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID

import ml_dtypes
import numpy as np
import pytest
from checkpoints import Marks, counts, refusal, rows, scan, values

from opcheck.denormals.weights.formats import pytorch
from opcheck.guest.scans.checkpoints import LEGACY_MAGIC

needs_torch = pytest.mark.needs("torch")


@pytest.mark.parametrize(
    ("version", "cause"), [(None, "needs torch"), ("2.5.1", "use 2.6 or later")]
)
def test_no_torch_or_an_unsafe_one(tmp_path, version, cause):
    venv.create(tmp_path / "env", symlinks=True)
    if version:
        (packages,) = tmp_path.glob("env/lib/*/site-packages")
        (packages / "torch.py").write_text(f"__version__ = {version!r}\n")
    (tmp_path / "m.pt").write_bytes(b"\x80\x02\x8a\x0a" + LEGACY_MAGIC)
    np.save(tmp_path / "w.npy", values())
    report = scan(tmp_path / "m.pt", tmp_path / "w.npy", python=str(tmp_path / "env"))
    assert cause in refusal(report)
    assert counts(report) == {"w": 3}


def checkpoint(*, flushed):
    import torch

    def tensor(dtype=np.float32):
        return torch.from_numpy(values(dtype, flushed=flushed))

    tied, wide = tensor(), torch.ones(600, 1000)
    wide[::100, ::500] = 0.0 if flushed else 1e-40
    brain = values(ml_dtypes.bfloat16, flushed=flushed).view(np.int16)
    model = {
        "parameter": torch.nn.Parameter(tensor().reshape(3, 4)),
        "tied": tied,
        "slice": tied[1:5],
        "broadcast": tensor().expand(10**9, 12),
        "columns": wide.T[::2],
        "half": tensor(np.float16),
        "brain": torch.from_numpy(brain).view(torch.bfloat16),
        "complex": tensor(np.float64).view(torch.complex128).conj(),
        "scalar": tensor()[1].clone(),
        "empty": torch.ones(0, 3),
        "sparse": torch.sparse_coo_tensor(torch.arange(12)[None], tensor(), (99,)),
        "steps": torch.arange(3),
    }
    return {"model": model, "optimizer": {"state": {0: {"exp_avg": [tensor()]}}}, "epoch": 7}


EXPECTED = {
    **{f"model.{name}": 3 for name in ("parameter", "tied", "half", "brain", "complex", "sparse")},
    **{"model.slice": 2, "model.broadcast": 3 * 10**9, "model.columns": 12, "model.scalar": 1},
    "optimizer.state.0.exp_avg.0": 3,
}


def stored_bytes(tensor):
    import torch

    storage = (tensor._values() if tensor.is_sparse else tensor).untyped_storage()
    return torch.empty(0, dtype=torch.uint8).set_(storage).numpy().tobytes()


@needs_torch
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["zip", "mapped", "legacy"])
def test_a_nested_checkpoint_is_counted_and_flushed(tmp_path, monkeypatch, kind):
    import torch

    if kind == "mapped":
        monkeypatch.setattr(pytorch, "MAP_ABOVE", 0)
    path, out = tmp_path / "last.ckpt", tmp_path / "out.ckpt"
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
        torch.save(checkpoint(flushed=False), path, _use_new_zipfile_serialization=kind != "legacy")
    before = path.read_bytes()
    report = scan(path, flush_to=out)
    assert (counts(report), report.unchecked) == (EXPECTED, ())
    assert path.read_bytes() == before
    assert out.read_bytes()[:2] == before[:2]
    assert b"cuda:1" in out.read_bytes()

    copy, expected = torch.load(out, "cpu", weights_only=True), checkpoint(flushed=True)
    for name, want in expected["model"].items():
        got = copy["model"][name]
        assert (type(got), got.dtype, got.shape) == (type(want), want.dtype, want.shape)
        assert stored_bytes(got) == stored_bytes(want), name
    assert copy["model"]["slice"].data_ptr() == copy["model"]["tied"][1:].data_ptr()
    (moment,) = copy["optimizer"]["state"][0]["exp_avg"]
    assert (stored_bytes(moment), copy["epoch"]) == (values(flushed=True).tobytes(), 7)


@needs_torch
@pytest.mark.slow
def test_settings_and_numpy_values_beside_the_tensors(tmp_path):
    import torch

    def training_state(*, flushed):
        weights = torch.from_numpy(values(flushed=flushed))
        return {
            "args": argparse.Namespace(lr=0.1, out=Path("runs"), epochs=range(3), prior=weights),
            "best": {np.int64(3): np.float64(0.9)},
            "saved": datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
            "rng": np.random.RandomState(0).get_state(),
            "average": np.asfortranarray(values(np.float64, flushed=flushed).reshape(3, 4)),
            "objects": np.array([None, values(flushed=flushed)], object),
            "brain": values(ml_dtypes.bfloat16, flushed=flushed),
            "kind": type(None),
            "empty": np.ones(0),
            "swapped": np.ones(2, ">f4"),
        }

    (folder := tmp_path / "run").mkdir()
    for name, zipped in {"new.pt": True, "old.pt": False}.items():
        state = training_state(flushed=False)
        torch.save(state, folder / name, _use_new_zipfile_serialization=zipped)
    torch.save(Marks(tmp_path / "ran"), folder / "training_args.bin")
    report = scan(folder, flush_to=tmp_path / "out")
    assert (len(report.findings), report.unchecked) == (8, ())
    assert counts(report) == {"args.prior": 3, "average": 3, "objects.1": 3, "brain": 3}
    listed = {row["subject"].split()[-1].split("/")[-1] for row in rows(report, "coverage")}
    assert listed == {"swapped", "training_args.bin"}
    assert (tmp_path / "out/training_args.bin").exists()
    for name in ("new.pt", "old.pt"):
        copy = torch.load(tmp_path / "out" / name, weights_only=False)
        copy["swapped"] = copy["swapped"].astype(">f4")  # numpy swaps it on loading.
        with np.printoptions(floatmode="unique"):
            assert repr(copy) == repr(training_state(flushed=True))
        assert copy["average"].flags.f_contiguous
        assert stored_bytes(copy["args"].prior) == values(flushed=True).tobytes()


@needs_torch
@pytest.mark.slow
def test_versions_and_collections_are_scanned_and_kept(tmp_path):
    import torch

    def training_state(*, flushed):
        weights = values(flushed=flushed)
        recent = deque([1.5, torch.from_numpy(weights.copy())], maxlen=5)
        return {
            "torch": torch.__version__,
            "history": defaultdict(list, loss=[torch.from_numpy(weights)], step=[1]),
            "recent": recent,
            "windows": defaultdict(functools.partial(deque, maxlen=2), one=deque([1])),
            "totals": [defaultdict(kind) for kind in (None, int, float, dict, set, str)],
            "plain": [{}, [], Decimal("0.1"), Fraction(1, 3), UUID(int=5), datetime.time(3)],
        }

    (folder := tmp_path / "run").mkdir()
    for name, zipped in {"new.pt": True, "old.pt": False}.items():
        state = training_state(flushed=False)
        torch.save(state, folder / name, _use_new_zipfile_serialization=zipped)
    report = scan(folder, flush_to=tmp_path / "out")
    assert (len(report.findings), report.unchecked) == (4, ())
    assert counts(report) == {"history.loss.0": 3, "recent.1": 3}
    for name in ("new.pt", "old.pt"):
        copy = torch.load(tmp_path / "out" / name, weights_only=False)
        assert repr(copy) == repr(training_state(flushed=True))
        assert type(copy["torch"]) is type(torch.__version__)
        assert stored_bytes(copy["recent"][1]) == values(flushed=True).tobytes()


@needs_torch
@pytest.mark.slow
def test_tensors_saved_as_attributes_and_keys(tmp_path):
    import torch

    main, scale, average, key = (torch.from_numpy(values()) for _ in range(4))
    state = OrderedDict(p=torch.nn.Parameter(torch.ones(2)), t=torch.ones(2), by={key: 1})
    state["p"].main_param, state["t"].extra, state.average = main, {"scale": scale}, average
    torch.save(state, tmp_path / "in.pt")
    report = scan(tmp_path / "in.pt", flush_to=tmp_path / "out.pt")
    assert counts(report) == {"p.main_param": 3, "t.extra.scale": 3, "average": 3, "by.key": 3}
    copy = torch.load(tmp_path / "out.pt")
    for tensor in (copy["p"].main_param, copy["t"].extra["scale"], copy.average, *copy["by"]):
        assert stored_bytes(tensor) == values(flushed=True).tobytes()


@needs_torch
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_bad_checkpoints_are_refused_and_no_pickle_runs(tmp_path, monkeypatch):
    import torch

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    monkeypatch.setattr(pytorch, "MAP_ABOVE", 0)
    loop = [torch.from_numpy(values())]
    loop.append(loop)
    good = {
        "loop": loop,
        "fp8": torch.ones(2).to(torch.float8_e4m3fn),
        "meta": torch.ones(2, device="meta"),
    }
    torch.save(good, tmp_path / "good.bin")
    with (
        zipfile.ZipFile(tmp_path / "good.bin") as plain,
        zipfile.ZipFile(tmp_path / "rezipped.pt", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    torch.save(Marks(tmp_path / "ran"), tmp_path / "code.pt")
    torch.save(Marks(tmp_path / "ran"), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    torch.save(argparse.Namespace(x=np.array([Marks(tmp_path / "ran")])), tmp_path / "inner.pt")
    torch.save(torch.ones(999), tmp_path / "cut-old.pt", _use_new_zipfile_serialization=False)
    torch.save(torch.ones(1 << 16).as_strided((1 << 15, 1 << 15), (1, 1)), tmp_path / "view.pt")
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), tmp_path / "script.pt")
    (tmp_path / "cut-old.pt").write_bytes((tmp_path / "cut-old.pt").read_bytes()[:-9])
    (tmp_path / "cut.pt").write_bytes((tmp_path / "good.bin").read_bytes()[:-99])

    monkeypatch.chdir(tmp_path)
    report = scan(tmp_path)
    found = {entry.subject: entry.reason for entry in report.unchecked}
    expected = {
        **{"code.pt": "io.open", "old.pt": "io.open", "script.pt": "TorchScript"},
        "inner.pt": "io.open",
        **{"cut.pt": "truncated", "cut-old.pt": "truncated", "view.pt: view": "far fewer"},
    }
    assert found.keys() == expected.keys()
    assert all(cause in found[name] for name, cause in expected.items()), found
    assert not (tmp_path / "ran").exists()
    assert [finding.evidence["count"] for finding in report.findings] == [3, 3]
    assert {row["subject"].split()[-1] for row in rows(report, "coverage")} == {"fp8", "meta"}
