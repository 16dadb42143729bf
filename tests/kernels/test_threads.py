import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from opcheck import denormal_mode, flush_denormals
from opcheck.kernels import threads

pytestmark = pytest.mark.skipif(not threads.built_library("visit"), reason="needs Linux")


@pytest.fixture
def start():
    """Starts a thread, and returns a way to run things on it."""
    pools = []

    def started():
        pools.append(pool := ThreadPoolExecutor(1))
        pool.submit(int).result()
        return lambda function, *args: pool.submit(function, *args).result()

    yield started
    for pool in pools:
        pool.shutdown()


def flushes():
    return denormal_mode().ftz


def test_each_thread_gets_its_own_mode_back(start):
    plain, flushing = start(), start()
    flushing(flush_denormals(daz=False).__enter__)
    own = flushing(denormal_mode)
    with pytest.raises(KeyError), flush_denormals(threads="all") as mode:
        assert mode.ftz and mode.daz
        assert plain(denormal_mode) == flushing(denormal_mode) == mode
        raise KeyError
    assert (flushes(), plain(flushes), flushing(denormal_mode)) == (False, False, own)


def test_the_default_leaves_other_threads_alone(start):
    other = start()
    with flush_denormals():
        assert not other(flushes)


def test_a_thread_born_inside_does_not_flush_for_good(start):
    with flush_denormals(threads="all"):
        newborn = start()
        assert newborn(flushes)
    assert not newborn(flushes)


def test_nesting(start):
    other = start()
    with flush_denormals(threads="all"):
        with flush_denormals(False, False, threads="all"):
            assert not other(flushes)
        assert other(flushes)
    assert not other(flushes)


def test_blocks_that_overlap_on_two_threads(start):
    first, second = start(), start()
    guard = flush_denormals(threads="all")
    first(guard.__enter__)
    second(guard.__enter__)
    first(guard.__exit__)
    assert second(flushes) and flushes()
    second(guard.__exit__)
    assert not (flushes() or first(flushes) or second(flushes))


def test_a_thread_that_blocks_signals_is_named_and_left_alone(start):
    deaf = start()
    deaf(signal.pthread_sigmask, signal.SIG_BLOCK, signal.valid_signals())
    named = str(deaf(threading.get_native_id))
    with pytest.warns(RuntimeWarning, match=named) as caught, flush_denormals(threads="all"):
        assert not deaf(flushes)
    assert len(caught) == 1
    assert deaf(signal.sigpending) == set()


@pytest.mark.filterwarnings("error")
def test_threads_that_come_and_go():
    stop = threading.Event()

    def churn():
        while not stop.is_set():
            (short := threading.Thread(target=int)).start()
            short.join()

    (churning := threading.Thread(target=churn)).start()
    try:
        for _ in range(300):
            with flush_denormals(threads="all"):
                assert flushes()
    finally:
        stop.set()
        churning.join()
    assert not flushes()


def test_it_refuses_where_the_library_is_not_built(monkeypatch):
    monkeypatch.setattr(threads, "built_library", lambda name: None)
    threads._library.cache_clear()
    with pytest.raises(RuntimeError, match="only on Linux"), flush_denormals(threads="all"):
        pass
    assert not flushes()


@pytest.mark.needs("torch")
def test_a_running_torch_pool():
    script = (
        "import opcheck, torch\n"
        "torch.set_num_threads(2)\n"
        "x = torch.full((1 << 20,), 1e-40)\n"
        "left = lambda: print(opcheck.count_subnormals((x * 0.5).numpy()) >> 19)\n"
        "with opcheck.flush_denormals(): left()\n"
        "with opcheck.flush_denormals(threads='all'): left()\n"
        "left()\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"1", b"0", b"2"]
