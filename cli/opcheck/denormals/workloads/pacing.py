"""How long a measurement may take, and how many calls to make at a time."""

from dataclasses import dataclass

MOST_STRETCH = 5


@dataclass(frozen=True)
class TimeLimit:
    """Seconds for a measurement. It runs on to `most` only if it has no answer by `usual`."""

    usual: float
    most: float
    stretch: float = 1
    """How many times as long it may take on a busy machine, to get the same work done."""


def charged(elapsed: float, working: float, stretch: float) -> float:
    """The seconds that count against a limit, of `elapsed` in which it had a CPU for `working`."""
    return max(min(working, elapsed), elapsed / stretch)


def next_batch(calls: int, seconds: float, wanted_seconds: float) -> int:
    """How many calls fill `wanted_seconds`, given that `calls` took `seconds`."""
    return max(1, min(8 * calls, int(wanted_seconds * calls / max(seconds, 1e-9))))
