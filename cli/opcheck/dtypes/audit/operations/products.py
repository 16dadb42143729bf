"""prod and cumprod."""

import math
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.dtypes.audit.exact import Solution, Terms, constant
from opcheck.dtypes.audit.probes.integers import ExactIntegers
from opcheck.dtypes.audit.probes.overflow import Overflow
from opcheck.dtypes.audit.probes.precision import Precision, narrow_bits
from opcheck.dtypes.audit.probes.specials import SpecialValue
from opcheck.dtypes.audit.probes.values import Values
from opcheck.dtypes.audit.recipes import Line
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import OperationSpec, Parameters
from opcheck.guest.dtypes import DType

_FACTORS = (2, 1, -1, 1, 1, -1, 0.5, 1, -1, 1, 1, -1, 1)


class Product(OperationSpec):
    floats_only = False
    identity = 1

    def solve(self, terms: Terms, n: Decimal, parameters: Parameters) -> Solution:
        product = Decimal(math.prod(value**count for value, count in terms))
        return constant(product, abs(product))

    def dense_values(self, dtype: DType) -> tuple[float, ...]:
        factors = _FACTORS if dtype.is_float else tuple(map(math.ceil, _FACTORS))
        return factors if dtype.is_signed else tuple(map(abs, factors))

    def longest_dense(self, dtype: DType) -> float:
        return super().longest_dense(dtype) if dtype.is_float else 40

    def sparse(self, dtype: DType, n: int) -> list[Line]:
        return [Line.spread(n, 1, 2, 3, 5)]


class Cumprod(Product):
    def along(self, line: NDArray[Any], parameters: Parameters) -> NDArray[Any]:
        # Whole scans are judged only on factors for which float64 is exact.
        return np.cumprod([line, abs(line)], axis=1, dtype=np.float64)


_CUMPROD = {"array-api": "xp.cumulative_prod", "paddle": "paddle.cumprod(x, dim={axis})"}
SPECS = [Product("prod"), Cumprod("cumprod", calls=_CUMPROD)]


def probes(op: OperationSpec, dtype: DType) -> Probes:
    if dtype.is_float:
        bits = narrow_bits(dtype)
        near_one = [
            (Line((1 + 2.0 ** (-bits // 2),)), 64),
            (Line((1 + 2.0 ** (1 - bits),)), 2**bits),
        ]
        yield Precision(Line((1.1, 0.7, 1.3, 0.9)), Line.starting(1, 2), near_one)
        yield Overflow(Line.starting(1, 512, 512, 2**-9, 2**-9))
        yield Overflow(Line.starting(1, 512, 2**-9, 512, 2**-9))
    else:
        largest = Line.starting(1, dtype.largest, dtype.largest)
        yield ExactIntegers(lambda odd: Line.starting(1, odd), largest)
    yield from (Values(), SpecialValue(Line.starting(1, 2, 0)))
