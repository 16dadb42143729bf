"""opcheck render"""

from pathlib import Path

import click

from opcheck.commands.output import Destination, output_options
from opcheck.report import document


@click.command("render")
@click.argument("report", type=click.Path(path_type=Path), metavar="REPORT.json")
@output_options
def command(report: Path, format_name: str | None, output: Path | None, uncut: bool) -> None:
    """Show a report saved with --format json in any format, as its run would have.

    Give - to read it from stdin. The exit code is 0 whatever the report holds.

    \b
    Examples:
      opcheck render report.json
      opcheck render report.json --output report.html
      opcheck render report.json --format markdown >> "$GITHUB_STEP_SUMMARY"
    """
    Destination.open(format_name, output, uncut).write(document.load(report))
