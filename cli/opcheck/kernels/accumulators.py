"""The summation methods that real kernels use, to compare with the exact sum."""

import numpy as np
from numpy.typing import ArrayLike

from opcheck._native import lib
from opcheck.kernels.arrays import CODES, address, as_floats

_CODES: dict[str, int] = {
    "narrow": lib.OC_NARROW,
    "wide": lib.OC_WIDE,
    "pairwise": lib.OC_PAIRWISE,
    "compensated": lib.OC_COMPENSATED,
}
METHODS = tuple(_CODES)


def accumulate(x: ArrayLike, method: str, dtype: str | None = None) -> float:
    """The accumulator's final value, not rounded to the input's type.

    "wide" adds 16-bit values in float32, and float32 values in float64. The other methods keep
    the input's type throughout. `dtype` names that type, if `x` holds its values in a wider one.
    """
    array, code = as_floats(x)
    code = CODES[dtype] if dtype else code
    if code == lib.OC_FLOAT64:
        raise TypeError("float64 has no wider accumulator to compare with")
    values = np.require(array, np.float32, ["C", "A"])
    return float(lib.oc_accumulate(address(values), values.size, code, _CODES[method]))
