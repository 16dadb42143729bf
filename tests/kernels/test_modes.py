import ctypes
import ctypes.util
import platform
import subprocess
import sys
import threading

import numpy as np
import pytest

from opcheck import denormal_mode, exact_sum, flush_denormals
from opcheck.kernels.modes import DenormalMode, distinct_modes

IEEE, FLUSHED = DenormalMode(False, False), DenormalMode(True, True)
LEAST = np.array([np.finfo(np.float32).tiny])
SUBNORMAL = LEAST / 2


def by_numpy():
    return DenormalMode(not (LEAST / 2).view("u4")[0], not (SUBNORMAL * 4).view("u4")[0])


@pytest.mark.parametrize("ftz", [False, True])
@pytest.mark.parametrize("daz", [False, True])
def test_each_mode_shows_in_arithmetic(ftz, daz):
    separate = "daz" in distinct_modes()
    want = DenormalMode(ftz, daz) if separate else DenormalMode(ftz or daz, ftz or daz)
    with flush_denormals(ftz, daz) as mode:
        assert mode == denormal_mode() == by_numpy() == want
    assert denormal_mode() == by_numpy() == IEEE


def test_nesting_and_exceptions():
    guard = flush_denormals()
    with guard:
        with pytest.raises(KeyError), flush_denormals(False, False):
            with guard:
                assert by_numpy() == FLUSHED
            assert by_numpy() == IEEE
            raise KeyError
        assert by_numpy() == FLUSHED
    assert by_numpy() == IEEE


def test_one_decorator_on_threads_in_different_modes():
    inside, leave, seen = threading.Event(), threading.Event(), []

    @flush_denormals()
    def work(arrived, proceed):
        arrived.set()
        proceed.wait()
        seen.append(by_numpy())

    def other():
        work(inside, leave)
        seen.append(by_numpy())

    thread = threading.Thread(target=other)
    thread.start()
    inside.wait()
    assert by_numpy() == IEEE
    with flush_denormals():
        work(leave, type("Joined", (), {"wait": staticmethod(thread.join)}))
        assert by_numpy() == FLUSHED
    assert seen == [FLUSHED, IEEE, FLUSHED]


def test_rounding_mode_is_left_alone():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    upward = 0x400000 if platform.machine() in ("aarch64", "arm64") else 0x800
    one, little, values = np.ones(1), np.array([1e-30]), np.array([1.0, 1e-30] + [0.0] * 40)
    try:
        with flush_denormals():
            assert libm.fesetround(upward) == 0
        with flush_denormals():
            assert one + little > 1
        assert exact_sum(values) == 1
        assert one + little > 1
    finally:
        libm.fesetround(0)


def test_misuse_is_refused():
    def generator():
        yield

    with pytest.raises(TypeError, match="parentheses"):
        flush_denormals(generator)
    with pytest.raises(TypeError, match="generator"):
        flush_denormals()(generator)
    with pytest.raises(ValueError, match="threads"):
        flush_denormals(threads="some")


def test_import_is_cheap_and_changes_no_state():
    code = (
        "import sys, opcheck\n"
        "assert not {'numpy', 'click', 'opcheck._native'} & set(sys.modules)\n"
        "print(opcheck.denormal_mode(), 'numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{IEEE} False\n"
