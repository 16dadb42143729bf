"""opcheck dtype-audit"""

import os
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from opcheck import names
from opcheck.commands.checking import checking
from opcheck.commands.modes import DEFAULT, choose_mode
from opcheck.commands.options import (
    LazyName,
    Name,
    NamedValue,
    Number,
    complete_file,
    dim_option,
    python_option,
    timeout_option,
)
from opcheck.progress import Progress
from opcheck.report import Report

_DTYPES = {name: aliases for name, aliases in names.DTYPES.items() if name != "bool"}
_PATH = click.Path(readable=False, path_type=Path)
_CALL, _MODEL, _PROGRAM = "--call", "--onnx", "a program after --"
_APPLIES_TO = {
    **dict.fromkeys(("targets", "ops", "contract", "eps", "correction"), (DEFAULT, _CALL)),
    **dict.fromkeys(("input", "dim", "convert_to", "force"), (_MODEL,)),
    "dtypes": (DEFAULT, _CALL, _MODEL),
    "python": (DEFAULT, _CALL, _PROGRAM),
    "size": (_CALL,),
    "include": (_PROGRAM,),
}


class _TakesProgram(click.Command):
    """Click drops the `--` that tells a program from targets, so split there before it parses."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else None
        program = None if cut is None else tuple(args[cut + 1 :])
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["program"] = program
        if program == () and not ctx.resilient_parsing:
            ctx.fail("give a program after --, such as: -- python train.py")
        return rest


class _InputSource(NamedValue):
    """A path alone gets the empty name."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value and ("=" not in str(value) or os.path.exists(value)):
            return "", Path(value)
        return super().convert(value, param, ctx)


def _contracts() -> names.Aliases:
    from opcheck.dtypes.audit.contracts import NAMES

    return names.plain(NAMES)


def _complete_target(
    ctx: click.Context, parameter: click.Parameter, incomplete: str
) -> list[CompletionItem]:
    if ctx.params["program"] is not None:
        return complete_file(ctx, parameter, incomplete)
    from opcheck.dtypes.audit.reports import NAMES

    return [CompletionItem(name) for name in NAMES if name.startswith(incomplete)]


@click.command("dtype-audit", cls=_TakesProgram)
@click.argument(
    "targets",
    nargs=-1,
    metavar="[TARGET]... [-- python SCRIPT [ARG]...]",
    shell_complete=_complete_target,
)
@click.option(
    "--call",
    metavar="FILE_OR_MODULE:NAME",
    shell_complete=complete_file,
    help="Audit your own operator: a Python function, a torch module, or a C function in a "
    "source file, header or shared library.",
)
@click.option(
    "--op",
    "ops",
    type=Name("op", names.OPERATIONS),
    multiple=True,
    help=f"Only this operation; with --call, what it computes: {', '.join(names.OPERATIONS)}.",
)
@click.option(
    "--dtype", "dtypes", type=Name("dtype", _DTYPES), multiple=True, help="Only this dtype."
)
@click.option(
    "--contract",
    type=LazyName("contract", _contracts),
    help="Judge result dtypes by array-api, same-dtype, or target for the target's own.  "
    "[default: target, or array-api for --call]",
)
@click.option(
    "--eps",
    type=Number(min=0, max=1e6),
    metavar="NUMBER",
    help="What a norm adds to the variance.  [default: 1e-05, or the operator's own]",
)
@click.option(
    "--correction",
    type=Number(min=0, max=2),
    default=0,
    show_default=True,
    metavar="NUMBER",
    help="var and std divide by n minus this.",
)
@click.option(
    "--size",
    type=int,
    metavar="N",
    help="With --call: the only length that the operator takes.",
)
@click.option(
    "--include",
    multiple=True,
    metavar="PACKAGE",
    help="With a program: also watch this installed package.",
)
@click.option("--onnx", type=_PATH, metavar="MODEL", help="Emulate a model in 16 bits.")
@click.option(
    "--input",
    type=_InputSource("[NAME=]PATH", _PATH),
    metavar="[NAME=]PATH",
    multiple=True,
    shell_complete=complete_file,
    help="The model's inputs: .npy, .npz or a folder of samples.  [default: generated]",
)
@dim_option
@click.option("--convert-to", type=_PATH, metavar="OUT", help="Write a verified 16-bit model.")
@click.option("--force", is_flag=True, help="Let --convert-to replace a file.")
@python_option
@timeout_option(None, "Limit for one call [default: 20], or a program or model [default: none].")
@checking
def command(
    *,
    targets: tuple[str, ...],
    program: tuple[str, ...] | None,
    call: str | None,
    ops: tuple[str, ...],
    dtypes: tuple[str, ...],
    contract: str | None,
    eps: float | None,
    correction: float,
    size: int | None,
    include: tuple[str, ...],
    onnx: Path | None,
    input: tuple[tuple[str, Path], ...],
    dim: tuple[tuple[str, int], ...],
    convert_to: Path | None,
    force: bool,
    python: str | None,
    timeout: float | None,
    progress: Progress,
) -> Report:
    """Find operators, lines and layers that lose precision.

    Give a program after -- to learn which of its lines or torch layers goes wrong in 16 bits,
    --onnx for the nodes of a model, or --call for an operator of your own.

    A TARGET is numpy, torch, jax, tensorflow, paddle, onnxruntime, tvm, mlx or any module,
    such as scipy.special. `installed` is all that are present, and `native` compares
    accumulators in C.

    \b
    Examples:
      opcheck dtype-audit
      opcheck dtype-audit torch jax --op mean --dtype float16
      opcheck dtype-audit --call ops.py:my_sum --op sum
      opcheck dtype-audit torch --call model.py:RMSNorm --op rms_norm
      opcheck dtype-audit --call kernels.h:dot_f32 --op dot
      opcheck dtype-audit -- python train.py --epochs 1
      opcheck dtype-audit --onnx model.onnx --input data --convert-to half.onnx
    """
    choose_mode({_CALL: call, _MODEL: onnx, _PROGRAM: program}, _APPLIES_TO)
    if program:
        from opcheck.dtypes.watch.program import watch_program

        return watch_program(program, include=include, timeout=timeout, python=python)

    if onnx:
        from opcheck.dtypes.graph.audit import GraphRequest, audit_model

        if force and convert_to is None:
            raise click.UsageError("--force needs --convert-to OUT")
        if set(dtypes) not in (set(), {"float16"}, {"bfloat16"}):
            raise click.UsageError("--onnx takes one --dtype: float16 or bfloat16")
        request = GraphRequest(
            model=onnx,
            dtype=next(iter(dtypes), None),
            sources=input,
            dims=dict(dim),
            convert_to=convert_to,
            force=force,
        )
        return audit_model(request, timeout=timeout, progress=progress)

    # For the references here and for the workers. OpenBLAS's threads wait for each other by
    # spinning, which makes a small product 100 times slower while the other cores are busy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from opcheck.dtypes.audit import reports
    from opcheck.dtypes.audit.scope import make_scope

    scope = make_scope(ops, dtypes, contract, eps, correction, size)
    if call is None:
        return reports.audit_targets(
            targets, scope, python=python, timeout=timeout, progress=progress
        )
    return reports.audit_operator(
        call, targets, scope, python=python, timeout=timeout, progress=progress
    )
