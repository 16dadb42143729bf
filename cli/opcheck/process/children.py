"""Child processes that never outlive the block that started them."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from opcheck.errors import OpcheckError
from opcheck.process import signals

PIPE = subprocess.PIPE
DEVNULL = subprocess.DEVNULL

Child = subprocess.Popen[bytes]
Stream = int | IO[bytes] | None

MOST_OUTPUT = 1 << 30
"""Bytes that run() collects, so that a program stuck printing cannot fill the disk."""
_GUARD_SECONDS = 0.1

_running: set[Child] = set()
_stopping = threading.Event()


@dataclass(frozen=True)
class Finished:
    status: int
    """The exit code, or minus the signal that ended it."""
    stdout: bytes
    stderr: bytes
    seconds: float
    timed_out: bool


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"was killed by signal {-status}"


def _kill(child: Child) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def stop_all() -> None:
    """Kill every child and refuse new ones, so that threads waiting on them end at once."""
    _stopping.set()
    for child in list(_running):
        _kill(child)


@contextmanager
def spawn(
    argv: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: Stream = DEVNULL,
    stdout: Stream = DEVNULL,
    stderr: Stream = DEVNULL,
    pass_fds: Sequence[int] = (),
) -> Iterator[Child]:
    """Start `argv` in a session of its own, and kill that whole group when the block ends."""
    with ExitStack() as stack:
        # The child runs before Popen returns. Interrupted there, we would never learn its pid.
        with signals.postponed():
            try:
                child = subprocess.Popen(
                    argv,
                    env=env,
                    cwd=cwd,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=pass_fds,
                    start_new_session=True,
                )
            except OSError as error:
                raise OpcheckError(f"cannot run {argv[0]}: {error.strerror}") from error
            _running.add(stack.enter_context(child))
            stack.callback(_reap, child)
        # Tested last, as stop_all() may have run on another thread in the meantime.
        if _stopping.is_set():
            raise KeyboardInterrupt
        yield child


def _reap(child: Child) -> None:
    _kill(child)
    child.wait()
    _running.discard(child)


def _too_long(*outputs: IO[bytes]) -> bool:
    return sum(os.fstat(output.fileno()).st_size for output in outputs) > MOST_OUTPUT


def _guard(
    child: Child, deadline: float, outputs: Sequence[IO[bytes]], ended: threading.Event
) -> None:
    while not ended.wait(min(_GUARD_SECONDS, max(0, deadline - time.perf_counter()))):
        if time.perf_counter() >= deadline or _too_long(*outputs):
            _kill(child)
            return


def run(
    argv: Sequence[str | Path],
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: bytes = b"",
) -> Finished:
    """Run `argv` to its end or its time limit, and collect its output."""
    # Files, not pipes: a grandchild that keeps a pipe open would hold up the read.
    with (
        tempfile.TemporaryFile() as source,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
    ):
        source.write(stdin)
        source.seek(0)
        start = time.perf_counter()
        with spawn(argv, env=env, cwd=cwd, stdin=source, stdout=out, stderr=err) as child:
            # A thread, since wait(timeout) polls and would add up to 50 ms to the measured time.
            ended = threading.Event()
            guard = threading.Thread(
                target=_guard, args=(child, start + timeout, (out, err), ended), daemon=True
            )
            guard.start()
            try:
                status = child.wait()
                seconds = time.perf_counter() - start
            finally:
                ended.set()
                guard.join()
        if _too_long(out, err):
            raise OpcheckError(f"{argv[0]} printed more than {MOST_OUTPUT >> 20} MiB")
        out.seek(0)
        err.seek(0)
        timed_out = status == -signal.SIGKILL and seconds >= timeout
        return Finished(status, out.read(), err.read(), seconds, timed_out)
