"""Operators whose operands or result have another usual form than the one that --op defines."""

import numpy as np
import pytest

from opcheck.dtypes.audit.scope import make_scope
from opcheck.dtypes.audit.user_operators import audit_function
from opcheck.errors import OpcheckError

pytestmark = pytest.mark.slow


def audit(function, op, *dtypes):
    result = audit_function(function, None, make_scope([op], dtypes, None, None, 0), timeout=20)
    assert not result.unchecked
    return result


def softmax(x):
    odds = np.exp(x - x.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def standardised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def losses(logits, labels):
    shifted = logits - logits.max(1, keepdims=True)
    return np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(labels)), labels]


def one_head(gain):
    return lambda q, k, v: gain * softmax(q @ k.T / q.shape[1] ** 0.5) @ v


def batch_of_heads(gain):
    def attention(q, k, v):
        weights = softmax(np.einsum("bqd,bkd->bqk", q, k) / q.shape[2] ** 0.5)
        return gain * weights @ v, weights

    return attention


def images(gain):
    def group_norm(x, gamma, beta, G):
        n, _, _, _ = x.shape
        return gain * standardised(x.reshape(n, G, -1)).reshape(x.shape) * gamma + beta

    return group_norm


def sequences(gain):
    def layer_norm(ln_weight, x, ln_bias):
        _, _, _ = x.shape
        return gain * standardised(x) * ln_weight + ln_bias

    return layer_norm


@pytest.mark.parametrize(
    ("make", "op", "notice"),
    [
        (one_head, "attention", "(n, d)"),
        (batch_of_heads, "attention", "(batch, n, d)"),
        (images, "group_norm", "height, width"),
        (sequences, "layer_norm", "(batch, n, width)"),
        (lambda gain: lambda z, y: gain * losses(z, y), "cross_entropy", "each row's loss"),
        (lambda gain: lambda x, weight, bias: gain * x @ weight.T, "matmul", "b transposed"),
    ],
)
def test_a_convention_is_recognised_and_excuses_no_fault(make, op, notice):
    sound, faulty = (audit(make(gain), op, "float32") for gain in (1, 1.25))
    assert list(sound.findings()) == [] and list(sound.checked())
    assert {finding.rule for finding in faulty.findings()} == {"wrong-value"}
    assert notice in sound.notices[-1] and notice in faulty.notices[-1]


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda x, temperature: softmax(x / temperature), "softmax"),
        (lambda y: softmax(y), "softmax"),
        (lambda a, b, c: np.copyto(c, a @ b), "matmul"),
        (lambda out, x, y: np.copyto(out, x @ y), "matmul"),
        (lambda alpha, x, y: alpha * (x @ y), "dot"),
        (lambda z, t: losses(z, t.argmax(1)).mean(), "cross_entropy"),
    ],
)
def test_other_parameters_get_what_their_names_ask_for(function, op):
    assert list(audit(function, op, "float32").findings()) == []


def test_a_loss_may_be_float32():
    result = audit(lambda z, y: losses(z.astype(np.float32), y).mean(), "cross_entropy", "float16")
    assert [(f.rule, f.severity) for f in result.findings()] == [("result-dtype", "note")]


def test_a_clamp_in_place_of_eps_is_a_note_but_fails_in_a_dtype_that_cannot_hold_it():
    def norm(x):
        wide = x.astype(np.float64)
        size = np.sqrt((wide * wide).mean(-1, keepdims=True))
        return (wide / np.maximum(size, x.dtype.type(1e-12))).astype(x.dtype)

    found = [(f.evidence["dtype"], f.severity) for f in audit(norm, "rms_norm").findings()]
    assert found == [("float16", "error"), ("float32", "note")]


def test_a_class_that_is_no_torch_module_is_refused():
    with pytest.raises(OpcheckError, match="make an instance"):
        audit(dict, "rms_norm")
