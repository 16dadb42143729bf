"""What a probe reads from an operator."""

import math
from dataclasses import dataclass
from decimal import Decimal

from opcheck.dtypes.calls import Call, Layout, Result
from opcheck.dtypes.faults import Cause, Fault


@dataclass(frozen=True)
class Sample:
    """One element of a result, beside the right answer."""

    call: Call
    result: Result
    index: tuple[int, ...]
    got: float
    want: Decimal
    allowed: float
    """The error that rounding explains."""

    @property
    def error(self) -> float:
        if not (math.isfinite(self.got) and self.want.is_finite()):
            return 0 if repr(float(self.got)) == repr(float(self.want)) else math.inf
        return float(abs(Decimal(self.got) - self.want))

    @property
    def is_off(self) -> bool:
        return self.error > self.allowed

    def is_within(self, share: float) -> bool:
        return self.error <= share * abs(float(self.want))

    def fault(self, cause: Cause, message: str = "", bits: int | None = None) -> Fault:
        whole = "float" not in self.call.x.dtype and self.want == self.want.to_integral_value()
        return Fault(
            cause=cause,
            call=self.call,
            result=self.result,
            index=self.index,
            got=self.got,
            want=int(self.want) if whole else float(self.want),
            message=message,
            bits=bits,
        )


@dataclass(frozen=True)
class Reading:
    """An accumulator as measured in one layout at one size."""

    layout: Layout
    n: int
    bits: int
    at_least: bool
    """The input's range can show no more."""
