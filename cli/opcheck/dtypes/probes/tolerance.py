"""How far an operator's results may be from exact, given the faults that it is known to have."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from opcheck.dtypes import faults, references
from opcheck.dtypes.calls import Call, Line, Result
from opcheck.dtypes.faults import Fault
from opcheck.dtypes.formats import FLOATS, FORMATS, Format
from opcheck.dtypes.operations import Core, Kind, Parameters
from opcheck.dtypes.operators import Operator
from opcheck.dtypes.references import Rounding


class Tolerance:
    def __init__(self, operator: Operator, dtype: str) -> None:
        self.operator, self.op, self.format = operator, operator.op, FORMATS[dtype]
        self.kept_bits: int | None = None
        """The fewest bits that partial results were seen to keep, if that is too few."""
        self.truncates = False
        """A mean or a variance of integers was seen to drop its fraction."""

    def rounding(self, result: Result) -> Rounding:
        """What may be lost to rounding, given the result's dtype and the faults found so far."""
        formats = [self.format, FORMATS.get(result.dtype or "", FORMATS["float64"])]
        if result.values.dtype.kind in "iu" and not self.format.is_float:
            return Rounding(0, 0, 0)
        floats: Sequence[Format] = [each for each in formats if each.is_float]
        stored = max(each.roundoff for each in floats)
        least = max(each.least for each in floats)
        if self.kept_bits is None:
            return Rounding(stored, min(stored, 2.0**-24), least)
        narrow = max(stored, 2.0**-self.kept_bits)
        return Rounding(narrow, narrow, least)

    def _single_eps(self) -> Parameters | None:
        """Many APIs take eps as a float32, which shows in a float64 norm and does no harm."""
        if self.op.kind is Kind.NORMALISATION and self.format.name == "float64":
            return Parameters(eps=FORMATS["float32"].round(self.operator.parameters.eps))
        return None

    def expected(self, line: Line, n: int, result: Result) -> tuple[Decimal, float] | None:
        """One result of `line` and the error allowed in it. None if `result` cannot hold it."""
        want, scale = references.of_line(self.op, line, n, self.operator.parameters)
        narrower = FLOATS.get(result.dtype or "")
        if narrower and not narrower.spans(float(want)):
            return None
        allowed = self.rounding(result).bound(self.op, n, float(want), scale)
        if coarse := self._single_eps():
            allowed += abs(float(references.of_line(self.op, line, n, coarse)[0] - want))
        return want, allowed

    def mismatch(self, call: Call, result: Result) -> Fault | None:
        want, scale = references.of_call(call, self.operator.parameters, self.operator.affine)
        n = call.x.size if call.axis is None else call.x.shape[call.axis]
        rounding = self.rounding(result)
        if self.op.core is Core.SUM and not self.op.counts:
            # Every partial sum of halves is exact while it is this small, in any order.
            n = 0 if 2 * np.max(scale, initial=0) * rounding.accumulated <= 1 else n
        elif self.op.core is not Core.EXTREME and n * rounding.accumulated > 1 / 8:
            return None
        elif self.format.is_half and self.op.core is not Core.SUM:
            # A pairwise sum in 16 bits loses too little to be diagnosed, but more than a wide one.
            rounding = replace(rounding, stored=3 * rounding.stored)
        allowed = rounding.bound(self.op, n, want, scale)
        if coarse := self._single_eps():
            allowed = allowed + abs(
                references.of_call(call, coarse, self.operator.affine)[0] - want
            )
        if self.truncates:
            if self.op.centres:
                return None
            allowed = allowed + (want != np.trunc(want))
        got = result.values.reshape(want.shape)
        with np.errstate(invalid="ignore"):
            off = ~(abs(got - want) <= allowed) & (got != want) & ~np.isnan(want)
        return faults.at_element(faults.WRONG_VALUE, call, result, want, off) if off.any() else None
