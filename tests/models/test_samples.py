import numpy as np
import pytest

from opcheck.errors import OpcheckError

pytestmark = pytest.mark.needs("onnx")

A, B = np.float32([1, 2]), np.int32([3, 4])


@pytest.fixture
def find(tmp_path):
    def find(files, *sources):
        import onnx

        from opcheck.models.samples import find_samples

        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            with (tmp_path / name).open("wb") as file:
                np.savez(file, **content) if isinstance(content, dict) else np.save(file, content)
        graph = onnx.parser.parse_graph("g (float16[n] a, int32[n] b) => (float16[n] a) {}")
        pairs = [source.rpartition("=") for source in sources]
        return find_samples(graph, [(name, tmp_path / path) for name, _, path in pairs], {})

    return find


@pytest.mark.parametrize(
    ("files", "sources", "count"),
    [
        ({"s.NPZ": {"a": A, "b": B, "labels": B}}, ["s.NPZ"], 1),
        ({"d/a.npy": A, "d/b.npy": B}, ["d"], 1),
        ({f"d/{n}.npz": {"a": A, "b": B} for n in ("0", "1", ".hidden")}, ["d"], 2),
        ({f"d/{n}/{k}.npy": v for n in "012" for k, v in {"a": A, "b": B}.items()}, ["d"], 3),
        ({"d/0.npy": A, "d/1.npy": A, "b.npz": {"arr_0": B}}, ["a=d", "b=b.npz"], 2),
        ({"0.npz": {"a": A}, "1.npz": {"a": A}, "b.npy": B}, ["0.npz", "1.npz", "b=b.npy"], 2),
    ],
)
def test_layouts(find, files, sources, count):
    found = find(files, *sources)
    loaded = [{k: v.tolist() for k, v in sample.load().items()} for sample in found.samples]
    assert loaded == [{"a": [1, 2], "b": [3, 4]}] * count
    assert not found.notices


def test_what_a_sample_lacks_is_generated_to_fit(find):
    found = find({"s.npz": {"a": A}}, "s.npz")
    assert found.samples[0].load()["b"].tolist() == [1, 1]
    assert found.notices == ("Generated values stand in for b: --input gives real ones.",)


@pytest.mark.parametrize(
    ("files", "sources", "cause"),
    [
        ({"s.npz": {"a": A, "bb": B}}, ["s.npz"], "has no array 'b': it holds a, bb"),
        ({"s.npz": {"a": np.array([None])}}, ["s.npz"], "not a .npz archive of numbers"),
        ({"s.npz": {"a": A * 1e5}}, ["s.npz"], "values beyond float16"),
        ({"s.npz": {"b": np.int64([2**40])}}, ["s.npz"], "values beyond int32"),
        ({"s.npy": A}, ["s.npy"], "which input"),
        ({"d/notes.txt": A}, ["d"], "holds no .npy or .npz"),
        ({}, ["gone.npz"], "cannot read"),
        ({f"{k}/{n}.npy": B for k in ("01", "012") for n in k}, ["a=01", "b=012"], "2 for a, 3"),
    ],
)
def test_refusals(find, files, sources, cause):
    with pytest.raises(OpcheckError, match=cause):
        find(files, *sources)
