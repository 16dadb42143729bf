"""Turns a function that returns a Report into a command that prints and gates on it."""

import functools
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from opcheck import names, render
from opcheck.commands import catalogue, config, terminal
from opcheck.commands.options import RULE, Name
from opcheck.commands.output import Destination, output_options
from opcheck.errors import OpcheckError
from opcheck.render.wording import worst_first
from opcheck.report import Gate, Report, Severity, Unchecked
from opcheck.report.document import as_saved
from opcheck.report.paths import anchored, rooted_names
from opcheck.report.verdict import judge

LEVEL = Name("level", {**names.plain(map(str, Severity)), "never": ("none",)})


def checking(check: Callable[..., Report]) -> Callable[..., int]:
    """Add the options that every check shares. `check` receives its own, and `progress`."""

    @output_options
    @click.option(
        "--fail-on",
        type=LEVEL,
        help="Exit 1 on a finding this severe: error, warning, note or never.  "
        "[default: warning, or never if nothing of yours is checked]",
    )
    @click.option("--ignore", type=RULE, multiple=True, help="Leave out a rule's findings.")
    @click.option(
        "--allow-unchecked", is_flag=True, help="Let the findings alone decide the exit code."
    )
    @click.option(
        "--baseline",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE",
        help="Report only the findings that this file does not hold.",
    )
    @click.option("--update-baseline", is_flag=True, help="Accept the findings into --baseline.")
    @config.config_options
    @functools.wraps(check)
    def command(**given: Any) -> int:
        return _run(check, **config.settle(click.get_current_context()))

    return command


def _run(
    check: Callable[..., Report],
    /,
    *,
    format_name: str | None,
    output: Path | None,
    uncut: bool,
    fail_on: str | None,
    ignore: Collection[str],
    allow_unchecked: bool,
    baseline: Path | None,
    update_baseline: bool,
    **options: Any,
) -> int:
    if output and config.folder_of("format_name") and not config.folder_of("output"):
        format_name = render.format_for(output) or format_name  # A flag's suffix beats the config.
    destination = Destination.open(format_name, output, uncut)
    accepted = None
    if baseline or update_baseline:
        from opcheck.commands.baselines import BaselineOption  # Most runs start sooner without it.

        accepted = BaselineOption.open(baseline, update_baseline)
    try:
        with terminal.progress_bars() as progress:
            report = check(progress=progress, **options)
    except BrokenPipeError as error:  # Unlike a closed stdout, this must not pass.
        raise OpcheckError("a child process stopped reading its input") from error
    report = _gated(report, fail_on, ignore, allow_unchecked)
    if accepted:
        report = accepted.apply(report, accepted.settings(report, ignore))
    report = _finished(mark_blocked_unchecked(report))
    destination.write(report)
    return judge(report).exit_code


def _gated(
    report: Report, fail_on: str | None, ignore: Collection[str], allow_unchecked: bool
) -> Report:
    level = fail_on or ("never" if report.survey else "warning")
    kept = tuple(finding for finding in report.findings if finding.rule not in ignore)
    gate = Gate(
        fail_on=None if level == "never" else Severity(level),
        allow_unchecked=allow_unchecked,
        ignored=len(report.findings) - len(kept),
    )
    return replace(report, findings=kept, gate=gate)


def mark_blocked_unchecked(report: Report) -> Report:
    """A unit must not pass as clean because the finding that stops it was left out."""
    explained = {unit for finding in report.findings for unit in finding.origin.blocks}
    reason = "it cannot be analysed until its silenced, accepted or ignored error is fixed"
    hidden = [Unchecked(unit, reason) for unit in report.extent.blocked if unit not in explained]
    return replace(report, unchecked=(*report.unchecked, *hidden))


def _finished(report: Report) -> Report:
    """Add the rules' texts and the repository paths, so that a saved report renders anywhere."""
    fired = sorted({finding.rule for finding in report.findings})
    rules = {name: catalogue.rules()[name].text for name in fired}
    findings = anchored(worst_first(report.findings))
    return as_saved(replace(report, findings=findings, rules=rules, rooted=rooted_names(report)))
