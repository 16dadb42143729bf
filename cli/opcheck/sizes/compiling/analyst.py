"""The analysis in a process of its own, so that files run in parallel and can be timed out."""

import gc
import os
import pickle
import select
import sys
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from opcheck import process
from opcheck.process.children import Child
from opcheck.sizes.records import Analysis

_BYTES_PER_PROCESS = 12_000_000
"""Of IR, after which the process is replaced to get its memory back."""
_START = "from opcheck.sizes.compiling.analyst import serve; serve()"


@dataclass(frozen=True)
class Job:
    target: Path
    baseline: Path | None
    own: frozenset[str]
    subtract: bool


class AnalysisError(Exception):
    """The message says how the analysis ended."""


class Analyst:
    """Starts on first use, and again after it is closed. For one thread."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._child: Child | None = None
        self._read = 0

    def close(self) -> None:
        self._child, self._read = None, 0
        try:
            self._stack.close()
        except BrokenPipeError:
            return

    def analyse(self, job: Job, deadline: float) -> Analysis:
        if self._child is None:
            # -P: a module in the user's folder must not stand in for one of Python's.
            argv = [sys.executable, "-P", "-c", _START]
            self._child = self._stack.enter_context(
                process.spawn(argv, stdin=process.PIPE, stdout=process.PIPE)
            )
        child = self._child
        assert child.stdin and child.stdout
        try:
            pickle.dump(job, child.stdin)
            child.stdin.flush()
            if not select.select([child.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
                self.close()
                raise TimeoutError
            answer = pickle.load(child.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            self.close()
            raise AnalysisError(process.describe_exit(child.returncode)) from None
        self._read += job.target.stat().st_size
        if self._read > _BYTES_PER_PROCESS:
            self.close()
        if not isinstance(answer, Analysis):
            raise AnalysisError(answer)
        return answer


def _run(job: Job) -> Analysis | str:
    from opcheck.sizes.analysis.unit import analyse
    from opcheck.sizes.ir.module import Module

    try:
        target = Module(job.target.read_text("latin-1"))
        baseline = Module(job.baseline.read_text("latin-1")) if job.baseline else None
        return analyse(target, baseline, job.own.__contains__, subtract=job.subtract)
    except Exception as error:
        if os.environ.get("OPCHECK_DEBUG"):
            return traceback.format_exc()
        return f"met a fault in opcheck ({type(error).__name__}: {error})"


def serve() -> None:
    sys.setrecursionlimit(20_000)
    # Collecting a job's graph takes a third as long as making it. Ending the process is free.
    gc.disable()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(_run(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()
