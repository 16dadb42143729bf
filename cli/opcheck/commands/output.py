"""--format, --output and --all: where a report goes, and in what form."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click

from opcheck import files, names, render
from opcheck.commands import terminal
from opcheck.commands.options import F, Name
from opcheck.errors import OpcheckError
from opcheck.render.screen import Screen
from opcheck.render.wording import verdict_line
from opcheck.report import Report

FORMAT = Name("format", {**names.plain(render.FORMATS), "markdown": ("md",), "text": ("txt",)})


def output_options(function: F) -> F:
    options = (
        click.option(
            "--format",
            "format_name",
            type=FORMAT,
            help=f"{', '.join(render.FORMATS)}.  [default: by the suffix of --output, or text]",
        ),
        click.option(
            "-o",
            "--output",
            type=click.Path(dir_okay=False, readable=False, path_type=Path),
            metavar="FILE",
            help="Write the report here, not to stdout.",
        ),
        click.option("--all", "uncut", is_flag=True, help="Cut nothing from the text output."),
    )
    for option in reversed(options):
        function = option(function)
    return function


def require_writable(path: Path) -> None:
    """Fail before a long run, not after it."""
    if os.path.exists(path) and not os.path.isfile(path):
        return
    folder = Path(os.path.realpath(path)).parent
    if not os.path.isdir(folder):
        raise OpcheckError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(folder, os.W_OK) or (os.path.exists(path) and not os.access(path, os.W_OK)):
        raise OpcheckError(f"cannot write {path}: Permission denied")


def _refuse_to_overwrite_inputs(output: Path) -> None:
    target = os.path.realpath(output)
    for name, value in click.get_current_context().params.items():
        for path in value if isinstance(value, tuple) else (value,):
            if name != "output" and isinstance(path, Path) and os.path.realpath(path) == target:
                raise OpcheckError(f"--output would overwrite {path}, which this run also uses")


@dataclass(frozen=True)
class Destination:
    path: Path | None
    """None for stdout."""
    render: Callable[[Report], str]
    encoding: str

    @classmethod
    def open(cls, format_name: str | None, output: Path | None, uncut: bool) -> "Destination":
        path = None if str(output) in ("-", "/dev/stdout") else output
        if path:
            _refuse_to_overwrite_inputs(path)
            require_writable(path)
        format_name = format_name or (path and render.format_for(path)) or "text"
        screen = Screen(uncut=uncut) if path else terminal.screen(uncut=uncut)
        encoding = screen.encoding if format_name == "text" else "utf-8"
        return cls(path, render.renderer(format_name, screen), encoding)

    def write(self, report: Report) -> None:
        content = self.render(report).encode(self.encoding, "backslashreplace")
        if self.path is None:
            terminal.show(content)
        else:
            files.write_atomically(self.path, content)
            terminal.tell(f"wrote {self.path}. {verdict_line(report)}")
