"""opcheck scan-weights"""

from pathlib import Path

import click

from opcheck.commands.checking import checking
from opcheck.commands.options import paths_argument, python_option, timeout_option
from opcheck.progress import Progress
from opcheck.report import Report


@click.command("scan-weights")
@paths_argument(required=True)
@click.option(
    "--flush-to",
    type=click.Path(readable=False),  # Text, since a Path would drop a final slash.
    metavar="OUT",
    help="Write a copy with the subnormals set to zero, except harmless float16 ones. "
    "OUT is a file for one file, otherwise a folder.",
)
@click.option("--force", is_flag=True, help="Let --flush-to replace files that exist.")
@python_option
@timeout_option(600, "The time allowed to load or save one PyTorch or HDF5 file.")
@checking
def command(
    paths: tuple[Path, ...],
    flush_to: str | None,
    force: bool,
    python: str | None,
    timeout: float,
    progress: Progress,
) -> Report:
    """Count the subnormal values in checkpoints.

    PATH is a weights file, such as a safetensors, PyTorch, ONNX, GGUF, Keras or Paddle one, an
    index of shards, or a folder of them. No pickled code runs. PyTorch files need torch, in
    opcheck's environment or in that of --python.

    \b
    Examples:
      opcheck scan-weights model.safetensors
      opcheck scan-weights checkpoints/ --python .venv
      opcheck scan-weights model.onnx --flush-to flushed.onnx
    """
    from opcheck.denormals.weights.scan import scan_weights

    return scan_weights(
        paths, flush_to=flush_to, force=force, python=python, timeout=timeout, progress=progress
    )
