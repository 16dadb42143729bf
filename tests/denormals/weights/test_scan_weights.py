"""opcheck scan-weights: folders, copies and exit codes."""

import gzip
import io
import os
import random
import resource
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from checkpoints import LFS_POINTER, counts, refusal, rows, safetensors_bytes, scan, values

from harness import ROOT, check, opcheck
from opcheck.denormals.weights.tensors import BLOCK_BYTES
from opcheck.errors import OpcheckError


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("model/encoder", "model/.git"):
        os.makedirs(folder)
    Path("model/model.safetensors").write_bytes(safetensors_bytes({"w": ("F32", values())}))
    np.save("model/encoder/bias.npy", values())
    np.save("model/.git/hidden.npy", values())
    Path("model/config.json").write_text("{}")
    Path("model/search.index.json").write_text("[]")
    return Path("model")


def tree(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.slow
def test_the_example_and_its_repair(tmp_path):
    example = ROOT / "examples" / "scans" / "moving_average.py"
    subprocess.run([sys.executable, example, tmp_path / "stats.npz"], check=True)
    run = opcheck("scan-weights", "stats.npz", "--flush-to", "flushed.npz", cwd=tmp_path)
    assert run.status == 1
    assert "1 of 3 float32 values in running_mean is subnormal (33.3%)" in " ".join(
        run.stdout.split()
    )
    assert opcheck("scan-weights", "flushed.npz", cwd=tmp_path).status == 0


def test_float16_alone_is_a_note_and_passes(tmp_path):
    np.save(tmp_path / "w.npy", values(np.float16))
    run = check("scan-weights", tmp_path / "w.npy")
    assert (run.status, [finding["severity"] for finding in run.findings()]) == (0, ["note"])


def test_a_tensor_that_flushing_would_zero_is_named(tmp_path):
    dead = np.zeros(BLOCK_BYTES, ">f4")
    dead[:2] = 1e-40, -0.0
    np.savez(tmp_path / "w.npz", dead=dead, late=np.append(dead, dead.dtype.type(2e-38)))
    report = scan(tmp_path / "w.npz", flush_to=tmp_path / "out.npz")
    dead, late = report.findings
    assert (dead.evidence["only_subnormal"], late.evidence["only_subnormal"]) == (True, False)
    assert "flushing sets the whole tensor to zero" in dead.details[0]
    assert "sets 1 whole tensor to zero (dead)" in report.conclusion
    assert dead.fix == f"use {tmp_path / 'out.npz'}, in which they are zero"


@pytest.mark.parametrize("format_name", ["text", "markdown"])
def test_the_fix_is_given_once(model, format_name):
    run = opcheck("scan-weights", model, "--all", "--format", format_name)
    assert run.stdout.count("add --flush-to OUT") == 1


def test_a_report_is_not_written_under_the_name_of_any_format(model):
    opcheck("scan-weights", model, "-o", "a.PDOPT").assert_refused("named like an input")


def test_bad_files_are_named_and_the_others_scanned(model):
    for suffix in ("safetensors", "onnx", "bin", "npz"):
        (model / f"lfs.{suffix}").write_bytes(LFS_POINTER)
    (model / "empty.pt").touch()
    for name in ("404.ckpt", "card.html"):
        (model / name).write_text("\n<!DOCTYPE html><title>Not found</title>")
    (model / "gone.npy").symlink_to("nowhere")
    (model / "loop").symlink_to("..")
    os.mkfifo(model / "pipe.npy")
    os.mkdir("nothing")
    run = check("scan-weights", model, "absent", "nothing", model / "config.json")
    found = {Path(entry["subject"]).name: entry["reason"] for entry in run.report["unchecked"]}
    expected = {f"lfs.{suffix}": "git lfs pull" for suffix in ("safetensors", "onnx", "bin", "npz")}
    expected |= {"empty.pt": "empty", "gone.npy": "does not exist", "pipe.npy": "not a regular"}
    expected |= {"absent": "no such file", "nothing": "holds no", "config.json": "not a safet"}
    expected |= {"404.ckpt": "a web page"}
    assert found.keys() == expected.keys()
    assert all(cause in found[name] for name, cause in expected.items()), found
    assert (run.status, len(run.findings()), run.stderr) == (2, 2, "")


def test_a_folder_is_copied_whole_but_for_its_git_history(model):
    for folder in (".hydra/deep", "encoder/.old"):
        os.makedirs(model / folder)
    (model / ".hydra/deep/config.yaml").write_text("lr: 0.1")
    (model / "._model.safetensors").write_bytes(b"\0\5\x16\7")
    np.save(model / "encoder/.old/w.npy", values())
    before = tree(model)
    report = scan(model, flush_to=Path("out"))
    assert (counts(report), report.unchecked) == ({"w": 3, "bias": 3}, ())
    assert [row["subject"] for row in rows(report, "coverage")] == ["model/encoder/.old"]
    assert report.notices[-1] == "The copy leaves out model/.git."
    copy = tree(Path("out"))
    assert tree(model) == before
    assert copy.keys() == before.keys() - {".git/hidden.npy"}
    changed = {name for name in copy if copy[name] != before[name]}
    assert changed == {"model.safetensors", "encoder/bias.npy"}
    assert not scan(Path("out")).findings
    assert sorted(os.listdir()) == ["model", "out"]


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("model.TFLITE", "tf2onnx"),
        ("saved_model.pb", "tf2onnx"),
        ("variables.data-00000-of-00001", "tf.train.load_checkpoint"),
        ("flax_model.msgpack", "msgpack_restore"),
        ("inference.pdiparams", "paddle.save"),
        ("ggml-base.bin", "converted from"),
        ("model.nemo", "tar"),
        ("vad.jit", "torch.jit.load"),
    ],
)
def test_a_known_format_that_is_not_read_is_unchecked_and_copied(model, name, way):
    (model / name).write_bytes(bytes(9))
    (model / "input_0.pb").write_bytes(bytes(9))
    (model / "todo.plan").write_text("train for longer")
    report = scan(model, flush_to=Path("out"))
    assert way in refusal(report)
    assert refusal(scan(model / name)) == refusal(report)
    assert (Path("out", name).read_bytes(), name in report.notices[1]) == (bytes(9), True)


