"""opcheck scan-weights"""

from pathlib import Path

import click

from opcheck.commands.checking import checking
from opcheck.commands.options import python_option, timeout_option
from opcheck.progress import Progress
from opcheck.report import Report

_PATH = click.Path(readable=False, path_type=Path)


@click.command("scan-weights")
@click.argument("paths", nargs=-1, required=True, type=_PATH, metavar="PATH...")
@click.option(
    "--flush-to",
    type=click.Path(readable=False),  # Text, since a Path would drop a final slash.
    metavar="OUT",
    help="Write a copy with the subnormals set to zero: a file for one file, otherwise a folder.",
)
@python_option
@timeout_option(600, "The time allowed for torch to load or save one checkpoint.")
@checking
def command(
    paths: tuple[Path, ...],
    flush_to: str | None,
    python: str | None,
    timeout: float,
    progress: Progress,
) -> Report:
    """Count the subnormal values in checkpoints.

    PATH is a safetensors, .npy, .npz, ONNX or PyTorch file, an index of shards, or a folder of
    them. PyTorch files are opened by your own torch, weights only: no pickled code runs.

    \b
    Examples:
      opcheck scan-weights model.safetensors
      opcheck scan-weights checkpoints/ --python .venv
      opcheck scan-weights model.onnx --flush-to flushed.onnx
    """
    from opcheck.denormals.weights.scan import scan_weights

    return scan_weights(paths, flush_to=flush_to, python=python, timeout=timeout, progress=progress)
