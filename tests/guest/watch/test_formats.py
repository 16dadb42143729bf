import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opcheck.guest.watch.formats import FORMATS

FLOATS = ["float16", "bfloat16", "float32", "float64", "float8_e5m2", "float8_e4m3fn"]


@pytest.mark.parametrize("name", FLOATS)
def test_limits_agree_with_finfo(name):
    facts, known = ml_dtypes.finfo(name), FORMATS[name]
    assert (known.digits, known.greatest) == (facts.nmant + 1, float(facts.max))
    assert known.smallest_normal == float(facts.smallest_normal)
    assert known.smallest == float(facts.smallest_subnormal)


@given(st.floats(allow_nan=False), st.sampled_from(["float16", "float32", "float64"]))
def test_floats_convert_as_in_numpy(value, name):
    with np.errstate(all="ignore"):
        assert FORMATS[name].convert(value) == float(np.array(value).astype(name))


@given(st.integers(-(2**63), 2**63 - 1), st.sampled_from(["int8", "uint8", "int32", "uint64"]))
def test_integers_wrap_as_in_numpy(value, name):
    assert FORMATS[name].convert(value) == int(np.array(value).astype(name))


@pytest.mark.parametrize(
    ("name", "lost", "kept"),
    [
        (
            "float16",
            [65520, -1e5, 1e-8, 1e-7, 10**400],
            [0, 0.1, 2049, 65519, 1e-6, np.inf, np.nan],
        ),
        ("float32", [1e39, 1e-46, 1.7976931348623157e308], [1e-40, 2**24 + 1]),
        ("uint8", [256, -256, 0.5, np.nan], [255, -1, 2.0]),
    ],
)
def test_a_scalar_is_lost_by_range_and_not_by_rounding(name, lost, kept):
    assert [value for value in lost + kept if FORMATS[name].loses(value)] == lost
