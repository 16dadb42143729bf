"""Keeps the watcher's own faults, and its own use of array libraries, away from the program."""

import signal
from _thread import _local
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .journal import journal
from .libraries import NotJudgedError
from .records import NotJudged, Unwatched
from .sites import HookSite


class _Busy(_local):
    looking = False


_busy = _Busy()


def shielded(subject: HookSite | str, look: Callable[..., Any], *values: Any) -> Any:
    """`look(*values)`, or None if it fails. That is reported on a line, or on a part of torch."""
    # With --include numpy, our own use of numpy runs into hooks.
    if _busy.looking:
        return None
    _busy.looking = True
    try:
        return look(*values)
    except RecursionError:
        pass  # The program is at its limit, and there is no room to say so.
    except NotJudgedError as limit:
        if isinstance(subject, str):
            journal.add(NotJudged(subject, str(limit)))
        else:
            subject.not_judged(str(limit))
    except Exception as error:
        if _is_from_signal_handler(error):
            raise
        reason = f"looking at its values raised {type(error).__name__}: {error}"
        if isinstance(subject, str):
            journal.add(Unwatched(subject, reason))
        else:
            subject.report("error", reason)
    finally:
        _busy.looking = False
    return None


@contextmanager
def repeating(dtype: str) -> Iterator[None]:
    """A library may refuse in any way to run an operation again. That is a limit, and no fault."""
    try:
        yield
    except Exception as error:
        if isinstance(error, NotJudgedError) or _is_from_signal_handler(error):
            raise
        raise NotJudgedError(f"it cannot be run again in {dtype}") from None


def _is_from_signal_handler(error: BaseException) -> bool:
    """A timeout that the program raises from a signal is its own, wherever it lands."""
    handlers = [getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()]
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_frame.f_code not in handlers:
        traceback = traceback.tb_next
    return traceback is not None


def drop_own_frame(error: BaseException) -> None:
    """Leave the wrapper that has caught `error` out of its traceback."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
