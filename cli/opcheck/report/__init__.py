"""What a check found, as plain frozen data."""

from opcheck.report.findings import Finding, Location, Rule, RuleText, Severity, Unchecked, Value
from opcheck.report.model import Gate, Machine, Report, Stale
from opcheck.report.tables import Bars, Chart, Lines, Matrix, Row, Table, coverage

__all__ = [
    "Bars",
    "Chart",
    "Finding",
    "Gate",
    "Lines",
    "Location",
    "Machine",
    "Matrix",
    "Report",
    "Row",
    "Rule",
    "RuleText",
    "Severity",
    "Stale",
    "Table",
    "Unchecked",
    "Value",
    "coverage",
]
