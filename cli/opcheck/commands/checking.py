"""Turns a function that returns a Report into a command that prints and gates on it."""

import functools
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from opcheck import names
from opcheck.commands import catalogue, terminal
from opcheck.commands.options import Name, RuleName
from opcheck.commands.output import Destination, output_options
from opcheck.render.wording import worst_first
from opcheck.report import Gate, Report, Severity
from opcheck.report.document import as_saved
from opcheck.report.verdict import judge

LEVEL = Name("level", {**names.plain(map(str, Severity)), "never": ("none",)})


def checking(check: Callable[..., Report]) -> Callable[..., int]:
    """Goes directly above the function, which gets its own options and `progress`."""

    @output_options
    @click.option(
        "--fail-on",
        type=LEVEL,
        help="Exit 1 on a finding this severe: error, warning, note or never.  "
        "[default: warning, or never if nothing of yours is checked]",
    )
    @click.option("--ignore", type=RuleName(), multiple=True, help="Leave out a rule's findings.")
    @click.option(
        "--allow-unchecked", is_flag=True, help="Let the findings alone decide the exit code."
    )
    @functools.wraps(check)
    def command(
        *,
        format_name: str | None,
        output: Path | None,
        uncut: bool,
        fail_on: str | None,
        ignore: Collection[str],
        allow_unchecked: bool,
        **options: Any,
    ) -> int:
        destination = Destination.open(format_name, output, uncut)
        with terminal.progress_bars() as progress:
            report = check(progress=progress, **options)
        level = fail_on or ("never" if report.survey else "warning")
        kept = tuple(finding for finding in report.findings if finding.rule not in ignore)
        gate = Gate(
            fail_on=None if level == "never" else Severity(level),
            allow_unchecked=allow_unchecked,
            ignored=len(report.findings) - len(kept),
        )
        report = _finish(replace(report, findings=kept, gate=gate))
        destination.write(report)
        return judge(report).exit_code

    return command


def _finish(report: Report) -> Report:
    fired = sorted({finding.rule for finding in report.findings})
    rules = {name: catalogue.rules()[name].text for name in fired}
    return as_saved(replace(report, findings=tuple(worst_first(report.findings)), rules=rules))
