"""--format, --output and --all: where a report goes, and in what form."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click

from opcheck import files, names, render
from opcheck.commands import terminal
from opcheck.commands.options import F, Name
from opcheck.commands.overwrites import refuse_to_overwrite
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


def _descriptor(path: Path) -> int | None:
    """The descriptor behind a path such as /dev/stderr, if the shell redirected it to a file."""
    named = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", os.path.abspath(path))
    for number in (int(named[1]),) if named else (1, 2):
        with suppress(OSError):
            if os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(number)):
                return number
    return None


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
            refuse_to_overwrite(path, click.get_current_context().params)
        if path and _descriptor(path) is None:
            require_writable(path)
        format_name = format_name or (path and render.format_for(path)) or "text"
        screen = Screen(uncut=uncut) if path else terminal.screen(uncut=uncut)
        encoding = screen.encoding if format_name == "text" else "utf-8"
        return cls(path, render.renderer(format_name, screen), encoding)

    def write(self, report: Report) -> None:
        content = self.render(report).encode(self.encoding, "backslashreplace")
        if self.path is None:
            terminal.show(content)
            return
        if (descriptor := _descriptor(self.path)) is None:
            files.write_atomically(self.path, content)
        else:
            with files.writing(self.path), open(descriptor, "wb", closefd=False) as stream:
                stream.write(content)
        terminal.tell(f"wrote {self.path}. {verdict_line(report)}")
