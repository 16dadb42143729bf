"""`--call` and `--onnx`: a worker for each mode, so that each starts from the same state."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opcheck.denormals.workloads.log import RecordKind, RunTrace
from opcheck.denormals.workloads.preload import Preload
from opcheck.denormals.workloads.result_files import collecting
from opcheck.denormals.workloads.results import Part, RunResult
from opcheck.denormals.workloads.sessions import (
    IEEE,
    Workload,
    WorkloadFailedError,
    WorkloadSession,
)
from opcheck.errors import OpcheckError
from opcheck.guest.channel import Message
from opcheck.kernels.modes import MODES
from opcheck.kernels.threads import KEEP
from opcheck.process import Worker, WorkerLostError
from opcheck.process.system import descendants
from opcheck.report import Key

_MODEL_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}
"""Otherwise numpy's pool would look like threads that ONNX Runtime's flush option missed."""


def _cpu_nanoseconds_below(pid: int) -> int:
    """The CPU time of the processes that are still running below `pid`, such as a pool's."""
    nanoseconds = 0
    for child in descendants(pid):
        with suppress(OSError):
            # The id that clock_getcpuclockid would give.
            nanoseconds += time.clock_gettime_ns(~child << 3 | 2)
    return nanoseconds


@dataclass
class CallWorkload(Workload):
    subject: Key
    target: Mapping[str, Any]
    """What the guest is to load."""
    python: str
    library: Path
    timeout: float
    result_files: Sequence[Path] = ()

    def __post_init__(self) -> None:
        self.is_model = "call" not in self.target

    @contextmanager
    def open(self, mode: str, *, trapping: bool = False) -> Iterator[WorkloadSession]:
        with Preload(self.library) as preload:
            env = preload.environment | (_MODEL_ENVIRONMENT if self.is_model else {})
            with Worker("workloads.runner", python=self.python, env=env) as worker:
                yield _CallSession(self, mode, trapping, preload, worker)


class _CallSession(WorkloadSession):
    def __init__(
        self, call: CallWorkload, mode: str, trapping: bool, preload: Preload, worker: Worker
    ) -> None:
        super().__init__(mode)
        self._call, self._preload, self._worker = call, preload, worker
        self._files: dict[str, bytes] = {}
        # Imports run in IEEE mode everywhere: flushing would zero the data that they build.
        self._ask("load", target=call.target, flush=mode != IEEE)
        # The IEEE runs keep any mode that the import set: that is how the code is shipped.
        bits = KEEP if mode == IEEE or call.is_model else MODES[mode]
        if not self._ask("census", mode=bits, begin=True, trap=trapping).body["preloaded"]:
            raise OpcheckError(
                f"{call.python} did not load opcheck's library: it must be dynamically linked"
            )
        self._clocks = self._ask("clocks").body
        # Only now is every thread in the mode.
        self._start = preload.position()

    def _ask(self, verb: str, **arguments: Any) -> Message:
        call = self._call
        try:
            reply = self._worker.ask([verb, arguments], timeout=call.timeout)
        except WorkerLostError as lost:
            if lost.timed_out:
                raise call.timed_out(self.mode) from None
            how = f"ended its process: {lost}"
            raise WorkloadFailedError(call.subject, self.mode, how, self.calls) from None
        if "refusal" in reply.body:
            raise OpcheckError(reply.body["refusal"])
        if "failure" in reply.body:
            raise WorkloadFailedError(call.subject, self.mode, reply.body["failure"], self.calls)
        return reply

    def run(self, calls: int) -> float:
        self.calls += calls
        self._call.wrote_flushed = self.mode != IEEE and not self._call.is_model
        before = _cpu_nanoseconds_below(self._worker.pid)
        with collecting(self._call.result_files, self._files):
            nanoseconds = int(self._ask("run", calls=calls).body["nanoseconds"])
        nanoseconds += _cpu_nanoseconds_below(self._worker.pid) - before
        if self.calls == 1:
            self.first_results.append(self.result())
        return nanoseconds / 1e9

    def result(self) -> RunResult:
        reply = self._ask("result")
        parts: dict[str, Part] = {}
        opaque = []
        for leaf, data in zip(reply.body["leaves"], reply.blobs, strict=True):
            if "opaque" in leaf:
                opaque.append(leaf["opaque"])
            elif "stream" in leaf:
                parts[leaf["name"]] = bytes(data)
            else:
                parts[leaf["name"]] = np.frombuffer(data, leaf["dtype"]).reshape(leaf["shape"])
        returned = ["its outputs" if self._call.is_model else "its return value"] if parts else []
        sources = (*returned, *self._files)
        return RunResult(parts | self._files, tuple(dict.fromkeys(opaque)), sources)

    def traces(self, *, final: bool = False) -> list[RunTrace]:
        if final:
            self._ask("census", mode=KEEP, begin=False, trap=False)
        return [self._preload.read(self._start)]

    def log_position(self) -> int:
        return self._preload.position()

    def queued_seconds(self) -> float:
        nanoseconds = 0
        for thread in Path(f"/proc/{self._worker.pid}/task").glob("*/schedstat"):
            with suppress(OSError):
                nanoseconds += int(thread.read_bytes().split()[1])
        return nanoseconds / 1e9

    def unseen_share(self) -> float:
        now = self._ask("clocks").body
        own, children = (float(now[key] - self._clocks[key]) for key in ("own", "children"))
        if children <= 0:
            return 0.0
        (trace,) = self.traces()
        worker = {sample.thread[0] for sample in trace.of_kind(RecordKind.CENSUS)}
        trace.samples = [sample for sample in trace.samples if sample.thread[0] not in worker]
        return max(0.0, children - trace.cpu_seconds()) / (own + children)
