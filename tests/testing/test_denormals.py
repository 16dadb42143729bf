import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opcheck import flush_denormals
from opcheck.testing import assert_no_denormals

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)

SUBNORMAL = np.full(100, 1e-40, np.float32)


def reads():
    ones = np.ones(100, np.float32) * 2
    total = (SUBNORMAL + ones).sum()
    return total + 1


FAULTY_LINE = f"test_denormals.py:{reads.__code__.co_firstlineno + 2}\n"


def test_it_names_the_line():
    with pytest.raises(AssertionError, match=FAULTY_LINE) as failure:
        assert_no_denormals(reads)
    assert str(failure.value).count("was read") == 1


@pytest.mark.parametrize(
    "clean",
    [
        lambda: np.ones(100) / 3,
        lambda: np.float32(1e-30) * np.full(9, 1e-30, np.float32),
        lambda: np.full(9, 1e-7, np.float16),
        flush_denormals()(reads),
    ],
)
def test_clean_code_passes_whatever_ran_before(clean):
    reads()
    before = sys.gettrace(), threading.gettrace()
    assert_no_denormals(clean)
    assert (sys.gettrace(), threading.gettrace()) == before


def test_subnormals_that_are_made_but_never_read():
    small = np.full(7, 1e-20, np.float32)
    with pytest.raises(AssertionError, match=r"result\['y'\] holds 7"):
        assert_no_denormals(lambda: {"y": small * small})


def test_a_pool_that_already_runs():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(reads).result()
        assert_no_denormals(lambda: pool.submit(int).result())
        with pytest.raises(AssertionError, match="on 1 other thread"):
            assert_no_denormals(lambda: pool.submit(reads).result())


def test_a_thread_that_ends_within_the_call():
    def spawns():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(reads)

    with pytest.raises(AssertionError, match=FAULTY_LINE):
        assert_no_denormals(spawns)


def test_the_functions_own_error_comes_through():
    with pytest.raises(ZeroDivisionError):
        assert_no_denormals(lambda: 1 / 0)


def test_a_generator_cannot_pass_unrun():
    with pytest.raises(TypeError, match="generator"):
        assert_no_denormals(lambda: (reads() for _ in range(3)))


def test_it_refuses_where_it_could_not_fail(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(RuntimeError, match="x86-64"):
        assert_no_denormals(reads)
