"""opcheck bench-denormals"""

import importlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from opcheck import names
from opcheck.commands import config
from opcheck.commands.checking import checking
from opcheck.commands.modes import DEFAULT, choose_mode
from opcheck.commands.options import (
    SECONDS,
    LazyName,
    NamedValue,
    Number,
    complete_file,
    dim_option,
    python_option,
    timeout_option,
)
from opcheck.progress import Progress
from opcheck.report import Report

_CALL, _MODEL, _PROGRAM = "--call", "--onnx", "a program"
_APPLIES_TO = {
    **dict.fromkeys(("kernel", "dtype", "isa", "density", "size"), (DEFAULT,)),
    **dict.fromkeys(("input", "dim"), (_MODEL,)),
    **dict.fromkeys(("timeout", "no_locate", "warmup"), (_CALL, _MODEL, _PROGRAM)),
    "python": (_CALL, _MODEL),
    "result": (_CALL, _PROGRAM),
}


def _plan() -> ModuleType:
    return importlib.import_module("opcheck.denormals.survey.plan")


class _SurveyDtype(LazyName):
    """Tells a dtype that the kernels lack from a name that is misspelt."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value if ctx and ctx.resilient_parsing else _plan().dtype_named(value))


def _survey_option(name: str, kind: Any, what: str, metavar: str = "") -> Callable[[Any], Any]:
    shown, text = metavar or name.upper(), f"Survey {what}."
    return click.option(f"--{name}", type=kind, multiple=True, metavar=shown, help=text)


@click.command("bench-denormals", options_metavar="[OPTIONS] [--]")
@click.argument(
    "program",
    nargs=-1,
    type=click.UNPROCESSED,
    metavar="[PROGRAM [ARG]...]",
    shell_complete=complete_file,
)
@click.option(
    "--call",
    metavar="FILE_OR_MODULE:NAME",
    shell_complete=complete_file,
    help="A Python callable with no arguments.",
)
@click.option("--onnx", type=click.Path(path_type=Path), metavar="MODEL", help="An ONNX model.")
@click.option(
    "--input",
    type=NamedValue("NAME=FILE.npy", click.Path(path_type=Path)),
    metavar="NAME=FILE.npy",
    multiple=True,
    help="An input of the model.  [default: seeded values]",
)
@dim_option
@click.option(
    "--result",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="FILE",
    multiple=True,
    help="A file that the workload writes, to compare with flushing off and on.",
)
@click.option(
    "--warmup",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Make N calls or runs before measuring, to reach a later state.",
)
@click.option("--no-locate", is_flag=True, help="Skip the sampled pass that finds the lines.")
@click.option("--budget", type=SECONDS, metavar="SECONDS", help="Time to spend on measuring.")
@timeout_option(300, "Time limit for one run, call or import.")
@python_option
@_survey_option("kernel", LazyName("kernel", lambda: _plan().KERNELS), "only this kernel")
@_survey_option(
    "dtype", _SurveyDtype("dtype", lambda: names.plain(_plan().DTYPES)), "only this type"
)
@_survey_option("isa", LazyName("instruction set", lambda: _plan().ISAS), "this instruction set")
@_survey_option("density", Number(0, 1), "with this share of subnormal operands", "FRACTION")
@click.option("--size", type=click.IntRange(min=1), metavar="N", help="Survey with N elements.")
@checking
def command(
    *,
    program: tuple[str, ...],
    call: str | None,
    onnx: Path | None,
    input: tuple[tuple[str, Path], ...],
    dim: tuple[tuple[str, int], ...],
    result: tuple[Path, ...],
    warmup: int,
    no_locate: bool,
    budget: float | None,
    timeout: float,
    python: str | None,
    progress: Progress,
    **survey_options: Any,
) -> Report:
    """Measure what subnormals cost, with flushing on and off.

    Given your workload, it says whether that is slow here, which lines compute with subnormals,
    whether flushing them is safe, and which threads flush. The workload runs many times. With
    none, it surveys this CPU with built-in kernels.

    \b
    Examples:
      opcheck bench-denormals --call train.py:step
      opcheck bench-denormals --onnx model.onnx --dim batch=8
      opcheck bench-denormals -- ./reverb input.wav
      opcheck bench-denormals --kernel div --dtype float32
    """
    given = {_CALL: call, _MODEL: onnx, _PROGRAM: program or None}
    if (mode := choose_mode(given, _APPLIES_TO)) == DEFAULT:
        from opcheck.denormals.survey import survey

        return survey(_plan().plan(**survey_options, budget=budget), progress)
    from opcheck.process import require_linux

    require_linux(f"bench-denormals with {mode}")
    from opcheck.denormals.workloads import bench, study

    settings = study.Settings(progress, budget, timeout, not no_locate, python, result, warmup)
    try:
        if call is not None:
            return bench.bench_call(call, settings)
        if onnx is not None:
            return bench.bench_model(onnx, dict(input), dict(dim), settings)
        return bench.bench_program(program, config.folder_of("program") or Path(), settings)
    except KeyboardInterrupt as interrupt:
        for note in getattr(interrupt, "__notes__", ()):
            click.echo(note, err=True)
        raise
