"""Runs the user's program as if they had started it: with their input, and their Ctrl-C."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from opcheck.errors import OpcheckError
from opcheck.process import signals

_STDERR = 2
_GRACE_SECONDS = 3.0
"""How long a program has to clean up, once it has been told to end."""
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Ended:
    status: int
    """The exit code, or minus the signal that ended it."""
    timed_out: bool
    interrupted: bool


def run_in_foreground(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout: float | None,
    meanwhile: Callable[[], object],
) -> Ended:
    """Run `argv` on our stdin, with its stdout on our stderr, and call `meanwhile` once.

    The first Ctrl-C is the program's to handle, for as long as it likes. A second one, SIGTERM,
    SIGHUP or the time limit ends it and its children. If it ends by itself, they are left alone.
    """
    # In the terminal's own group, it can open /dev/tty, and Ctrl-C and Ctrl-Z reach it directly.
    on_terminal = _owns_terminal()
    stdout = subprocess.DEVNULL if sys.__stderr__ is None else _STDERR
    with signals.noted() as received, _witness(on_terminal) as reached_program:
        try:
            child = subprocess.Popen(
                argv, env=env, stdout=stdout, close_fds=False, start_new_session=not on_terminal
            )
        except OSError as error:
            raise OpcheckError(f"cannot run {argv[0]}: {error.strerror}") from error
        waiter = threading.Thread(target=child.wait, daemon=True)
        waiter.start()
        family = _Family(child.pid, has_own_group=not on_terminal)
        limit = time.monotonic() + (float("inf") if timeout is None else timeout)
        meanwhile()
        passed_on = timed_out = False
        while waiter.is_alive():
            timed_out = time.monotonic() >= limit
            if timed_out or received not in ([], [signal.SIGINT]):
                family.send(signal.SIGHUP if signal.SIGHUP in received else signal.SIGTERM)
                waiter.join(_GRACE_SECONDS)
                family.send(signal.SIGKILL)
                break
            if received and not passed_on:
                passed_on = True
                if not reached_program():
                    family.send(signal.SIGINT)
            waiter.join(_POLL_SECONDS)
        waiter.join()
        return Ended(child.returncode, timed_out, interrupted=bool(received))


def _owns_terminal() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


@contextmanager
def _witness(shares_group: bool) -> Iterator[Callable[[], bool]]:
    """Yields a test, good once, of whether the SIGINT that we got has reached the program too.

    Ctrl-C goes to our whole group and `kill` to us alone. Only the first ends an idle shell there.
    """
    if not shares_group:
        yield lambda: False
        return
    with subprocess.Popen(["/bin/sh", "-c", "read line"], stdin=subprocess.PIPE) as shell:

        def was_hit() -> bool:
            shell.communicate(b"\n")
            return shell.returncode != 0

        yield was_hit


class _Family:
    """A process and those that it started."""

    def __init__(self, pid: int, *, has_own_group: bool) -> None:
        self._pid = pid
        self._has_own_group = has_own_group
        self._members = {pid}

    def send(self, number: int) -> None:
        if self._has_own_group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)
            return
        # Remembered, as a child whose parent has died can no longer be found through it.
        self._members |= {found for pid in self._members for found in _descendants(pid)}
        for pid in self._members:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)


def _descendants(pid: int) -> list[int]:
    """Empty where there is no /proc."""
    children: list[int] = []
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += map(int, listing.read_text().split())
    return children + [found for child in children for found in _descendants(child)]
