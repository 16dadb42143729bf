"""Audits an ONNX model in a worker, and reports what it found."""

import importlib.util
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from opcheck import files
from opcheck.errors import MissingExtraError, OpcheckError
from opcheck.process import Worker, WorkerLostError
from opcheck.progress import Progress
from opcheck.report import Report

_NO_LIMIT = 1e6
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""Each result is a new allocation, and with small pages large ones spend most time on faults."""


@dataclass(frozen=True, kw_only=True)
class GraphRequest:
    model: Path
    dtype: str | None = None
    sources: tuple[tuple[str, Path], ...] = ()
    """Each --input, as (name, path). The name is empty for whole samples."""
    dims: dict[str, int] = field(default_factory=dict)
    convert_to: Path | None = None
    force: bool = False
    draft: Path | None = None
    """Where the worker writes the converted model. The command then moves it to `convert_to`."""


@dataclass(frozen=True)
class GraphReply:
    """Until the report or a failure comes, each reply names the stage that has begun."""

    stage: str = ""
    failure: str = ""
    report: Report | None = None
    files_read: tuple[Path, ...] = ()
    """External data and samples, which the converted model must not replace."""


def audit_model(request: GraphRequest, *, timeout: float | None, progress: Progress) -> Report:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise MissingExtraError("--onnx", "onnx")
    originals = [request.model]
    with ExitStack() as stack:
        if out := request.convert_to:
            if out.is_dir():
                raise OpcheckError(f"--convert-to {out} is a folder: give a file's name")
            originals += [path for _, path in request.sources]
            # The draft is made here, so that it is removed even if the worker is killed.
            draft = stack.enter_context(files.creating(out, force=request.force, inputs=originals))
            request = replace(request, draft=draft)
        reply = _ask_worker(request, timeout or _NO_LIMIT, progress)
        if reply.report is None:
            raise OpcheckError(reply.failure)
        originals += reply.files_read
    return reply.report


def _ask_worker(request: GraphRequest, timeout: float, progress: Progress) -> GraphReply:
    deadline = time.monotonic() + timeout
    try:
        with Worker("opcheck.dtypes.graph.study", env=_HUGE_PAGES | os.environ) as worker:
            with progress("Loading the model", None):
                reply = worker.ask(request, timeout=timeout).decode(GraphReply)
            while reply.stage:
                with progress(reply.stage, None):
                    reply = worker.receive(timeout=deadline - time.monotonic()).decode(GraphReply)
    except WorkerLostError as lost:
        cause = f"the audit took longer than --timeout {timeout:g}" if lost.timed_out else lost
        raise OpcheckError(f"{request.model}: {cause}") from lost
    return reply
