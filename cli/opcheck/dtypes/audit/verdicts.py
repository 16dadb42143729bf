"""An audit's outcome in words: one table of what is wrong, and a closing answer."""

from collections.abc import Iterable, Sequence

from opcheck.dtypes import rules
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.faults import Fault
from opcheck.dtypes.audit.probes.growth import GROWS
from opcheck.dtypes.audit.results import AuditResult
from opcheck.guest.dtypes import FLOATS
from opcheck.plurals import counted
from opcheck.report import Matrix, Row, Severity, Table

_WORDS = {
    rules.WRONG_VALUE: "wrong value",
    rules.OPERAND_ORDER: "dtype not symmetric",
    rules.AXIS_ACCEPTED: "takes bad axis",
    rules.AXIS_REJECTED: "refuses axis",
    rules.CRASH: "crashes",
    rules.NARROW_ACCUMULATOR: "rounds early",
    rules.NARROW_COUNT: "miscounts",
    rules.ERROR_GROWTH: "long sums drift",
    rules.CANCELLATION: "large mean fails",
    rules.INEXACT_INTEGER: "inexact integers",
    rules.LOSSY_PROMOTION: "rounds an operand",
}
_FEW_ROWS = 6
"""A table with no more rows than this keeps the sound ones too."""


def _worst(diagnoses: Sequence[Diagnosis]) -> Fault | None:
    found = (fault for known in diagnoses for fault in known.faults)
    alarms = (fault for fault in found if fault.severity is not Severity.NOTE)
    return min(alarms, key=lambda fault: fault.rank, default=None)


def in_words(*diagnoses: Diagnosis) -> str:
    """The worst fault of the diagnoses, short enough for a table's cell."""
    if (fault := _worst(diagnoses)) is None:
        return "ok" if any(known.answered for known in diagnoses) else "raises"
    if fault.kind.rule is rules.RESULT_DTYPE:
        return f"returns {fault.got}"
    if fault.bits:
        narrow = (
            f"adds in {name}" for name, each in FLOATS.items() if each.precision == fault.bits
        )
        return next(narrow, f"adds in {fault.bits} bits")
    return fault.kind.word or _WORDS[fault.kind.rule]


def _listed(words: Iterable[str], last: str = "and") -> str:
    *others, final = dict.fromkeys(words)
    return f"{', '.join(others)} {last} {final}" if others else final


def verdict_table(diagnoses: Sequence[Diagnosis], title: str) -> Table | None:
    """None if nothing is wrong. Sound operations and integers go into the caption."""
    if not _worst(diagnoses):
        return None
    integers = [known for known in diagnoses if not known.dtype.is_float]
    hides_integers = not _worst(integers)
    is_one_integer = len({known.dtype.name for known in integers}) == 1
    cells: dict[tuple[str, str, str], list[Diagnosis]] = {}
    for known in diagnoses:
        dtype = known.dtype.name if known.dtype.is_float or is_one_integer else "integers"
        if known.dtype.is_float or not hides_integers:
            target = known.operator.framework.target.name
            cells.setdefault((known.op.name, dtype, target), []).append(known)

    several = len({target for _, _, target in cells}) > 1
    heads = {cell[: 1 + several] for cell in cells}
    faulty = {cell[: 1 + several] for cell, some in cells.items() if _worst(some)}
    shown = heads if len(heads) <= _FEW_ROWS else faulty
    rows: list[Row] = []
    for (op, dtype, target), some in cells.items():
        if (op, dtype)[: 1 + several] in shown:
            status = fault.severity.value if (fault := _worst(some)) else None
            row = {"target": target, "op": op, "dtype": dtype, "verdict": in_words(*some)}
            rows.append({**row, "status": status or ("ok" if row["verdict"] == "ok" else None)})

    answered = (known.op.name for known in diagnoses if known.answered)
    sound = [op for op in answered if op not in {head[0] for head in shown}]
    sound += ["any integer dtype"] * (hides_integers and any(each.answered for each in integers))
    chart = Matrix(
        rows=("op", "dtype")[: 1 + several],
        column="target" if several else "dtype",
        cell="verdict",
        heat="status",
    )
    caption = f"No fault in {_listed(sound, 'or')}." if sound else ""
    return Table("verdicts", title, tuple(rows), chart, caption)


def _tally(audit: AuditResult) -> str:
    tried = [known for known in audit.diagnoses if not known.is_refused]
    faulty = [known for known in tried if _worst([known])]
    if not tried:
        return ""
    if tried[0].operator.is_users:
        dtypes = _listed((known.dtype.name for known in faulty or tried), "and" if faulty else "or")
        return f"{audit.title} has {'a' if faulty else 'no'} fault in {dtypes}."
    total = f"{counted(len(tried), 'combination')} of operation and dtype"
    if faulty:
        return f"{audit.title} has a fault in {len(faulty)} of {total}."
    return f"{audit.title} has no fault in {total}: {_listed(known.op.name for known in tried)}."


def conclusion(audits: Sequence[AuditResult], *, is_survey: bool) -> str:
    sentences = list(map(_tally, audits))
    libraries = [k for audit in audits for k in audit.diagnoses if not k.operator.is_users]
    narrow = [
        k.dtype.name for k in libraries if k.dtype.is_half and k.breaks(rules.NARROW_ACCUMULATOR)
    ]
    if narrow:
        sentences.append(f"Convert {_listed(narrow)} to float32 for those operations.")
    if any(known.found(GROWS) for known in libraries):
        sentences.append("Sum long float32 arrays in float64.")
    advice = ["To see if a program is affected: opcheck dtype-audit -- python SCRIPT"] * is_survey
    return "\n".join(filter(None, [" ".join(filter(None, sentences)), *advice]))
