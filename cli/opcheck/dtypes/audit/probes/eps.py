"""How large a norm's eps is, and on which side of the square root it is added."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opcheck.dtypes import rules
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.faults import NARROW, WRONG_VALUE, FaultKind, Observation
from opcheck.dtypes.audit.recipes import Line
from opcheck.dtypes.audit.session import Probe, ProbeSession
from opcheck.guest.dtypes import FLOATS
from opcheck.report import Severity

OTHER_EPS = FaultKind(
    rules.WRONG_VALUE,
    "eps is not the expected one",
    fix="Use the eps that was asked for, or give opcheck the one that you meant with --eps.",
    word="other eps",
)
OWN_EPS = replace(OTHER_EPS, fix="If you meant it, say so with --eps.", severity=Severity.NOTE)
MISPLACED_EPS = replace(
    OTHER_EPS,
    title="the result is wrong only where eps matters",
    fix="Add eps to the variance, before the square root.",
    word="misplaced eps",
)
_CLAMPS = replace(OWN_EPS, title="it adds no eps, but does not divide by zero", fix="Nothing.")
EPS_KINDS = (OTHER_EPS, OWN_EPS, MISPLACED_EPS, _CLAMPS)
LOST_EPS = FaultKind(
    rules.WRONG_VALUE,
    "a row of zeros is divided by zero",
    fix="Add eps to the variance, in a type that does not round it to 0.",
    word="divides by 0",
)


def _explains(known: Diagnosis, eps: float, seen: Sequence[Observation]) -> bool:
    """Whether rows of ±size give size / √(size² + eps), to float32's accuracy or the dtype's."""
    share = max(4 * known.dtype.roundoff, 2.0**-20)
    sizes = (each.call.x.cycle[0] for each in seen)
    wants = (size / math.sqrt(size * size + eps) for size in sizes)
    return all(
        math.isclose(each.got, want, rel_tol=share, abs_tol=known.dtype.smallest)
        for each, want in zip(seen, wants, strict=True)
    )


class OtherEps(Probe[Observation]):
    """Finds an eps that is added in the right place, but is another number. Later probes use it."""

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation]:
        sizes = (2.0**-k for k in (*range(1, 24, 2), 27, 33))
        lines = [Line((size, -size)) for size in sizes if size >= known.dtype.smallest]
        if known.small % 2 == 0 or not known.op.centres:
            yield from session.samples(known.layouts[0], lines, known.small)

    def judge(self, known: Diagnosis, seen: Sequence[Observation]) -> Diagnosis:
        expected = known.parameters.eps
        sensitive = [each for each in seen if 2**-8 < each.got < 0.99]
        if not sensitive or _explains(known, expected, seen):
            return known
        # The smallest row depends most on eps. People write eps with few digits, or take 2^-k.
        measured = sensitive[-1].call.x.cycle[0] ** 2 * (sensitive[-1].got ** -2 - 1)
        rounded = [float(f"{measured:.{digits}g}") for digits in range(1, 8)]
        for eps in (rounded[0], 2.0 ** round(math.log2(measured)), *rounded[1:]):
            if _explains(known, eps, seen):
                # A small eps is subnormal in float16, and so a little off.
                if known.dtype.is_half and math.isclose(eps, expected, rel_tol=0.1):
                    return known
                kind = OTHER_EPS if known.operator.is_eps_given else OWN_EPS
                message = f"it uses eps = {eps:g}, not {expected:g}"
                hint = f"the audit went on with that value, as with --eps {eps:g}"
                clearest = max(seen, key=lambda each: each.error)
                return replace(known.adding(clearest.fault(kind, message, hint)), eps=eps)
        return known


class Eps(Probe[Observation | None]):
    """Observes a row whose variance is near eps, and a row of zeros."""

    def applies(self, known: Diagnosis) -> bool:
        # An error of under 1% on ordinary values may come from eps, and a larger one cannot.
        wrong = [(f.got, f.want) for f in known.faults if f.kind is WRONG_VALUE]
        is_close = all(math.isclose(*pair, rel_tol=0.01) for pair in wrong)  # type: ignore[arg-type]
        is_visible = known.parameters.eps >= 2**24 * FLOATS["float32"].smallest
        return bool(known.layouts) and is_close and is_visible

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation | None]:
        size = 2.0 ** round(math.log2(known.parameters.eps) / 2)
        # Squares that are already known to be narrow would underflow here.
        underflows = size**2 < 64 * known.dtype.smallest and known.breaks(rules.NARROW_ACCUMULATOR)
        if known.dtype.smallest <= size <= 64 and not underflows:
            yield session.sample(known.layouts[0], Line((size, -size)), known.small)
        yield session.sample(known.layouts[0], Line((0,)), known.small)

    def judge(self, known: Diagnosis, seen: Sequence[Observation | None]) -> Diagnosis:
        for each in filter(None, reversed(seen)):
            size = each.call.x.cycle[0]
            if not size and not math.isfinite(each.got):
                hint = "eps is left out, or is rounded to 0 before it is added"
                fault = each.fault(LOST_EPS, "", hint)
            elif not size or not each.is_off or each.is_within(0.02):
                continue
            elif math.isclose(each.got, 1, rel_tol=0.002) and not known.operator.is_eps_given:
                fault = each.fault(_CLAMPS)
            else:
                eps = known.parameters.eps
                hint = f"the variance here is close to eps, which --eps sets: it is {eps:g}"
                fault = each.fault(MISPLACED_EPS, "", hint)
            # The small errors that earlier probes saw in ordinary values come from eps too.
            explained = (WRONG_VALUE,) if known.dtype.is_half else (WRONG_VALUE, NARROW)
            kept = tuple(each for each in known.faults if each.kind not in explained)
            # Later probes must allow for those errors, as they would for a narrow type.
            return replace(known, faults=kept, kept_bits=8).adding(fault)
        return known
