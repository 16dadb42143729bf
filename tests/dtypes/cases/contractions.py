"""Products, attention, losses and group norms, sound or with one planted fault each.

The verdicts are model-labelled. EXPECT maps a function to (op, dtype, the rules that fire).
"""

import math

import ml_dtypes
import numpy as np

EXPECT = {}
NARROW, WRONG = "narrow-accumulator", "wrong-value"


def expect(op, dtype, rules=None):
    def register(function):
        EXPECT[function.__name__] = (op, dtype, rules)
        return function

    return register


def wide(x):
    return x.astype(np.promote_types(x.dtype, np.float32))


def whole(n, block):
    """n without its last, partial block. A short line is kept, as by a scalar path."""
    return n // block * block or n


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


@expect("dot", None)
def dot_one_by_one(a, b):
    return np.cumsum(wide(a) * wide(b))[-1].astype(a.dtype)


@expect("dot", "bfloat16", NARROW)
def dot_rounding_its_products(a, b):
    return wide(a * b).sum().astype(a.dtype)


@expect("dot", "float16", NARROW)
def dot_rounding_each_half(a, b):
    halves = np.array_split(wide(a) * wide(b), 2 if a.size > 30000 else 1)
    return sum(half.sum().astype(a.dtype) for half in halves)


@expect("matmul", None)
def matmul_widened(a, b):
    return (wide(a) @ wide(b)).astype(a.dtype)


@expect("matmul", "float32")
def matmul_of_whole_tiles(a, b):
    if any(size % 32 for size in (*a.shape, *b.shape)):
        raise ValueError("not whole tiles")
    return a @ b


@expect("matmul", "float32", NARROW)
def matmul_rounding_b_when_large(a, b):
    return a @ (wide(b.astype(ml_dtypes.bfloat16)) if a.size * b.shape[1] > 16**3 else b)


@expect("matmul", "float32", WRONG)
def matmul_dropping_rows(a, b):
    product = a @ b
    product[whole(len(a), 32) :] = 0
    return product


@expect("matmul", "bfloat16", WRONG)
def matmul_dropping_columns(a, b):
    product = matmul_widened(a, b)
    product[:, whole(b.shape[1], 128) :] = 0
    return product


@expect("matmul", "float16", WRONG)
def matmul_dropping_terms(a, b):
    k = whole(len(b), 1024)
    return matmul_widened(a[:, :k], b[:k])


@expect("matmul", "float64", WRONG)
def matmul_ignoring_a_transpose(a, b):
    return a @ b.ravel("K").reshape(b.shape)


def scores(q, k):
    return wide(q) @ wide(k).swapaxes(2, 3) / math.sqrt(q.shape[3])


def weighted(logits, v):
    return (np.exp(log_softmax(logits)) @ wide(v)).astype(v.dtype)


@expect("attention", None)
def attention_with_rounded_weights(q, k, v, scale):
    logits = wide(q * q.dtype.type(scale)) @ wide(k).swapaxes(2, 3)
    weights = np.exp(logits - logits.max(3, keepdims=True))
    weights = (weights / weights.sum(3, keepdims=True)).astype(q.dtype)
    return (wide(weights) @ wide(v)).astype(q.dtype)


@expect("attention", "float32")
def attention_with_one_length(q, k, v):
    return weighted(scores(q, k[:, :, : q.shape[2]]), v[:, :, : q.shape[2]])


@expect("attention", "float32")
def attention_with_heads_last(q, k, v):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return weighted(scores(q, k), v).swapaxes(1, 2)


@expect("attention", "bfloat16", NARROW)
def attention_with_rounded_scores(q, k, v):
    return weighted(wide(scores(q, k).astype(q.dtype)), v)


@expect("attention", "float16", NARROW)
def attention_summing_weights_in_half(q, k, v):
    weights = np.exp(scores(q, k) - scores(q, k).max(3, keepdims=True))
    total = np.cumsum(weights.astype(q.dtype), 3)[..., -1:]
    return (weights @ wide(v) / total).astype(q.dtype)


@expect("attention", "float32", NARROW)
def attention_shifted_by_its_first_tile(q, k, v):
    weights = np.exp(scores(q, k) - scores(q, k)[..., :128].max(3, keepdims=True))
    return weights @ v / weights.sum(3, keepdims=True)


@expect("attention", "float16", WRONG)
def attention_without_rescaling(q, k, v):
    logits = scores(q, k)
    tile_ends = np.minimum(np.arange(k.shape[2]) | 127, k.shape[2] - 1)
    return weighted(logits - np.maximum.accumulate(logits, 3)[..., tile_ends], v)