@pytest.mark.parametrize(
    ("tensors", "is_judged"),
    [
        ({}, False),
        ({"w": ("F8_E4M3", np.ones(4, np.uint8)), "n": ("U8", np.ones(1, np.uint8))}, False),
        ({"w": ("F8_E4M3", np.ones(4, np.uint8)), "scale": ("F64", np.ones(1))}, True),
        ({"w": ("I8", np.ones(4, np.int8))}, True),
    ],
)
def test_a_run_that_judged_nothing_does_not_pass(tmp_path, tensors, is_judged):
    (tmp_path / "w.safetensors").write_bytes(safetensors_bytes(tensors))
    report = scan(tmp_path / "w.safetensors", flush_to=tmp_path / "out")
    assert (not report.unchecked, (tmp_path / "out").exists()) == (is_judged, is_judged)


def test_a_glob_with_out_forgotten_replaces_nothing(tmp_path):
    for name, size in (("a1.npy", 1), ("a2.npy", 2)):
        np.save(tmp_path / name, np.tile(values(), size))
    before, command = tree(tmp_path), ("scan-weights", "--flush-to", "a1.npy", "a2.npy")
    opcheck(*command, cwd=tmp_path).assert_refused("a1.npy already exists")
    assert tree(tmp_path) == before
    assert opcheck(*command, "--force", cwd=tmp_path).status == 1
    assert np.load(tmp_path / "a1.npy").tobytes() == 2 * values(flushed=True).tobytes()


