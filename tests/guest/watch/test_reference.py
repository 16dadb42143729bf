"""The reference agrees with numpy's float64 on any shape, and tells rounding from damage."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from opcheck.guest.watch import reference
from opcheck.guest.watch.reductions import ReductionCall, interpret

OPS = ["sum", "mean", "var", "std", "prod", "nansum", "nanmean", "nanvar", "cumsum", "nancumprod"]


def compare(op, x, axis, got, budget=1 << 20):
    request = interpret(ReductionCall(op, "numpy", x, [axis], {}), x.ndim)
    got = np.asarray(got)
    with np.errstate(all="ignore"):
        return reference.compare(request, (x, x.dtype.name), None, (got, got.dtype.name), budget)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.sampled_from(OPS), array_shapes(max_dims=4, min_side=2, max_side=4), st.data())
def test_a_damaged_output_is_found_with_its_right_value(op, shape, data):
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    x = random.uniform(0.9, 1.1, shape[::-1]).astype("float32").T
    if op.startswith("nan"):
        x[(0,) * x.ndim] = np.nan
    one_axis = st.integers(-x.ndim, x.ndim - 1)
    several = st.sets(st.integers(0, x.ndim - 1), min_size=1).map(tuple)
    axis = data.draw(st.none() | (one_axis if "cum" in op else one_axis | several))
    got = np.array(getattr(np, op)(x, axis), order="C")
    want = np.asarray(getattr(np, op)(x.astype(float), axis))
    where = data.draw(st.integers(0, got.size - 1))
    with mock.patch.object(reference, "_BLOCK", data.draw(st.sampled_from([1, 7, 50, 1000]))):
        assert compare(op, x, axis, got) is None
        got.flat[where] = got.flat[where] * 1.05 + 0.01
        found = compare(op, x, axis, got)
    assert found.want == pytest.approx(want.flat[where], rel=1e-10)
    assert found.place == np.unravel_index(where, x.shape if "cum" in op else got.shape)


def samples(random, shape):
    noise = random.normal(size=shape)
    yield from (noise, noise - noise.mean(axis=0), np.sort(noise, axis=0), noise + 30)
    yield from (random.lognormal(0, 2, shape), noise * (random.random(shape) < 0.01))
    yield from (np.full(shape, 0.1), np.sin(np.arange(noise.size)).reshape(shape), noise * 1e-3)


@pytest.mark.parametrize("op", ["sum", "mean", "var", "std", "cumsum"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ordinary_rounding_raises_nothing(op, dtype):
    for shape in [(5, 3), (20_000, 3)]:
        for sample in samples(np.random.default_rng(0), shape):
            x = sample.astype(dtype)
            for axis in (None, 0, 1):
                assert compare(op, x, axis, getattr(np, op)(x, axis)) is None


@pytest.mark.parametrize("op", ["sum", "mean", "var", "std"])
def test_short_float16_reductions_raise_nothing(op):
    for sample in samples(np.random.default_rng(0), (16, 50)):
        x = np.clip(sample, -40, 40).astype("float16")
        if np.abs(x).max() > 0.05:  # The squares of smaller values really do underflow.
            assert compare(op, x, 0, getattr(np, op)(x, 0)) is None


def test_a_sample_includes_the_output_that_overflowed():
    x = np.ones((50, 10_000), "float16")
    x[:, 4321] = 2000
    with np.errstate(over="ignore"):
        found = compare("sum", x, 0, x.sum(0), budget=400)
    assert (found.place, found.got, found.want) == ((4321,), np.inf, 100_000)
