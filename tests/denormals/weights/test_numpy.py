import io
import zipfile

import ml_dtypes
import numpy as np
import pytest
from checkpoints import Marks, counts, refusal, rows, scan, values


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def record(flushed):
    array = np.ones(6, [("id", "u1"), ("größe€", ">f8", (2,))])
    array["größe€"] = values(np.float64, flushed=flushed).reshape(6, 2)
    return array


LAYOUTS = {
    "plain": lambda flushed: values(flushed=flushed),
    "big-endian": lambda flushed: values(flushed=flushed).astype(">f4"),
    "big-endian half": lambda flushed: values(np.float16, flushed=flushed).astype(">f2"),
    "fortran": lambda flushed: values(np.float64, flushed=flushed).reshape(3, 4).T,
    "complex": lambda flushed: values(flushed=flushed).astype(">f4").view(">c8"),
    "record": record,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_npy_in_any_layout(tmp_path, layout):
    versions = [(3, 0)] if layout == "record" else [(1, 0), (2, 0)]
    for version in versions:
        (tmp_path / "w.NPY").write_bytes(npy_bytes(LAYOUTS[layout](False), version))
        report = scan(tmp_path / "w.NPY", flush_to=tmp_path / "out.npy", force=True)
        assert counts(report) == {"w.größe€" if layout == "record" else "w": 3}
        assert report.findings[0].evidence["tiny"] == 2
        assert (tmp_path / "out.npy").read_bytes() == npy_bytes(LAYOUTS[layout](True), version)


def test_arrays_saved_one_after_another(tmp_path):
    (tmp_path / "w.npy").write_bytes(npy_bytes(np.arange(3)) + 2 * npy_bytes(values()))
    assert counts(scan(tmp_path / "w.npy", flush_to=tmp_path / "out")) == {"w#2": 3, "w#3": 3}
    assert not scan(tmp_path / "out").findings


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    others = {"steps": np.arange(9), "names": np.array(["a"]), "none": np.ones(0)}
    save(tmp_path / "in.npz", **{name: make(False) for name, make in LAYOUTS.items()}, **others)
    assert list(counts(scan(tmp_path / "in.npz", flush_to=tmp_path / "out")).values()) == [3] * 6
    with np.load(tmp_path / "out") as copy:
        expected = {name: make(True) for name, make in LAYOUTS.items()} | others
        assert list(copy) == list(expected)
        for name, array in expected.items():
            assert npy_bytes(copy[name]) == npy_bytes(array)
    with zipfile.ZipFile(tmp_path / "in.npz") as old, zipfile.ZipFile(tmp_path / "out") as new:
        assert old.filelist[0].compress_type == new.filelist[0].compress_type


def test_what_cannot_be_judged_is_listed_and_no_pickle_runs(tmp_path):
    np.savez(
        tmp_path / "in.npz",
        objects=np.array([Marks(tmp_path / "ran")]),
        untyped=values(ml_dtypes.float8_e4m3fn),
        wide=np.ones(2, np.longdouble),
        w=values(),
    )
    report = scan(tmp_path / "in.npz", flush_to=tmp_path / "out.npz")
    assert "pickled" in refusal(report)
    assert [row["subject"].split()[-1] for row in rows(report, "coverage")] == ["untyped", "wide"]
    assert counts(report) == {"w": 3}
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "save"), [("w.npy", np.save), ("w.npz", np.savez)])
def test_bfloat16_loses_its_dtype_and_is_unchecked(tmp_path, name, save):
    save(tmp_path / name, values(ml_dtypes.bfloat16))
    np.save(tmp_path / "fine.npy", np.ones(3))
    assert "how numpy saves bfloat16: save it as safetensors" in refusal(scan(tmp_path))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy_bytes(values())[:-1], "truncated"),
        (npy_bytes(values())[:20], "truncated"),
        (npy_bytes(values()).replace(b"(12,), }" + b" " * 10, b"(999999999999,), }"), "too few"),
        (npy_bytes(values()).replace(b"(12,)", b"(11,)"), "4 bytes from offset 172 belong to no"),
        (npy_bytes(values()).replace(b"(12,)", b"(-1,)"), "negative"),
        (npy_bytes(values()).replace(b"descr", b"d'scr"), "damaged"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "claims a header"),
        (b"1.0, 2.0", "no .npy header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays_alone_and_in_an_archive(tmp_path, content, cause):
    (tmp_path / "w.npy").write_bytes(content)
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive:
        archive.writestr("w.npy", content)
    assert cause in refusal(scan(tmp_path / "w.npy"))
    assert cause in refusal(scan(tmp_path / "w.npz"))


def test_archives_that_expand_without_bound(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("w.npy", npy_bytes(values()))
        archive.filelist[0].file_size = 1 << 40
    reason = refusal(scan(tmp_path / "bomb.npz"))
    assert "the limit is 1 GiB or 100 times" in reason
    assert reason.endswith("unzip it and scan the folder")
    with zipfile.ZipFile(tmp_path / "bzip.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("w.npy", npy_bytes(values()))
    assert "other than deflate" in refusal(scan(tmp_path / "bzip.npz"))


@pytest.mark.parametrize("size", [1 << 20, pytest.param(70_000_000, marks=pytest.mark.slow)])
def test_an_archive_of_mostly_zeros_is_no_bomb(tmp_path, size):
    pruned = np.zeros(size, np.float32)
    pruned[-1] = 1e-40
    np.savez_compressed(tmp_path / "zeros.npz", w=pruned)
    (row,) = rows(scan(tmp_path / "zeros.npz"), "tensors")
    assert (row["values"], row["subnormal"]) == (size, 1)
