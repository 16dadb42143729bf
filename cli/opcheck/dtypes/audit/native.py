"""The target `native`: the error of each kind of accumulator, measured on opcheck's C kernels."""

from collections.abc import Sequence

import numpy as np

from opcheck import exact_sum
from opcheck.guest.dtypes import FLOATS
from opcheck.kernels.accumulators import METHODS, accumulate
from opcheck.progress import Progress
from opcheck.report import Lines, Row, Table

DTYPES = tuple(name for name, each in FLOATS.items() if each.bits < 64)

_SIZES = (2**7, 2**10, 2**13, 2**16, 2**19, 2**22)


def error_against_size(dtypes: Sequence[str], progress: Progress, *, detail: bool) -> Table:
    # Small enough that the longest sum fits float16.
    terms = (1 + np.random.default_rng(0).random(2**16, np.float32)) / 640
    fractions, exponents = np.frexp(terms)
    rows: list[Row] = []
    with progress("native", len(dtypes) * len(_SIZES)) as advance:
        for dtype in dtypes:
            # Rounded here and held as float32, which saves the slow import of ml_dtypes.
            bits = FLOATS[dtype].precision
            x = np.resize(np.ldexp(np.rint(fractions * 2**bits), exponents - bits), _SIZES[-1])
            for n in _SIZES:
                want = float(exact_sum(x[:n]))
                for method in METHODS:
                    error = abs(accumulate(x[:n], method, dtype) - want) / want
                    label = {"accumulator": f"{dtype} {method}", "dtype": dtype, "method": method}
                    rows.append({**label, "n": n, "relative_error": error})
                advance()
    return Table(
        "error-by-size",
        "Error of each kind of accumulator, in opcheck's C kernels",
        tuple(rows),
        Lines(x="n", y="relative_error", series="accumulator", log_x=True, log_y=True),
        caption="Sums of positive terms. Wide is float32 for 16-bit input, and float64 for "
        "float32. The others keep the input's dtype; narrow and wide add one by one.",
        detail=detail,
    )
