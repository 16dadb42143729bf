"""The command group, and the one place where errors become messages and exit codes."""

import importlib
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

import click

from opcheck import __version__
from opcheck.errors import OpcheckError

# The summaries stand here so that --help loads no command.
COMMANDS = {
    "bench-denormals": "Measure what subnormals cost, with flushing on and off.",
    "dtype-audit": "Find reductions and operands that drift in precision.",
    "build-check": "Find size casts that break on 32-bit targets.",
    "scan-weights": "Count the subnormal values in checkpoints.",
    "scan-libs": "Find libraries that turn flushing on when loaded.",
    "explain": "Say what a rule means and how to fix it.",
    "render": "Show a saved JSON report in any format.",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        from opcheck import names

        name = names.resolve("command", cmd_name, names.plain(COMMANDS))
        module = importlib.import_module(f"opcheck.commands.{name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="opcheck")
def group() -> None:
    """Find the bugs in numerical operators that tests miss."""


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    # Children have sessions of their own, so the terminal's signal never reaches them.
    if (process := sys.modules.get("opcheck.process")) is not None:
        process.stop_all()
    raise KeyboardInterrupt


def _fail(message: str) -> int:
    click.echo(f"opcheck: error: {message}", err=True)
    return 2


def _run() -> int:
    try:
        return group.main(prog_name="opcheck", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return 2
    except (click.Abort, KeyboardInterrupt):
        return 130
    except OpcheckError as error:
        return _fail(str(error))
    except Exception as error:
        if os.environ.get("OPCHECK_DEBUG"):
            raise
        return _fail(f"{type(error).__name__}: {error} (OPCHECK_DEBUG=1 shows the traceback)")


def main() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _interrupt)
    sys.exit(_run())
