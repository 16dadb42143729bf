"""What a check found, as plain frozen data."""

from opcheck.report.findings import Finding, Location, Rule, Severity, Unchecked, Value
from opcheck.report.model import Machine, Report
from opcheck.report.tables import Bars, Chart, Lines, Matrix, Row, Table, coverage

__all__ = [
    "Bars",
    "Chart",
    "Finding",
    "Lines",
    "Location",
    "Machine",
    "Matrix",
    "Report",
    "Row",
    "Rule",
    "Severity",
    "Table",
    "Unchecked",
    "Value",
    "coverage",
]
