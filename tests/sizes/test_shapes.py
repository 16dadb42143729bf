import platform
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import check, opcheck
from opcheck.errors import OpcheckError
from opcheck.kernels.shapes import POINTER_BITS, Shape, probe
from opcheck.sizes.shapes import check_shape
from opcheck.sizes.shapes.execution import evaluate
from opcheck.sizes.shapes.given import parse_dims
from opcheck.sizes.shapes.widths import compute
from opcheck.sizes.targets import TARGETS

EDGES = [-1, 0, 1, 2, 3, 2**15, 2**16, 70000, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**62, 2**63 - 1]


def random_shapes(count):
    rng = random.Random(0)
    for _ in range(count):
        dims = tuple(rng.choices(EDGES, k=rng.randrange(5)))
        reach = max(1, len(dims))
        yield Shape(dims, rng.randrange(-reach, reach), rng.choice([1, 2, 8]))


def test_the_extension_agrees_with_the_arithmetic():
    for shape in random_shapes(3000):
        assert probe(shape) == compute(shape, POINTER_BITS), shape


@pytest.mark.parametrize(
    "arch",
    [
        pytest.param("x86", marks=pytest.mark.needs("qemu-i386")),
        pytest.param("armv7", marks=pytest.mark.needs("qemu-arm")),
    ],
)
def test_a_real_32_bit_process_agrees_with_the_arithmetic(arch):
    shapes = list(random_shapes(2000))
    run = evaluate(shapes, TARGETS[arch])
    assert run.executed
    assert run.answers == [compute(shape, 32) for shape in shapes]


def test_without_an_emulator_it_says_that_it_computed(monkeypatch):
    monkeypatch.setenv("PATH", "")
    foreign = "armv7" if platform.machine() == "x86_64" else "x86"
    run = evaluate([Shape((70000, 70000))], TARGETS[foreign])
    assert run.answers[0]["count"].as_size == 605032704
    assert run.executed or "computed from its widths" in run.method


@pytest.mark.parametrize(
    ("shape", "dtype", "fault"),
    [
        ("2147483647", "int8", None),
        ("2147483648", "int8", "becomes -2147483648 in ptrdiff_t"),
        ("32768,16383", "float32", None),
        ("32768,32768", "float32", "size in bytes, 4294967296, becomes 0"),
        ("32768,32767", "bfloat16", None),
        ("0,4294967297", "bool", "length, 4294967297, becomes 1"),
        ("65536,0,65536", "bool", "it is empty, but"),
        ("0,65536", "float64", None),
        ("()", "float64", None),
    ],
)
def test_what_fits_32_bits(shape, dtype, fault):
    findings = check_shape(shape, None, dtype, [TARGETS["wasm32"], TARGETS["win64"]]).findings
    assert [f.evidence["arch"] for f in findings] == (["wasm32"] if fault else [])
    assert all(fault in " ".join(f.details) for f in findings)


@pytest.mark.parametrize(
    "text", ["2,30", " 2, 30 ", "(2, 30)", "[2,30,]", "2x30", "2 × 3_0", "2 30"]
)
def test_ways_to_write_a_shape(text):
    assert parse_dims(text) == (2, 30)


@given(st.text("0123456789,x_-()[] ²٣"))
def test_any_text_is_a_shape_or_a_refusal(text):
    try:
        dims = parse_dims(text)
    except OpcheckError as error:
        assert "--shape" in str(error)
    else:
        assert all(0 <= dim < 2**63 for dim in dims)


def test_a_shape_that_wraps():
    run = check("build-check", "--arch", "i686", "--shape", "3,70000,70000", "--axis", "-3")
    assert run.status == 1
    (finding,) = run.findings("shape-too-large")
    assert finding["evidence"]["arch"] == "x86"
    rows = {row["quantity"]: (row["exact"], row["(size_t)"]) for row in run.table("shape-x86")}
    assert (rows["mid"], rows["inner"]) == ((3, 3), (4900000000, 605032704))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--shape", "70,000"], "'000' is not a size"),
        (["--shape", "2,-1"], "negative"),
        (["--shape", ""], "not a size"),
        (["--shape", str(2**63)], "int64_t"),
        (["--shape", "1," * 65], "65 dimensions"),
        (["--shape", "2,3", "--axis", str(2**32)], "use -2 to 1"),
    ],
)
def test_bad_shapes(options, cause):
    opcheck("build-check", *options).assert_refused(cause)


def test_a_folder_without_sources_checks_the_built_in_code(tmp_path):
    run = check("build-check", "--arch", "x86", cwd=tmp_path)
    assert run.status == 0
    rows = {r["shape"]: (r["(size_t)"], r["checked"]) for r in run.table("boundaries-x86")}
    assert rows["2^31 - 1"] == (2**31 - 1, "accepted")
    assert rows["2^31"] == (2**31, "size_t only")
    assert rows["2^32 + 1"] == (1, "refused")
    assert rows["-1"] == (2**32 - 1, "refused")
    assert not list(tmp_path.iterdir())
