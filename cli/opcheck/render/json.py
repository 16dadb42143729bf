"""The report itself, for programs and for `opcheck render`."""

import json

from opcheck.report import Report
from opcheck.report.document import to_document


def render(report: Report) -> str:
    return json.dumps(to_document(report), indent=2, allow_nan=False) + "\n"
