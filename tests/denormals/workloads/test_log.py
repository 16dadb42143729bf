import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opcheck.binary.symbolizer import Address
from opcheck.denormals.workloads.log import RecordKind, parse


def record(kind, *words, tail=b""):
    body = struct.pack(f"={len(words)}Q", *words) + tail + bytes(-len(tail) % 8)
    return struct.pack("=Q", (len(body) // 8 + 1) << 8 | kind) + body


def test_it_steps_over_what_a_killed_thread_left():
    tick = record(RecordKind.TICK, 7, 3, 0x1010, 10**9, tail=b"worker".ljust(16, b"\0"))
    mapping = record(RecordKind.MAP, 0x1000, 0x2000, 0x400, tail=b"/lib/a b.so")
    (sample,) = parse(bytes(24) + record(0, 1, 2, 3) + tick + mapping + tick[:-8]).samples
    assert (sample.thread, sample.name, sample.mode) == ((0, 7), "worker", 3)
    assert sample.code == Address("/lib/a b.so", 0x410)


@pytest.mark.parametrize(
    ("code", "counts"),
    [
        pytest.param("62f57e0859c1", False, id="vmulsh"),
        pytest.param("62f67d4813c1", False, id="vcvtph2psx"),
        pytest.param("62f37c48c2c901", False, id="vcmpph"),
        pytest.param("62f17c4859c1", True, id="vmulps"),
        pytest.param("62f37d4826c101", True, id="vgetmantps"),
        pytest.param("660f5ec1", True, id="divpd"),
    ],
)
def test_a_subnormal_float16_is_no_exposure(code, counts):
    tail = bytes.fromhex(code).ljust(24, b"\0")
    assert len(parse(record(RecordKind.TRAP, 7, 0, 0, 0, 1, tail=tail)).traps) == counts


WORDS = st.lists(st.integers(0, 9) | st.integers(0, 2**64 - 1), max_size=9)


@given(st.lists(st.tuples(st.integers(0, 9), WORDS), max_size=8), st.binary(max_size=20))
def test_a_log_that_the_program_wrote_over_is_still_read(records, rest):
    trace = parse(b"".join(record(kind, *words) for kind, words in records) + rest)
    assert len(trace.samples) + len(trace.traps) <= len(records)
    assert all(trap.native for trap in trace.traps)


def test_a_launcher_does_not_account_for_the_time_of_a_brief_child_without_the_library():
    hello = record(RecordKind.HELLO, 3)
    ended = record(RecordKind.EXIT, 7, 0, 0, 3 * 10**6, tail=bytes(16))
    assert parse(hello).cpu_seconds() <= 0.002
    assert parse(hello + ended).cpu_seconds() == 0.003