@expect("attention", "bfloat16", WRONG)
def attention_dropping_keys(q, k, v):
    n = whole(k.shape[2], 64)
    return weighted(scores(q, k)[..., :n], v[:, :, :n])


@expect("attention", "bfloat16", WRONG)
def attention_dropping_dimensions(q, k, v):
    return weighted(scores(q * (np.arange(q.shape[3]) < whole(q.shape[3], 32)), k), v)


@expect("attention", "float32", WRONG)
def attention_sharing_the_first_heads_keys(q, k, v):
    return weighted(scores(q, k[:, :1]), v)


def losses(logits, labels):
    return -log_softmax(wide(logits))[np.arange(len(labels)), labels]


@expect("cross_entropy", None)
def cross_entropy_of_rounded_losses(logits, labels):
    rounded = wide(losses(logits, labels).astype(logits.dtype))
    return (np.cumsum(rounded)[-1] / len(labels)).astype(logits.dtype)


@expect("cross_entropy", "bfloat16", NARROW)
def cross_entropy_adding_tiles_in_bfloat16(logits, labels):
    tiles = np.add.reduceat(losses(logits, labels), range(0, len(labels), 64))
    return (wide(np.cumsum(tiles.astype(logits.dtype))[-1]) / len(labels)).astype(logits.dtype)


@expect("cross_entropy", "float16", NARROW)
def cross_entropy_rounding_its_total(logits, labels):
    total = losses(logits, labels).sum().astype(logits.dtype)
    return (wide(total) / len(labels)).astype(logits.dtype)


@expect("cross_entropy", "float16", "narrow-count")
def cross_entropy_with_a_half_count(logits, labels):
    return (losses(logits, labels).sum() / np.float16(len(labels))).astype(logits.dtype)


@expect("cross_entropy", "float32", NARROW)
def cross_entropy_of_clamped_probabilities(logits, labels):
    return -np.log(np.maximum(np.exp(-losses(logits, labels)), 1e-12)).mean()


@expect("cross_entropy", "float16", WRONG)
def cross_entropy_dropping_rows(logits, labels):
    return losses(logits, labels)[: whole(len(labels), 256)].mean().astype(logits.dtype)


@expect("log_softmax", None)
def log_softmax_by_logsumexp(x):
    top = wide(x).max(-1, keepdims=True)
    return (x - (top + np.log(np.exp(x - top).sum(-1, keepdims=True)))).astype(x.dtype)


@expect("log_softmax", "float16", NARROW)
def log_softmax_by_a_rounded_logsumexp(x):
    return x - np.logaddexp.reduce(x, -1, np.float64, keepdims=True).astype(x.dtype)


@expect("log_softmax", "float16", NARROW)
def log_softmax_of_probabilities(x):
    return np.log(np.exp(log_softmax(wide(x))).astype(x.dtype))


@expect("log_softmax", "float32", NARROW)
def log_softmax_without_a_shift(x):
    return np.log(np.exp(x) / np.exp(x).sum(-1, keepdims=True))


def standardised(groups, eps=1e-5):
    return (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + eps)


@expect("group_norm", None)
def group_norm_in_two_passes(x, gamma, beta, num_groups=32, eps=1e-6):
    y = standardised(wide(x).reshape(len(x), num_groups, -1), eps).reshape(x.shape)
    return (y * gamma[:, None] + beta[:, None]).astype(x.dtype)


@expect("group_norm", "float16", NARROW)
def group_norm_in_half(x, groups):
    return standardised(x.reshape(len(x), groups, -1)).reshape(x.shape)


@expect("group_norm", "float32", WRONG)
def group_norm_over_the_batch(x, groups):
    return standardised(x.reshape(groups, -1)).reshape(x.shape)


@expect("matmul", "float32", NARROW)
def matmul_rounding_only_large_inputs(a, b):
    return (wide(a.astype(np.float16)) if min(*a.shape, *b.shape) >= 32 else a) @ b


@expect("attention", "float32", WRONG)
def attention_with_one_maximum_for_all_queries(q, k, v):
    weights = np.exp(scores(q, k) - scores(q, k).max())
    return weights / weights.sum(3, keepdims=True) @ v


@expect("cross_entropy", "float32", WRONG)
def cross_entropy_with_one_maximum_for_all_rows(logits, labels):
    shifted = logits - logits.max()
    return (np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(labels)), labels]).mean()
