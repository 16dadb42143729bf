"""opcheck dtype-audit"""

import importlib

import click

from opcheck.commands.checking import checking
from opcheck.commands.options import python_option, timeout_option
from opcheck.progress import Progress
from opcheck.report import Report


class _TakesProgram(click.Command):
    """Click drops the `--` that tells a program from targets, so split there before it parses."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else None
        program = None if cut is None else tuple(args[cut + 1 :])
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["program"] = program
        return rest


@click.command("dtype-audit", cls=_TakesProgram)
@click.option(
    "--include",
    multiple=True,
    metavar="PACKAGE",
    help="With a program: also watch this installed package.",
)
@python_option
@timeout_option(None, "Time limit for the program.")
@checking
def command(
    *,
    program: tuple[str, ...] | None,
    include: tuple[str, ...],
    python: str | None,
    timeout: float | None,
    progress: Progress,
) -> Report:
    """Find reductions and operands that drift in precision."""
    if not program:
        raise click.UsageError("give a program after --, such as: -- python train.py")
    watch = importlib.import_module("opcheck.dtypes.watch")
    report: Report = watch.watch_program(program, include=include, timeout=timeout, python=python)
    return report
