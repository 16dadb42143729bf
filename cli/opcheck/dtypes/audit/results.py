"""What an audit has found."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.findings import finding
from opcheck.guest.dtypes import NUMBERS
from opcheck.guest.operations import OPERATIONS
from opcheck.report import Finding, Key, Unchecked

_COMMONEST = ("float32", "float64", "float16", "bfloat16", "int32")


@dataclass(frozen=True)
class AuditResult:
    title: str
    diagnoses: tuple[Diagnosis, ...] = ()
    limits: tuple[tuple[str, str], ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    notices: tuple[str, ...] = ()

    def findings(self) -> Iterator[Finding]:
        for known in self.diagnoses:
            for fault in sorted(known.faults, key=lambda fault: fault.rank):
                yield finding(known.operator, known.dtype.name, fault)

    def checked(self) -> Iterator[Key]:
        return (k.operator.unit(k.dtype.name) for k in self.diagnoses if k.is_complete)


def commonest_first(dtypes: Sequence[str]) -> list[str]:
    """The first dtype may be the only one whose axes are checked."""
    return list(dict.fromkeys([*(name for name in _COMMONEST if name in dtypes), *dtypes]))


def in_order(diagnoses: Iterable[Diagnosis]) -> list[Diagnosis]:
    order = [*OPERATIONS, *NUMBERS]
    return sorted(diagnoses, key=lambda t: (order.index(t.op.name), order.index(t.dtype.name)))


def gaps(diagnoses: Sequence[Diagnosis]) -> Iterator[tuple[str, str]]:
    """What could not be tried, as (subject, reason) pairs."""
    for known in diagnoses:
        unit = f"{known.operator.spelling or known.operator.name}({known.dtype.name})"
        if known.is_refused:
            reason = f"refused: {known.refusals[0].reason}"
            yield unit, reason if known.operator.is_users else "every call raised"
            continue
        for what, why in {**known.missing_layouts, **known.gaps}.items():
            yield unit, f"{what}: {why}"
