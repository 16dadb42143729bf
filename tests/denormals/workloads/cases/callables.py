"""Ways in which a callable treats its state, its result and the mode."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import opcheck

SUBNORMAL = np.full(1 << 16, 1e-40, np.float32)
STATE = SUBNORMAL.copy()
POOL = ThreadPoolExecutor(1)
POOL.submit(int).result()
CALLS = []


def keeps_state():
    """One flushed call would zero the state for every later IEEE call."""
    np.multiply(STATE, np.float32(1), out=STATE)  # in place
    return STATE


def counts_calls():
    CALLS.append(None)
    return {"calls": len(CALLS), "scaled": [float(len(CALLS)), "text"]}


def decays_late():
    CALLS.append(None)
    return SUBNORMAL * np.float32(1e30) if len(CALLS) > 1 else np.ones_like(SUBNORMAL)


MOMENTUM = np.ones(1 << 20, np.float32)  # So large that ticks fall before it has decayed.


def decays_for_830_calls():
    np.multiply(MOMENTUM, np.float32(0.9), out=MOMENTUM)  # momentum


def unseeded():
    return np.random.default_rng().random(100)


def returns_an_object():
    return object(), 1.0


def returns_nothing():
    np.ones(100).sum()


def divides_by_subnormal():
    return 1e-300 / DOUBLE


DOUBLE = 5e-320


def leaves_flushing_on():
    opcheck.flush_denormals().__enter__()


def turns_flushing_off():
    opcheck.flush_denormals(False, False).__enter__()
    return SUBNORMAL / np.float32(1.25)


def flushes_by_itself():
    with opcheck.flush_denormals():
        return SUBNORMAL * np.float32(1e30)


def _divide():
    for _ in range(50):
        SUBNORMAL / np.float32(1.25)  # in the pool


def flushes_one_thread():
    with opcheck.flush_denormals():
        other = POOL.submit(_divide)
        while not other.done():  # Flushed, one pass may be too brief to be sampled.
            _divide()


def flushes_all_threads():
    with opcheck.flush_denormals(threads="all"):
        other = POOL.submit(_divide)
        _divide()
        other.result()


def runs_out():
    CALLS.append(None)
    return 1 / max(0, 5 - len(CALLS))


def raises():
    raise ValueError("no good")


def hangs():
    time.sleep(600)


def generator():
    yield
