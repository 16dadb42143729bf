"""exact_sum on 1e7 doubles, beside xsum's large accumulator and np.sum."""

import numpy as np
import xsum
from _timing import best_seconds
from numpy.typing import NDArray

from opcheck.kernels.exact import sum_with
from opcheck.kernels.isas import AVAILABLE

COUNT = 10**7


def by_xsum(x: NDArray[np.float64]) -> float:
    accumulator = xsum.xsum_large_accumulator()
    xsum.xsum_add(accumulator, x)
    return xsum.xsum_round(accumulator)


def compare(title: str, x: NDArray[np.float64]) -> None:
    ours = {isa: lambda isa=isa: sum_with(isa, x, None) for isa in AVAILABLE}
    assert {run() for run in ours.values()} == {by_xsum(x)}
    seconds = best_seconds({"xsum": lambda: by_xsum(x), "np.sum": x.sum, **ours}, rounds=15)
    print(f"{title}\n{'':10}{'ns/value':>10}{'speed / xsum':>14}{'time / np.sum':>15}")
    for name, taken in seconds.items():
        speed, cost = seconds["xsum"] / taken, taken / seconds["np.sum"]
        print(f"{name:10}{taken / COUNT * 1e9:10.2f}{speed:13.2f}×{cost:14.2f}×")


rng = np.random.default_rng(0)
compare("Normal values", rng.normal(size=COUNT))
exponents = rng.integers(-1074, 1000, COUNT)
compare("Exponents over the whole range", np.ldexp(rng.uniform(-2, 2, COUNT), exponents))
