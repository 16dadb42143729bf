"""Adjusts one operator's faults in the light of its results in the other dtypes."""

from collections.abc import Sequence
from dataclasses import replace

from opcheck.dtypes import rules
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.faults import Fault
from opcheck.dtypes.audit.probes.eps import EPS_KINDS, LOST_EPS
from opcheck.dtypes.audit.results import commonest_first, in_order
from opcheck.dtypes.audit.scope import AuditScope
from opcheck.report import Severity

_WIDTH_RULES = (rules.NARROW_ACCUMULATOR, rules.NARROW_COUNT, rules.LOSSY_PROMOTION)


def _excusing_float32(known: Diagnosis, single: Diagnosis) -> Diagnosis:
    """The usual repair of a 16-bit operator computes in float32, whatever it is given."""

    def weighed(fault: Fault) -> Fault:
        is_float64_only = fault.kind.rule in _WIDTH_RULES and not single.found(fault.kind)
        if not is_float64_only or fault.bits in (8, 11):
            return fault
        kind = replace(
            fault.kind,
            title="float64 input is computed in float32",
            severity=Severity.NOTE,
            fix="Nothing, unless callers need 53 bits. --dtype float64 makes this a warning.",
        )
        return replace(fault, kind=kind, message="")

    return replace(known, faults=tuple(map(weighed, known.faults)))


def weigh(diagnoses: Sequence[Diagnosis], scope: AuditScope) -> list[Diagnosis]:
    """Sort the diagnoses, report a different eps once, and excuse float64 done in float32."""
    by_dtype = {known.dtype.name: known for known in diagnoses}
    single, double = by_dtype.get("float32"), by_dtype.get("float64")
    if single and single.answered and double and "float64" not in scope.dtypes:
        by_dtype["float64"] = _excusing_float32(double, single)
    for kinds in (EPS_KINDS, (LOST_EPS,)):
        alike = [name for name, known in by_dtype.items() if any(map(known.found, kinds))]
        for name in commonest_first(alike)[1:]:
            others = (fault for fault in by_dtype[name].faults if fault.kind not in kinds)
            by_dtype[name] = replace(by_dtype[name], faults=tuple(others))
    return in_order(by_dtype.values())
