"""A layer norm that passes a test on random data, and its repair.

opcheck dtype-audit --call layer_norm.py:faulty --op layer_norm
opcheck dtype-audit --call layer_norm.py:repaired --op layer_norm
"""

import numpy as np


def faulty(x, weight, bias, eps=1e-5):
    """Squares overflow in float16, and the subtraction cancels when the mean is large."""
    mean = x.mean(-1, keepdims=True)
    variance = (x * x).mean(-1, keepdims=True) - mean * mean
    return (x - mean) / np.sqrt(variance + eps) * weight + bias


def repaired(x, weight, bias, eps=1e-5):
    """Works in float32 or wider, centres before it squares, and rounds once."""
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    centred = wide - wide.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return (centred / np.sqrt(variance + eps) * weight + bias).astype(x.dtype)
