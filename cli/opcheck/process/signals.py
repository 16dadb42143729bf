"""Keeps Ctrl-C, SIGTERM and SIGHUP from breaking into a block.

Handlers are swapped rather than signals masked, since a child would inherit a mask.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def noted() -> Iterator[list[int]]:
    """Yields the list that they go to instead. Only the main thread ever gets them."""
    received: list[int] = []
    before = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    before[number] = signal.signal(number, lambda n, _: received.append(n))
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def postponed() -> Iterator[None]:
    """They take effect when the block ends."""
    received: list[int] = []
    try:
        with noted() as received:
            yield
    finally:
        for number in received:
            signal.raise_signal(number)
