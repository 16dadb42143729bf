"""How large a norm's eps is, and on which side of the root."""

import math
from dataclasses import replace

from opcheck.dtypes import faults
from opcheck.dtypes.calls import Line
from opcheck.dtypes.faults import Fault
from opcheck.dtypes.formats import FLOATS
from opcheck.dtypes.operations import Kind
from opcheck.dtypes.probes.trial import Trial


def eps_fault(trial: Trial) -> Fault | None:
    eps = trial.operator.parameters.eps
    if trial.op.kind is not Kind.NORMALISATION or eps < 2**24 * FLOATS["float32"].least:
        return None
    return _near_eps(trial, eps) or _on_zeros(trial)


def _near_eps(trial: Trial, eps: float) -> Fault | None:
    size, least = 2.0 ** round(math.log2(eps) / 2), trial.format.least
    # Squares that were already found to be narrow would underflow here.
    if not least <= size <= 64 or (size**2 < 64 * least and trial.has_narrow_parts):
        return None
    sample = trial.sample(trial.layouts[0], Line((size, -size)), trial.small)
    if sample is None or not sample.is_off or sample.is_within(0.02):
        return None
    hint = f"the variance here is close to eps, which --eps sets: it is {eps:g}"
    if 0 < sample.got < 1:
        used = size**2 * (sample.got**-2 - 1)
        if math.isclose(used, power := 10.0 ** round(math.log10(used)), rel_tol=0.1):
            hint = f"that is the answer with --eps {power:g}, if you meant it"
    return replace(sample.fault(faults.WRONG_VALUE), details=(hint,))


def _on_zeros(trial: Trial) -> Fault | None:
    sample = trial.sample(trial.layouts[0], Line((0,)), trial.small)
    if sample is None or math.isfinite(sample.got):
        return None
    hint = "eps is left out, or is rounded to 0 before it is added"
    return replace(sample.fault(faults.WRONG_VALUE), details=(hint,))