def test_force_updates_a_folder_and_keeps_its_other_files(model):
    os.mkdir("out")
    for name in ("config.json", "mine.txt"):
        Path("out", name).write_text("old")
    with pytest.raises(OpcheckError, match="already exists"):
        scan(model, flush_to=Path("out"))
    scan(model, flush_to=Path("out"), force=True)
    assert (tree(Path("out"))["config.json"], tree(Path("out"))["mine.txt"]) == (b"{}", b"old")


def test_float16_scales_survive_a_flush(tmp_path):
    scales = np.full(32, 3e-5, np.float16)
    np.savez(tmp_path / "q.npz", scales=scales, bias=values())
    report = scan(tmp_path / "q.npz", flush_to=tmp_path / "out.npz")
    assert "with 3 subnormal values set to zero" in report.notices[0]
    assert "keeps 32 subnormal float16 values" in report.notices[1]
    assert np.load(tmp_path / "out.npz")["scales"].tobytes() == scales.tobytes()


def test_any_unread_file_that_may_hold_weights_is_listed(model):
    for name, mode in {"model.tar": "w", "model.tar.gz": "w:gz"}.items():
        with tarfile.open(model / name, mode) as archive:
            archive.add(model / "model.safetensors")
    with zipfile.ZipFile(model / "weights.zip", "w") as archive:
        archive.write(model / "model.safetensors", "policy.pth")
    (model / "emb.npy.gz").write_bytes(gzip.compress(saved(np.save)))
    (model / "w.mat").write_bytes(b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM")
    (model / "raw").write_bytes(values().tobytes())
    (model / "lfs.dat").write_bytes(LFS_POINTER)
    (model / "README.md").write_bytes(("a" + "é" * 999).encode())
    (model / "loss.png").write_bytes(b"\x89PNG\0")
    (model / "done").touch()
    report = scan(model)
    listed = {Path(row["subject"]).name: row["reason"] for row in rows(report, "coverage")}
    assert "git lfs pull" in listed.pop("lfs.dat")
    archives = {"model.tar", "model.tar.gz", "weights.zip", "emb.npy.gz"}
    assert (listed.keys(), report.unchecked) == (archives | {"w.mat", "raw"}, ())


def test_several_inputs_go_into_a_folder_without_the_unreadable(model):
    Path("bad.npy").write_bytes(b"\x93NUMPY")
    os.mkdir("out")
    report = scan(
        model / "encoder", model / "model.safetensors", Path("bad.npy"), flush_to=Path("out")
    )
    assert tree(Path("out")).keys() == {"encoder/bias.npy", "model.safetensors"}
    assert report.notices[-1] == "The copy leaves out bad.npy."


def test_a_final_slash_asks_for_a_folder(model):
    assert opcheck("scan-weights", "model/encoder/bias.npy", "--flush-to", "new/").status == 1
    assert np.load("new/bias.npy").tobytes() == values(flushed=True).tobytes()


def test_one_file_goes_into_a_folder_that_exists(model):
    (model / "encoder/bias.npy").chmod(0o600)
    scan(model / "encoder/bias.npy", flush_to=Path("."))
    assert os.stat("bias.npy").st_mode & 0o077 == 0
    assert np.load("bias.npy").tobytes() == values(flushed=True).tobytes()


def test_an_unreadable_input_leaves_no_copy(model):
    Path("bad.npy").write_bytes(b"\x93NUMPY")
    assert refusal(scan(Path("bad.npy"), flush_to=Path("out.npy")))
    assert sorted(os.listdir()) == ["bad.npy", "model"]


@pytest.mark.parametrize(
    ("paths", "out", "cause"),
    [
        (["model/model.safetensors"], "model/../model/model.safetensors", "overwrite the input"),
        (["model/model.safetensors"], "model", "overwrite the input"),
        (["model/model.safetensors"], "soft", "overwrite the input"),
        (["model/model.safetensors"], "hard", "overwrite the input"),
        (["model/model.safetensors"], "absent/out", "No such file"),
        (["model"], "model", "overwrite the input"),
        (["model"], "model/out", "inside its input"),
        (["model/encoder"], "hard", "already exists as a file"),
        (["model/model.safetensors", "bias.npy"], "model", "overwrite the input"),
        (["model/encoder/bias.npy", "bias.npy"], "out", "2 inputs would be copied to bias.npy"),
    ],
)
def test_bad_destinations_change_nothing(model, paths, out, cause):
    os.symlink("model/model.safetensors", "soft")
    os.link("model/model.safetensors", "hard")
    np.save("bias.npy", values())
    before = tree(Path())
    with pytest.raises(OpcheckError, match=cause):
        scan(*map(Path, paths), flush_to=Path(out), force=True)
    assert tree(Path()) == before


def test_a_write_that_fails_midway_keeps_the_old_file(tmp_path):
    np.save(tmp_path / "w.npy", np.tile(values(), 1000))
    (tmp_path / "out.npy").write_text("old")
    done = subprocess.run(
        [
            sys.executable,
            "-Bm",
            "opcheck",
            "scan-weights",
            "w.npy",
            "--flush-to=out.npy",
            "--force",
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)),
    )
    assert (done.returncode, "cannot write out.npy: File too large" in done.stderr) == (2, True)
    assert sorted(os.listdir(tmp_path)) == ["out.npy", "w.npy"]
    assert (tmp_path / "out.npy").read_text() == "old"


