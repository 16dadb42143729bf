"""Runs the analysis in a worker process, so that files run in parallel and can be timed out."""

import gc
import os
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from opcheck import process
from opcheck.guest.channel import Channel
from opcheck.sizes.summaries import Summary

_BYTES_PER_PROCESS = 12_000_000
"""A worker is replaced after this much IR, to get its memory back."""


@dataclass(frozen=True)
class AnalysisJob:
    target: Path
    reference: Path | None
    own: frozenset[str]
    has_reference: bool
    allocators: tuple[str, ...]
    covered: frozenset[str]
    endings: tuple[str, ...]


class AnalysisError(Exception):
    """The message completes "the analysis ..."."""


class AnalysisWorker:
    """Starts on first use, and again after it is closed. For one thread."""

    def __init__(self) -> None:
        self._worker: process.Worker | None = None
        self._bytes_read = 0

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker, self._bytes_read = None, 0

    def analyse(self, job: AnalysisJob, deadline: float) -> Summary:
        self._worker = self._worker or process.Worker(__name__)
        try:
            reply = self._worker.ask(job, timeout=deadline - time.monotonic())
        except process.WorkerLostError as lost:
            self.close()
            raise TimeoutError if lost.timed_out else AnalysisError(lost.cause) from None
        self._bytes_read += job.target.stat().st_size
        if self._bytes_read > _BYTES_PER_PROCESS:
            self.close()
        if isinstance(reply.body, str):
            raise AnalysisError(reply.body)
        return reply.decode(Summary)


def serve(channel: Channel) -> None:
    from opcheck.sizes.ir.module import Module
    from opcheck.sizes.summarise import summarise

    sys.setrecursionlimit(20_000)
    # Collecting a job's graph takes a third as long as making it. Ending the process is free.
    gc.disable()
    for message in channel:
        job = message.decode(AnalysisJob)
        try:
            target = Module(job.target.read_text("latin-1"), job.endings)
            reference = None
            if job.reference:
                reference = Module(job.reference.read_text("latin-1"), job.endings)
            summary = summarise(
                target,
                reference,
                job.own,
                has_reference=job.has_reference,
                allocators=job.allocators,
                covered=job.covered,
            )
            channel.send(summary)
        except Exception as error:
            fault = f"met a fault in opcheck ({type(error).__name__}: {error})"
            channel.send(traceback.format_exc() if os.environ.get("OPCHECK_DEBUG") else fault)
