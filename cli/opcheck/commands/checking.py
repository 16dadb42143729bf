"""Turns a function that returns a Report into a command that prints and gates on it."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import click

from opcheck import progress
from opcheck.report import Report, Severity


def checking(check: Callable[..., Report]) -> Callable[..., int]:
    """Goes directly above the function, which gets its own options and `progress`."""

    @click.option("--format", "format_name", type=click.Choice(["json"]), default="json")
    @functools.wraps(check)
    def command(format_name: str, **options: Any) -> int:
        report = check(progress=progress.silent, **options)
        click.echo(json.dumps(dataclasses.asdict(report), indent=2))
        if report.unchecked:
            return 2
        return int(not report.survey and any(f.severity != Severity.NOTE for f in report.findings))

    return command