def saved(save):
    save(stream := io.BytesIO(), values())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "original"),
    [
        ("w.npy", saved(np.save)),
        ("w.npz", saved(np.savez)),
        ("w.npz", saved(np.savez_compressed)),
        ("w.safetensors", safetensors_bytes({"w": ("F32", values()), "v": ("F64", np.ones(2))})),
        ("w.index.json", b'{"weight_map": {"w": "good.npy"}}'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_are_read_or_refused(tmp_path, name, original):
    np.save(tmp_path / "good.npy", values())
    draw, outcomes = random.Random(4), set()
    for _ in range(150):
        content = bytearray(original)
        content[draw.randrange(len(content))] = draw.choice([0, 255, 57, draw.randrange(256)])
        (tmp_path / name).write_bytes(
            content[: draw.choice([None, None, None, draw.randrange(99)])]
        )
        outcomes.add(bool(scan(tmp_path / name).unchecked))
    assert outcomes == {True, False}


@pytest.mark.slow
@pytest.mark.needs("huggingface_hub", "safetensors")
def test_resnet18_has_fourteen_subnormals_and_its_copy_none(tmp_path):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    path = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", cache_dir=tmp_path / "hub")
    run = check("scan-weights", path, "--flush-to", tmp_path / "out.safetensors")
    assert sum(finding["evidence"]["count"] for finding in run.findings()) == 14
    assert check("scan-weights", tmp_path / "out.safetensors").status == 0
    before, after = load_file(path), load_file(tmp_path / "out.safetensors")
    assert sum((before[name] != after[name]).sum() for name in before) == 14


def test_a_baseline_follows_a_renamed_checkpoint_and_drops_a_deleted_one(tmp_path):
    scan = ("scan-weights", ".", "--baseline", "b.json")
    np.savez(tmp_path / "a.npz", w=np.full(4, 1e-40, np.float32))
    np.savez(tmp_path / "clean.npz", w=np.ones(4, np.float32))
    assert "1 added" in check(*scan, "--update-baseline", cwd=tmp_path).stderr
    (tmp_path / "a.npz").rename(tmp_path / "b.npz")
    assert check(*scan, cwd=tmp_path).status == 0
    (tmp_path / "b.npz").unlink()
    assert "1 dropped" in check(*scan, "--update-baseline", cwd=tmp_path).stderr
