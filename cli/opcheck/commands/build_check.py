"""opcheck build-check."""

import re
from pathlib import Path

import click

from opcheck import names
from opcheck.commands import config
from opcheck.commands.checking import checking
from opcheck.commands.modes import DEFAULT, choose_mode
from opcheck.commands.options import Name, complete_file, paths_argument, timeout_option
from opcheck.progress import Progress
from opcheck.report import Report
from opcheck.sizes.project.flags import STANDARD, Flags, include_folders
from opcheck.sizes.targets import ALIASES, TARGETS

_APPLIES_TO = {
    **dict.fromkeys(("paths", "compile_db"), (DEFAULT,)),
    **dict.fromkeys(("axis", "dtype"), ("--shape",)),
}
EXAMPLES = """\b
Examples:
  opcheck build-check                      this project, for 32-bit x86
  opcheck build-check ops/ -I include --arch armv7 --arch wasm32
  opcheck build-check -p build --exclude third_party
  opcheck build-check module.c --python .venv
  opcheck build-check --shape 70000,70000 --axis 1
"""


def _standard(ctx: click.Context, parameter: click.Parameter, given: str | None) -> str:
    standard = (given or "").strip().lower().removeprefix("-std=")
    if given is not None and not STANDARD.fullmatch(standard):
        raise click.BadParameter(f"{given!r} is not a standard such as c11, c++17 or gnu++20.")
    return standard


def _macros(
    ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> tuple[str, ...]:
    for macro in given:
        if not re.match(r"[^\W\d]\w*(?:[=(]|$)", macro):
            raise click.BadParameter(f"{macro!r} is not NAME or NAME=VALUE.")
    return tuple(f"-D{macro}" for macro in given)


@click.command("build-check", epilog=EXAMPLES)
@paths_argument()
@click.option(
    "--arch",
    type=Name("architecture", ALIASES),
    multiple=True,
    metavar="ARCH",
    help=f"A target: {', '.join(TARGETS)}. Repeatable.  [default: x86]",
)
@click.option(
    "-p",
    "--compile-db",
    type=click.Path(path_type=Path),
    metavar="COMPILE_DB",
    help="A compile_commands.json, or its folder.  [default: the project's, or its build/'s]",
)
@click.option(
    "-I",
    "--include",
    type=click.Path(path_type=Path, exists=True, file_okay=False),
    multiple=True,
    metavar="DIR",
    help="Look for headers here.",
)
@click.option(
    "-D", "--define", multiple=True, callback=_macros, metavar="MACRO", help="Define a macro."
)
@click.option(
    "--std", callback=_standard, metavar="STD", help="The language standard, such as c++20."
)
@click.option(
    "--python",
    metavar="INTERPRETER",
    shell_complete=complete_file,
    help="Use the headers of this Python, and of its numpy, pybind11, torch and paddle.",
)
@click.option(
    "--api",
    multiple=True,
    metavar="PATTERN",
    shell_complete=complete_file,
    help="The public headers or functions, whose callers may pass any size.  "
    "[default: include/, or else what nothing calls]",
)
@click.option(
    "--allocator", multiple=True, metavar="NAME", help="A function of yours that allocates."
)
@click.option(
    "--exclude",
    multiple=True,
    metavar="PATTERN",
    shell_complete=complete_file,
    help="Treat a path or a .gitignore pattern as a library: report nothing in it.",
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Files to check at once.  [default: one a core, as free memory allows]",
)
@timeout_option(300, "The time limit for each file.")
@click.option("--shape", metavar="DIMS", help="Check whether a shape fits, such as 70000,70000.")
@click.option("--axis", type=int, metavar="N", help="With --shape: the axis to split at.")
@click.option(
    "--dtype",
    type=Name("dtype", names.DTYPES),
    help="With --shape: the element type.  [default: float32]",
)
@checking
def command(
    *,
    paths: tuple[Path, ...],
    arch: tuple[str, ...],
    compile_db: Path | None,
    include: tuple[Path, ...],
    define: tuple[str, ...],
    std: str,
    python: str | None,
    api: tuple[str, ...],
    allocator: tuple[str, ...],
    exclude: tuple[str, ...],
    jobs: int | None,
    timeout: float,
    shape: str | None,
    axis: int | None,
    dtype: str | None,
    progress: Progress,
) -> Report:
    """Find the size casts and products in C and C++ that break on 32-bit targets.

    Checks files, folders or a compile database; with no PATH, the current folder. It needs no
    cross-compiler, runs none of your code, and writes nothing into your project.
    """
    targets = [TARGETS[name] for name in dict.fromkeys(arch or ("x86",))]
    choose_mode({"--shape": shape}, _APPLIES_TO)
    if shape is not None:
        from opcheck.sizes.shapes import check_shape

        return check_shape(shape, axis, dtype or "float32", targets)
    from opcheck.sizes.check import check_project
    from opcheck.sizes.project.environment import environment_folders
    from opcheck.sizes.project.request import Request

    folders = [*map(str, include), *(environment_folders(python) if python else ())]
    flags = Flags(standard=std, folders=include_folders(("-I", f) for f in folders), macros=define)
    excludes_from = config.folder_of("exclude")
    request = Request(paths, compile_db, flags, exclude, excludes_from, api, allocator)
    return check_project(request, targets, jobs, timeout, progress)
