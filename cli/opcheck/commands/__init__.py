"""A file a command: options in, a Report out. Each names its command `command`."""

import importlib

import click

# The summaries stand here so that --help loads no command.
CHECKS = {
    "bench-denormals": "Measure what subnormals cost, with flushing on and off.",
    "dtype-audit": "Find reductions and operands that drift in precision.",
    "build-check": "Find size casts that break on 32-bit targets.",
    "scan-weights": "Count the subnormal values in checkpoints.",
    "scan-libs": "Find libraries that turn flushing on when loaded.",
}
COMMANDS = {
    **CHECKS,
    "explain": "Say what a rule means and how to fix it.",
    "render": "Show a saved JSON report in any format.",
}


def load(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").command
    return command
