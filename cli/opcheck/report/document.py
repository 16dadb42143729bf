"""Report format version 1. Keys may be added, never removed or retyped."""

from pathlib import Path
from typing import Any

from opcheck.errors import OpcheckError
from opcheck.report import records
from opcheck.report.model import Report
from opcheck.report.saved import read_versioned
from opcheck.report.verdict import judge

SCHEMA = 1

_FIRST_KEYS = ("command", "opcheck", "machine", "findings", "tables", "rules", "unchecked")


def to_document(report: Report) -> dict[str, Any]:
    data = records.encode(report)
    first = {key: data[key] for key in _FIRST_KEYS}
    return {"schema": SCHEMA, **first, **data, "verdict": judge(report).value}


def as_saved(report: Report) -> Report:
    """The report as it would be read back, so that a run and `render` show the same."""
    return records.decode(Report, to_document(report))


def load(path: Path) -> Report:
    data = read_versioned(path, "report", "schema", SCHEMA, "run the check again")
    try:
        for key in _FIRST_KEYS:
            if key not in data:
                raise records.MalformedError(f"{key} is missing")
        return records.decode(Report, data)
    except records.MalformedError as error:
        raise OpcheckError(f"{path} is not an opcheck report: {error}") from error
