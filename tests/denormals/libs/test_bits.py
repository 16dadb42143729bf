"""What is claimed to be known of a result must hold for every value of the unknown bits."""

import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opcheck.denormals.libs.tracing import bits

BYTE = st.integers(0, 255)
KNOWN = st.just(255) | BYTE


def partly(value, known):
    return bits.Bits(known, value & known).cut(8)


def signed(byte):
    return byte - (byte & 128) * 2


@pytest.mark.parametrize(
    ("abstract", "concrete"),
    [
        (bits.and_, operator.and_),
        (bits.or_, operator.or_),
        (bits.xor, operator.xor),
        (bits.add, operator.add),
        (bits.subtract, operator.sub),
        (lambda a, b: bits.invert(a), lambda a, b: ~a),
        (lambda a, b: bits.insert(a, b, 2, 3), lambda a, b: a & ~28 | (b & 7) << 2),
        (lambda a, b: bits.shift_by("asr", a, b, 8), lambda a, b: signed(a) >> (b & 31)),
    ],
)
@given(BYTE, KNOWN, BYTE, KNOWN)
def test_known_bits_are_right(abstract, concrete, a, known_a, b, known_b):
    result = abstract(partly(a, known_a), partly(b, known_b))
    assert (result.ones ^ concrete(a, b)) & result.known == 0
    if known_a == known_b == 255:
        assert result.value == concrete(a, b)


@given(BYTE, KNOWN, BYTE)
def test_conditions_are_right_or_open(a, known, b):
    flags = bits.compare(partly(a, known), bits.exactly(b), 8)
    truths = {"eq": a == b, "ne": a != b, "lo": a < b, "hi": a > b, "ls": a <= b}
    truths |= {"lt": signed(a) < signed(b), "gt": signed(a) > signed(b)}
    for condition, truth in truths.items():
        assert bits.holds(condition, flags) in ((truth,) if known == 255 else (truth, None))
